"""Listing a folder of images: `<split>/<class>/<image>`, or `<class>/<image>`."""

import logging
from dataclasses import replace

from cbm.errors import InputError, listed
from workloads.datasets.images import EXTENSIONS, is_image
from workloads.datasets.listings import (
    SPLIT_NAMES,
    UNSPLIT,
    ListedImage,
    Listing,
    as_in_folders,
    checked_classes,
    listing_of,
)
from workloads.parsing.file_trees import check_links, walk
from workloads.sources.hints import Hints
from workloads.sources.labels import one_spelling
from workloads.storage import Place, scan
from workloads.storage.places import reading

log = logging.getLogger(__name__)

_LAYOUTS = "Arrange the images as <split>/<class>/<image> or as <class>/<image>."
_NAME_THEM = "If a folder is a split, say which, as in `splits: {val: dev}`."


def has_split_folders(root: Place, hints: Hints | None = None) -> bool:
    """Whether a folder is laid out as `<split>/<class>`."""
    hints = hints or Hints()
    with reading():
        named = [name for name, is_folder in _entries(root).items() if is_folder and hints.split_of(name)]
        return any(any(_entries(root / name).values()) for name in named)


def subfolders(folder: Place) -> list[str]:
    """The names of the folders in one that holds splits or classes. A broken link among them is refused."""
    with reading():
        entries = _entries(folder)
    check_links(folder, [name for name, is_folder in entries.items() if not is_folder])
    return [name for name, is_folder in entries.items() if is_folder]


def list_images(root: Place, trains: bool = True, hints: Hints | None = None) -> Listing:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. {_LAYOUTS}")
    strays: list[str] = []
    with reading():
        folders = _split_folders(root, replace(hints or Hints(), trains=trains))
        if trains and not {*folders.values()} & {"train", UNSPLIT}:
            raise InputError(f"{root} has no train folder. {_LAYOUTS}")
        by_folder = {folder: _classes(root, folder, strays) for folder in folders}
    names, given = one_spelling(name for by_class in by_folder.values() for name in by_class), []
    for folder, by_class in by_folder.items():
        if not any(by_class.values()):
            raise InputError(f"{root / folder} holds no image. {_LAYOUTS}")
        split = folders[folder]
        top = folder if SPLIT_NAMES.get(folder[:-1].lower(), UNSPLIT) == split else f"{split}/"
        for name, files in by_class.items():
            given += [ListedImage(split, names[name], top, f"{folder}{name}/{file}") for file in files]
    images = [image for _, image in as_in_folders(given)]
    classes, notes = checked_classes(root, images, trains), []
    if strays:
        log.warning("Left out, as not %s files: %s.", ", ".join(EXTENSIONS), listed([str(root / s) for s in strays], 3))
        notes.append(f"Files that were skipped, as in no format that is read: {len(strays):,} ({listed(strays, 3)}).")
    if empty := sorted(set(names.values()) - set(classes)):
        log.warning("%s has no image of %s, which is left out.", root, listed(empty))
        notes.append(f"Class folders that were left out, since they hold no image: {listed(empty)}.")
    return replace(listing_of(root, classes, images), notes=tuple(notes))


def list_pool(root: Place) -> Listing:
    """List the unlabelled images under a folder, however its subfolders are arranged."""
    files = []
    for folder, names in walk(root):
        check_links(root / folder, [name for name in names if not is_image(name)])
        files += [folder + name for name in names if is_image(name)]
    if len(files) < 2:
        raise InputError(f"{root} holds {len(files)} images. Give a folder of unlabelled ones.")
    return listing_of(root, ("pool",), (ListedImage(UNSPLIT, "pool", f"pool/{file}", file) for file in files))


def _split_folders(root: Place, hints: Hints) -> dict[str, str]:
    """The split of each folder, by its name and a slash; or of the empty name, if the root's folders are classes."""
    folders = subfolders(root)
    named = {name: split for name in folders if (split := hints.split_of(name))}
    # A class may be called "train", as one of CIFAR-100's is. It holds images, where a split holds folders.
    if not has_split_folders(root, hints):
        if named and len(named) == len(folders):
            raise InputError(f"the splits of {root} hold no class folders. {_LAYOUTS}")
        if hints.own_splits and hints.trains:
            raise InputError(f"{root} has no folder of classes that `splits` names. {_LAYOUTS}")
        return {"": UNSPLIT}
    if others := [name for name in folders if name not in named]:
        raise InputError(f"{root} holds {listed(others)} beside its splits. {_NAME_THEM} Otherwise move it.")
    usual = [split for name, split in named.items() if name.casefold() not in hints.own_splits]
    if len(set(usual)) < len(usual):
        raise InputError(f"{root} holds one split twice, among {listed(list(named))}. Keep one. {_NAME_THEM}")
    return {f"{name}/": split for name, split in named.items()}


def _classes(root: Place, top: str, strays: list[str]) -> dict[str, list[str]]:
    folder = root / top
    if loose := [name for name, is_class in _entries(folder).items() if not is_class and is_image(name)]:
        raise InputError(f"{folder / loose[0]} is in no class's folder. {_LAYOUTS}")
    by_class: dict[str, list[str]] = {name: [] for name in subfolders(folder)}
    for name, files in by_class.items():
        for inner, is_folder in _entries(folder / name).items():
            if is_folder:
                remedy = _LAYOUTS if top else f"{_LAYOUTS} {_NAME_THEM}"
                raise InputError(f"{folder / name / inner} is a folder where only images should be. {remedy}")
            if is_image(inner):
                files.append(inner)
            elif inner.lower() not in ("thumbs.db", "desktop.ini"):
                strays.append(f"{top}{name}/{inner}")
    return by_class


def _entries(folder: Place) -> dict[str, bool]:
    entries = scan(folder)
    for name in entries:
        if name != name.encode(errors="replace").decode():
            raise InputError(f"the name {str(folder / name)!a} is not UTF-8. Rename it.")
    return entries
