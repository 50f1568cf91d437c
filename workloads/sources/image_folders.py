"""Listing a folder of images: `<split>/<class>/<image>`, or `<class>/<image>`."""

import logging

from cbm.errors import InputError, listed
from workloads.datasets.images import EXTENSIONS, is_image
from workloads.datasets.listings import SPLIT_NAMES, UNSPLIT, ListedImage, Listing, checked_classes, listing_of
from workloads.parsing.file_trees import walk
from workloads.storage import Place, scan
from workloads.storage.places import reading

log = logging.getLogger(__name__)

_LAYOUTS = "Arrange the images as <split>/<class>/<image> or as <class>/<image>."


def has_split_folders(root: Place) -> bool:
    """Whether a folder is laid out as `<split>/<class>`."""
    with reading():
        named = [name for name, is_folder in _entries(root).items() if is_folder and name.lower() in SPLIT_NAMES]
        return any(any(_entries(root / name).values()) for name in named)


def list_images(root: Place, trains: bool = True) -> Listing:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. {_LAYOUTS}")
    strays: list[str] = []
    with reading():
        folders = _split_folders(root)
        if trains and not folders.keys() & {"train", UNSPLIT}:
            raise InputError(f"{root} has no train folder. {_LAYOUTS}")
        by_split = {split: _classes(folder, strays) for split, folder in folders.items()}
    if strays:
        log.warning("Left out, as not %s files: %s.", ", ".join(EXTENSIONS), listed(strays, 3))
    images = []
    for split, by_class in by_split.items():
        if not any(by_class.values()):
            raise InputError(f"{folders[split]} holds no image. {_LAYOUTS}")
        for name, files in by_class.items():
            folder = name if split == UNSPLIT else f"{folders[split].name}/{name}"
            images += [ListedImage(split, name, path, path) for path in (f"{folder}/{file}" for file in files)]
    classes = checked_classes(root, images, trains)
    if empty := sorted({name for by_class in by_split.values() for name in by_class} - set(classes)):
        log.warning("%s has no image of %s, which is left out.", root, listed(empty))
    return listing_of(root, classes, images)


def list_pool(root: Place) -> Listing:
    """List the unlabelled images under a folder, however its subfolders are arranged."""
    files = [folder + name for folder, names in walk(root) for name in names if is_image(name)]
    if len(files) < 2:
        raise InputError(f"{root} holds {len(files)} images. Give a folder of unlabelled ones.")
    return listing_of(root, ("pool",), (ListedImage(UNSPLIT, "pool", f"pool/{file}", file) for file in files))


def _split_folders(root: Place) -> dict[str, Place]:
    """The folder of each split, train first; or the root itself, if its folders are classes."""
    folders = [name for name, is_folder in _entries(root).items() if is_folder]
    named = [name for name in folders if name.lower() in SPLIT_NAMES]
    # A class may be called "train", as one of CIFAR-100's is. It holds images, where a split holds folders.
    if not has_split_folders(root):
        if named and len(named) == len(folders):
            raise InputError(f"the splits of {root} hold no class folders. {_LAYOUTS}")
        return {UNSPLIT: root}
    if others := [name for name in folders if name not in named]:
        raise InputError(f"{root} holds {listed(others)} beside its splits. Name each train, val or test, or move it.")
    by_split = {SPLIT_NAMES[name.lower()]: root / name for name in named}
    if len(by_split) < len(named):
        raise InputError(f"{root} holds one split twice, among {listed(named)}. Keep one.")
    return {split: by_split[split] for split in ("train", "val", "test") if split in by_split}


def _classes(folder: Place, strays: list[str]) -> dict[str, list[str]]:
    by_class: dict[str, list[str]] = {}
    for name, is_class in _entries(folder).items():
        if not is_class:
            if is_image(name):
                raise InputError(f"{folder / name} is in no class's folder. {_LAYOUTS}")
            continue
        by_class[name] = []
        for inner, is_folder in _entries(folder / name).items():
            if is_folder:
                raise InputError(f"{folder / name / inner} is a folder where only images should be. {_LAYOUTS}")
            if is_image(inner):
                by_class[name].append(inner)
            elif inner.lower() not in ("thumbs.db", "desktop.ini"):
                strays.append(str(folder / name / inner))
    return by_class


def _entries(folder: Place) -> dict[str, bool]:
    entries = scan(folder)
    for name in entries:
        if name != name.encode(errors="replace").decode():
            raise InputError(f"the name {str(folder / name)!a} is not UTF-8. Rename it.")
    return entries
