"""Listing a folder of images: `<split>/<class>/<image>`, or `<class>/<image>`."""

from collections import defaultdict
from dataclasses import replace

from cbm.errors import InputError, listed
from workloads.datasets.listings import (
    SPLIT_NAMES,
    UNSPLIT,
    ListedImage,
    Listing,
    as_in_folders,
    checked_classes,
    listing_of,
)
from workloads.images.files import images_under, skipped_notes
from workloads.parsing.file_trees import check_links
from workloads.sources.folder_classes import classes_of
from workloads.sources.hints import Hints
from workloads.sources.labels import one_spelling
from workloads.storage import Place, scan
from workloads.storage.places import reading

_LAYOUTS = "Arrange the images as <split>/<class>/<image> or as <class>/<image>."
_NAME_THEM = "If a folder is a split, say which, as in `splits: {val: dev}`."


def has_split_folders(root: Place, hints: Hints | None = None) -> bool:
    """Whether a folder is laid out as `<split>/<class>`."""
    hints = hints or Hints()
    with reading():
        named = [name for name, is_folder in _entries(root).items() if is_folder and hints.split_of(name)]
        return any(any(_entries(root / name).values()) for name in named)


def subfolders(folder: Place) -> list[str]:
    """The names of the folders directly inside one. A broken link there is refused."""
    with reading():
        entries = _entries(folder)
    check_links(folder, [name for name, is_folder in entries.items() if not is_folder])
    return [name for name, is_folder in entries.items() if is_folder]


def list_images(root: Place, hints: Hints | None = None) -> Listing:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. {_LAYOUTS}")
    hints = hints or Hints()
    tops = _split_folders(root, hints)
    if hints.trains and not {*tops.values()} & {"train", UNSPLIT}:
        raise InputError(f"{root} has no train folder. {_LAYOUTS}")
    by_folder, strays, empty = defaultdict[tuple[str, str], list[str]](list), list[str](), set[str]()
    for top in tops:
        files, others = images_under(root / top)
        if not files:
            raise InputError(f"{root / top} holds no image. {_LAYOUTS}")
        for file in files:
            if "/" not in file:
                raise InputError(f"{root / top / file} is in no class's folder. {_LAYOUTS}")
            _check_name(root, top + file)
            by_folder[top, file.rpartition("/")[0]].append(top + file)
        strays += [top + file for file in others if "/" in file]
        empty |= {*subfolders(root / top)} - {file.partition("/")[0] for file in files}
    class_of = classes_of(root, dict.fromkeys(folder for _, folder in by_folder), hints)
    names, given = one_spelling([*class_of.values(), *empty]), []
    for (top, folder), files in by_folder.items():
        split = tops[top]
        start = top if SPLIT_NAMES.get(top[:-1].lower(), UNSPLIT) == split else f"{split}/"
        given += [ListedImage(split, names[class_of[folder]], start, file) for file in files]
    images = [image for _, image in as_in_folders(given)]
    classes, notes = checked_classes(root, images, hints.trains), list(skipped_notes(strays))
    filled = {folder.partition("/")[0] for folder in class_of}
    if left_out := sorted({names[name] for name in empty - filled} - set(classes)):
        notes.append(f"Class folders that were left out, since they hold no image: {listed(left_out)}.")
    return replace(listing_of(root, classes, images), notes=tuple(notes))


def list_pool(root: Place) -> Listing:
    """List the unlabelled images under a folder, however its subfolders are arranged."""
    files, others = images_under(root)
    if len(files) < 2:
        raise InputError(f"{root} holds {len(files)} images. Give a folder of unlabelled ones.")
    listing = listing_of(root, ("pool",), (ListedImage(UNSPLIT, "pool", f"pool/{file}", file) for file in files))
    return replace(listing, notes=skipped_notes(others))


def _split_folders(root: Place, hints: Hints) -> dict[str, str]:
    """The split of each folder, as in `{"train/": "train"}`. It is `{"": UNSPLIT}` if the folders are classes."""
    folders = subfolders(root)
    named = {name: split for name in folders if (split := hints.split_of(name))}
    # A class may be called "train", as one of CIFAR-100's is. It holds images, where a split holds folders.
    if not has_split_folders(root, hints):
        if named and len(named) == len(folders):
            raise InputError(f"the splits of {root} hold no class folders. {_LAYOUTS}")
        return {"": UNSPLIT}
    if others := [name for name in folders if name not in named]:
        raise InputError(f"{root} holds {listed(others)} beside its splits. {_NAME_THEM} Otherwise move it.")
    usual = [split for name, split in named.items() if name.casefold() not in hints.own_splits]
    if len(set(usual)) < len(usual):
        raise InputError(f"{root} holds one split twice, among {listed(list(named))}. Keep one. {_NAME_THEM}")
    return {f"{name}/": split for name, split in named.items()}


def _entries(folder: Place) -> dict[str, bool]:
    entries = scan(folder)
    for name in entries:
        _check_name(folder, name)
    return entries


def _check_name(folder: Place, name: str) -> None:
    if name != name.encode(errors="replace").decode():
        raise InputError(f"the name {str(folder / name)!a} is not UTF-8. Rename it.")
