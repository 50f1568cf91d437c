"""Listing a folder of images: `<split>/<class>/<image>`, or `<class>/<image>`."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed, suggestion

log = logging.getLogger(__name__)

EXTENSIONS = ("bmp", "gif", "jpeg", "jpg", "png", "tif", "tiff", "webp")
UNSPLIT = "all"
_SUFFIXES = tuple(f".{extension}" for extension in EXTENSIONS)
_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_LAYOUTS = "Arrange the images as <split>/<class>/<image> or as <class>/<image>."


@dataclass(frozen=True)
class Listing:
    """A source's images, ordered by split, class and name. Nothing in it needs an image to be read."""

    root: Path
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


def listing_of(root: Path, classes: tuple[str, ...], images: Iterable[Placed]) -> Listing:
    label_of, folder = {name: label for label, name in enumerate(classes)}, f"{root}{os.sep}"
    signature = hashlib.sha256(os.fsencode(root))
    paths, files, labels, splits, sizes = [], [], [], [], []
    for split, class_name, path, file in images:
        try:
            stat = os.stat(folder + file)  # noqa: PTH116 - a Path for each of a million images takes too long.
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
        # The change time cannot be set back, as the modification time can.
        signature.update(f"{path!a} {file!a} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\n".encode())
        paths.append(path)
        files.append(file)
        labels.append(label_of[class_name])
        splits.append(split)
        sizes.append(stat.st_size)
    return Listing(
        root, classes, paths, files, np.array(labels), np.array(splits), np.array(sizes), signature.hexdigest()
    )


def has_split_folders(root: Path) -> bool:
    """Whether it is laid out as `<split>/<class>`."""
    try:
        named = [entry for entry in _entries(root) if entry.is_dir() and entry.name.lower() in _SPLITS]
        return any(inner.is_dir() for entry in named for inner in _entries(Path(entry.path)))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error


def list_images(root: Path) -> Listing:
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
                folder = (folders[split] / name).relative_to(root).as_posix()
                for file in files:
                    path = f"{folder}/{file}"
                    yield Placed(split, name, path, path)

    return listing_of(root, classes, images())


def _split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split, train first; or the root itself, if its folders are classes."""
    folders = [entry for entry in _entries(root) if entry.is_dir()]
    named = [entry for entry in folders if entry.name.lower() in _SPLITS]
    # A class may be called "train", as one of CIFAR-100's is. It holds images, where a split holds folders.
    if not has_split_folders(root):
        if named and len(named) == len(folders):
            raise InputError(f"the splits of {root} hold no class folders. {_LAYOUTS}")
        return {UNSPLIT: root}
    if others := [entry.name for entry in folders if entry not in named]:
        raise InputError(f"{root} holds {listed(others)} beside its splits. Name each train, val or test, or move it.")
    by_split = {_SPLITS[entry.name.lower()]: Path(entry.path) for entry in named}
    if len(by_split) < len(named):
        raise InputError(f"{root} holds one split twice, among {listed([entry.name for entry in named])}. Keep one.")
    if "train" not in by_split:
        raise InputError(f"{root} has no train folder. {_LAYOUTS}")
    return {split: by_split[split] for split in ("train", "val", "test") if split in by_split}


def _classes(folder: Path, strays: list[str]) -> dict[str, list[str]]:
    by_class: dict[str, list[str]] = {}
    for entry in _entries(folder):
        if not entry.is_dir():
            if _is_image(entry):
                raise InputError(f"{entry.path} is in no class's folder. {_LAYOUTS}")
            continue
        by_class[entry.name] = []
        for inner in _entries(Path(entry.path)):
            if inner.is_dir():
                raise InputError(f"{inner.path} is a folder where only images should be. {_LAYOUTS}")
            if _is_image(inner):
                by_class[entry.name].append(inner.name)
            else:
                strays.append(inner.path)
    return by_class


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        entries = [entry for entry in found if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    for entry in entries:
        if entry.name != entry.name.encode(errors="replace").decode():
            raise InputError(f"the name {entry.path!a} is not UTF-8. Rename it.")
    return sorted(entries, key=lambda entry: entry.name)


def _is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(_SUFFIXES)
