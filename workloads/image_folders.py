"""Listing a folder of images: `<split>/<class>/<image>`, or `<class>/<image>`."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed, suggestion
from workloads.places import Place, scan, state
from workloads.trees import walk

log = logging.getLogger(__name__)

EXTENSIONS = ("bmp", "gif", "jpeg", "jpg", "png", "tif", "tiff", "webp")
UNSPLIT = "all"
_SUFFIXES = tuple(f".{extension}" for extension in EXTENSIONS)
_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_LAYOUTS = "Arrange the images as <split>/<class>/<image> or as <class>/<image>."


@dataclass(frozen=True)
class Listing:
    """A source's images, ordered by split, class and name. Nothing in it needs an image to be read."""

    root: Place
    classes: tuple[str, ...]
    paths: list[str]
    """The images' names in shards. Each ends in the class and the original file name."""
    files: list[str]
    """Where they lie, relative to the root. In an ordinary image folder, these are the paths."""
    labels: np.ndarray
    splits: np.ndarray
    sizes: np.ndarray
    signature: str
    """Changes when any file is added, moved or written to."""


class Placed(NamedTuple):
    """One row of a listing."""

    split: str
    class_name: str
    path: str
    file: str


def listing_of(root: Place, classes: tuple[str, ...], images: Iterable[Placed]) -> Listing:
    label_of = {name: label for label, name in enumerate(classes)}
    signature = hashlib.sha256(ascii(str(root)).encode())
    paths, files, labels, splits, sizes = [], [], [], [], []
    for split, class_name, path, file in images:
        try:
            size, stamp = state(root, file)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
        signature.update(f"{path!a} {file!a} {size} {stamp}\n".encode())
        paths.append(path)
        files.append(file)
        labels.append(label_of[class_name])
        splits.append(split)
        sizes.append(size)
    return Listing(
        root, classes, paths, files, np.array(labels), np.array(splits), np.array(sizes), signature.hexdigest()
    )


def has_split_folders(root: Place) -> bool:
    """Whether it is laid out as `<split>/<class>`."""
    try:
        named = [name for name, is_folder in _entries(root).items() if is_folder and name.lower() in _SPLITS]
        return any(any(_entries(root / name).values()) for name in named)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error


def list_images(root: Place) -> Listing:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. {_LAYOUTS}")
    strays: list[str] = []
    try:
        folders = _split_folders(root)
        by_split = {split: _classes(folder, strays) for split, folder in folders.items()}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
    classes = tuple(name for name, images in next(iter(by_split.values())).items() if images)
    if len(classes) < 2:
        raise InputError(f"{root} needs training images of two or more classes, and has {len(classes)}. {_LAYOUTS}")
    if strays:
        log.warning("Left out, as not %s files: %s.", ", ".join(EXTENSIONS), listed(strays, 3))

    for split, by_class in by_split.items():
        present = [name for name, images in by_class.items() if images]
        if not present:
            raise InputError(f"the {split} folder of {root} holds no image. Fill it or remove it.")
        if unknown := [name for name in present if name not in classes]:
            raise InputError(
                f"{root}: {listed(unknown)} has {split} images but none in train. {suggestion(unknown[0], classes)}"
            )
        if absent := sorted((set(classes) | set(by_class)) - set(present)):
            log.warning("%s: the %s split has no image of %s.", root, split, listed(absent))

    def images() -> Iterator[Placed]:
        for split, by_class in by_split.items():
            for name, files in by_class.items():
                folder = name if split == UNSPLIT else f"{folders[split].name}/{name}"
                for file in files:
                    path = f"{folder}/{file}"
                    yield Placed(split, name, path, path)

    return listing_of(root, classes, images())


def list_pool(root: Place) -> Listing:
    """Unlabelled images, in whatever folders."""
    files = [folder + name for folder, names in walk(root) for name in names if is_image(name)]
    if len(files) < 2:
        raise InputError(f"{root} holds {len(files)} images. Give a folder of unlabelled ones.")
    return listing_of(root, ("pool",), (Placed(UNSPLIT, "pool", f"pool/{file}", file) for file in files))


def _split_folders(root: Place) -> dict[str, Place]:
    """The folder of each split, train first; or the root itself, if its folders are classes."""
    folders = [name for name, is_folder in _entries(root).items() if is_folder]
    named = [name for name in folders if name.lower() in _SPLITS]
    # A class may be called "train", as one of CIFAR-100's is. It holds images, where a split holds folders.
    if not has_split_folders(root):
        if named and len(named) == len(folders):
            raise InputError(f"the splits of {root} hold no class folders. {_LAYOUTS}")
        return {UNSPLIT: root}
    if others := [name for name in folders if name not in named]:
        raise InputError(f"{root} holds {listed(others)} beside its splits. Name each train, val or test, or move it.")
    by_split = {_SPLITS[name.lower()]: root / name for name in named}
    if len(by_split) < len(named):
        raise InputError(f"{root} holds one split twice, among {listed(named)}. Keep one.")
    if "train" not in by_split:
        raise InputError(f"{root} has no train folder. {_LAYOUTS}")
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
            else:
                strays.append(str(folder / name / inner))
    return by_class


def _entries(folder: Place) -> dict[str, bool]:
    entries = scan(folder)
    for name in entries:
        if name != name.encode(errors="replace").decode():
            raise InputError(f"the name {str(folder / name)!a} is not UTF-8. Rename it.")
    return entries


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)
