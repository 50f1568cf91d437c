"""Listing WebDataset shards that someone else wrote. They are read where they lie, and packed as any source is."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from cbm.errors import Damaged, InputError
from workloads.datasets.images import is_image
from workloads.datasets.listings import (
    SPLIT_NAMES,
    SPLITS,
    ListedImage,
    Listing,
    checked_classes,
    listing_of,
    splits_by_name,
)
from workloads.parsing import tars
from workloads.parsing.class_lists import label_names
from workloads.parsing.documents import whole_number
from workloads.parsing.text_files import read_text
from workloads.storage import Home, Place, Value, named, scan, storage

SUFFIXES = (".tar", ".tar.gz", ".tgz")
CLASS_NAMES = "classnames.txt"
_LABEL_KEYS = ("class", "class_name", "classname", "category", "label", "cls")
_MOST_LABEL_BYTES = 2**20


class _Index(Value):
    samples: list[tuple[str, str | int, int, int]]
    """Each image's member, its label, and where its bytes start and how many they are."""


def list_shards(
    home: Home, root: Place, files: Sequence[str], class_list: Place | None, trains: bool = True
) -> Listing:
    """List the images in shards. Their own `classnames.txt` wins over `class_list`, which may be the bank's."""
    folders = (root, root.parent) if root.name.lower() in SPLIT_NAMES else (root,)
    class_list = next((folder / CLASS_NAMES for folder in folders if (folder / CLASS_NAMES).is_file()), class_list)
    _check_counts(root, files)
    indexes = {file: _index(home, root / file).samples for file in files}
    numbers = {label: str(root / file) for file in files for _, label, _, _ in indexes[file] if isinstance(label, int)}
    names, found = label_names(numbers, class_list, trains) if numbers else [], []
    for file, split in zip(files, splits_by_name(root, files), strict=True):
        for member, label, start, size in indexes[file]:
            name = names[label] if isinstance(label, int) else label
            found.append((ListedImage(split, name, f"{split}/{name}/{file}-{member}", file), (start, size)))
    found.sort(key=lambda image: SPLITS.index(image[0].split))
    images, spans = [image for image, _ in found], np.array([span for _, span in found])
    listing = listing_of(root, checked_classes(root, images, trains), images)
    return replace(listing, sizes=spans[:, 1], starts=spans[:, 0])


def _check_counts(root: Place, files: Sequence[str]) -> None:
    counts = Counter(file.rpartition("/")[0] for file in files)
    empty = [
        name
        for name in SPLIT_NAMES
        if (root / name).is_dir() and not any(n.endswith(SUFFIXES) for n in scan(root / name))
    ]
    for folder, count in (dict.fromkeys(empty, 0) | counts).items():
        promised = root / folder / "nshards.txt"
        if promised.is_file() and whole_number(expected := read_text(promised, "count").strip()) != count:
            raise InputError(
                f"{promised} says {expected!r}, but {count} shards are given. Fetch the rest, or remove it."
            )


def _index(home: Home, shard: Place) -> _Index:
    """The index of a shard's samples. It is cached in the home, since making it reads the whole shard."""
    try:
        name = f"cache/indexes/{named(shard.name, str(shard), storage(shard).state())}.json"
        try:
            return home.local.read(name, _Index)
        except Damaged:
            with shard.open("rb") as file:
                if file.read(4).startswith((b"BZh", b"\xfd7zX")):
                    raise InputError(f"{shard} is compressed in another way than gzip. Decompress it.") from None
                file.seek(0)
                index = _Index(samples=list(_samples(shard, file)))
    except tars.DAMAGE as error:
        raise InputError(f"the shard {shard} is cut short, or is no tar. Fetch it again.") from error
    except OSError as error:
        raise InputError(f"cannot read {shard}: {error.strerror}.") from error
    home.local.write(name, index)
    return index


def _samples(shard: Place, file: IO[bytes]) -> Iterator[tuple[str, str | int, int, int]]:
    """Yield each sample's image name, label, offset and size. Members with one stem are a sample, wherever they lie."""
    images: dict[str, tuple[str, int, int]] = {}
    labels: dict[str, dict[str, str | int]] = {}
    for member, content in tars.members(file):
        tars.check_size(shard, member.name, member.size)
        if re.search(r"(^|/)(\.[^/.]|__MACOSX/)", member.name):
            continue
        key, _, kind = member.name.rpartition(".")
        if is_image(member.name):
            if key in images:
                raise InputError(f"{shard} has two images for the key {key!r}. A sample should hold one.")
            images[key] = (member.name.encode(errors="replace").decode(), member.offset_data, member.size)
        elif kind.lower() in ("cls", "json") and (label := _label(shard, member.name, content)) is not None:
            labels.setdefault(key, {})[kind.lower()] = label
    if stray := labels.keys() - images.keys():
        raise InputError(f"{shard} has a label for {min(stray)!r}, but no image in a format that cbmlab reads.")
    for key, (name, start, size) in images.items():
        if key not in labels:
            raise InputError(
                f"{shard} has no label for {name!r}: a .cls, or a .json with `class` or `label`. "
                "If it is an archive of image folders, unpack it."
            )
        yield name, labels[key].get("cls", labels[key].get("json", "")), start, size


def _label(shard: Place, name: str, content: IO[bytes]) -> str | int | None:
    label: str | int | None
    try:
        text = content.read(_MOST_LABEL_BYTES).decode("utf-8-sig").strip()
        if name.lower().endswith(".cls"):
            label = text
        else:
            facts = json.loads(text)
            label = (
                next((facts[key] for key in _LABEL_KEYS if key in facts), None) if isinstance(facts, dict) else facts
            )
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name!r} in {shard} cannot be read as a label.") from error
    if label is not None and (type(label) not in (str, int) or label == ""):
        raise InputError(f"{name!r} in {shard} has the label {str(label)[:40]!r}. It should be one name or number.")
    return int(label) if isinstance(label, str) and re.fullmatch(r"-?(0|[1-9]\d{0,8})", label) else label
