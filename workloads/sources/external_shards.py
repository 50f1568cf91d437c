"""Listing WebDataset shards that someone else wrote. They are read where they lie, and packed as any source is."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import IO, Any, TypeVar

import numpy as np

from cbm.errors import Damaged, InputError, listed
from workloads.datasets.listings import SPLIT_NAMES, SPLITS, ListedImage, Listing, checked_classes
from workloads.images.decoding import is_image
from workloads.parsing import tars
from workloads.parsing.documents import column_key, whole_number
from workloads.parsing.text_files import decoded, read_text
from workloads.sources.given_splits import given_splits, marks_a_split, splits_in
from workloads.sources.hints import Hints, ImageTable, Row, pair_up
from workloads.sources.labels import Labelled, labelled, rows_of
from workloads.storage import Home, Place, Value, named, scan, storage
from workloads.storage.places import is_hidden, reading

SUFFIXES = (".tar", ".tar.gz", ".tgz")
CLASS_NAMES = "classnames.txt"
_LABEL_KEYS = ("class", "class name", "classname", "category", "label", "cls")
_MOST_LABEL_BYTES = 2**20
_INDEX_REVISION = 2
"""Raised when an index keeps more of a sample, so that cached ones are made again."""
_MEMBER, _CLS = ".member", ".cls"
_V = TypeVar("_V", bound=Value)
_Image = tuple[str, int, int]
"""A member's name, and where its bytes start and how many they are."""


class _Index(Value):
    samples: list[tuple[_Image, dict[str, str]]]
    """Each sample's image, and its `.cls` and those values of its JSON that may give its class, split or group."""


def list_shards(home: Home, root: Place, files: Sequence[str], class_list: Place | None, hints: Hints) -> Listing:
    """List the images in shards. Their own `classnames.txt` wins over `class_list`, which may be the bank's."""
    folders = (root, root.parent) if root.name.lower() in SPLIT_NAMES else (root,)
    class_list = next((folder / CLASS_NAMES for folder in folders if (folder / CLASS_NAMES).is_file()), class_list)
    if hints.columns.of_classes and hints.trains:
        raise InputError(f"{root} holds shards, whose class is under one key. Name that as `columns.class`.")
    _check_counts(root, files)
    indexes = {file: samples for file in files if (samples := _index(home, root / file, hints).samples)}
    if not indexes:
        raise InputError(f"{root / files[0]} holds no image in a format that cbmlab reads.")
    rows = [row for file, samples in indexes.items() for row in _rows(root, file, samples, hints)]
    found = labelled(rows, class_list, hints, needs_list=True)
    return listing_within(root, found, [indexes[row.holder][row.place][0][1:] for row in found.rows], hints)


def listing_within(root: Place, found: Labelled, spans: Sequence[tuple[int, int]], hints: Hints) -> Listing:
    """The listing of images inside shards or Parquet files. `spans` has each one's start and size there."""
    rows = found.rows
    splits, origin = given_splits(root, rows, [row.image for row in rows], hints)
    order = sorted(range(len(rows)), key=lambda row: SPLITS.index(splits[row]))
    images = [
        ListedImage(split, row.label, f"{split}/{row.label}/{row.holder}-{row.image}", row.holder)
        for split, row in ((splits[place], rows[place]) for place in order)
    ]
    listing = found.listing(root, checked_classes(root, images, hints.trains), images, order, origin)
    starts, sizes = np.array(spans)[order].T
    return replace(listing, sizes=sizes, starts=starts)


def cached_index(home: Home, path: Place, key: object, kind: type[_V], make: Callable[[], _V]) -> _V:
    """The index of a shard or Parquet file. It is kept in the home, since making it reads the whole file."""
    with reading():
        name = f"cache/indexes/{named(path.name, str(path), storage(path).state(), key)}.json"
    with suppress(Damaged):
        return home.local.read(name, kind)
    home.local.write(name, index := make())
    return index


def _rows(root: Place, file: str, samples: Sequence[tuple[_Image, dict[str, str]]], hints: Hints) -> Iterator[Row]:
    """A shard's samples as a table's rows."""
    shard, keys = root / file, dict.fromkeys(key for _, facts in samples for key in facts)
    cells = {key: tuple(facts.get(key, "") for _, facts in samples) for key in keys}
    if not (label := hints.column("class", shard, cells)):
        label, cells[_CLS] = _CLS, _usual_labels(shard, samples)
    cells[_MEMBER] = tuple(image[0] for image, _ in samples)
    wheres = [f"{name!r} in {shard}" for name in cells[_MEMBER]]
    # A sample's JSON may have the split that it had before someone made these shards, whose names then come first.
    return rows_of(ImageTable(shard, wheres, cells, _MEMBER, {}, label), file, hints, finds_split=False)


def _usual_labels(shard: Place, samples: Sequence[tuple[_Image, dict[str, str]]]) -> tuple[str, ...]:
    """Each sample's `.cls`, or else the label under one of the usual keys of its JSON."""
    bare = [(image[0], facts) for image, facts in samples if _CLS not in facts]
    if unlabelled := [name for name, facts in bare if not facts.keys() & _LABEL_KEYS]:
        raise InputError(
            f"{shard} has no label for {unlabelled[0]!r}. Give every sample a .cls, or a .json with a `class`, a "
            "`label` or the key that `columns.class` names. If it is an archive of image folders, unpack it."
        )
    given = {key: [facts[key] for _, facts in bare] for key in _LABEL_KEYS if all(key in one for _, one in bare)}
    if not all(pair_up(first, second) for first, second in pairwise(given.values())):
        raise InputError(f"{shard} has different labels under {listed(list(given))}. Name one as `columns.class`.")
    return tuple(next(facts[key] for key in (_CLS, *_LABEL_KEYS) if key in facts) for _, facts in samples)


def _check_counts(root: Place, files: Sequence[str]) -> None:
    """Refuse a folder that has another number of shards than its `nshards.txt` says."""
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


def _index(home: Home, shard: Place, hints: Hints) -> _Index:
    def make() -> _Index:
        try:
            with shard.open("rb") as file:
                if file.read(4).startswith((b"BZh", b"\xfd7zX")):
                    raise InputError(f"{shard} is compressed in another way than gzip. Decompress it.")
                file.seek(0)
                return _Index(samples=list(_samples(shard, file, hints)))
        except tars.DAMAGE as error:
            raise InputError(f"the shard {shard} is cut short, or is no tar. Fetch it again.") from error
        except OSError as error:
            raise InputError(f"cannot read {shard}: {error.strerror}.") from error

    return cached_index(home, shard, (_INDEX_REVISION, hints.columns.model_dump(), hints.own_splits), _Index, make)


def _samples(shard: Place, file: IO[bytes], hints: Hints) -> Iterator[tuple[_Image, dict[str, str]]]:
    """Yield each sample's image and facts, in the order of the images."""
    images: list[_Image] = []
    facts: dict[str, dict[str, str]] = defaultdict(dict)
    for member, content in tars.members(file):
        tars.check_size(shard, member.name, member.size)
        name = member.name.encode(errors="replace").decode()
        if any(is_hidden(part) for part in name.split("/") if part.strip(".")):
            continue
        stem, _, kind = name.rpartition(".")
        if is_image(name):
            images.append((name, member.offset_data, member.size))
        elif kind.lower() in ("cls", "json") and (found := _facts(shard, name, content, hints)):
            facts[stem] |= found
    # WebDataset ends a key at its first dot, but names such as `cat.0.jpg` have dots of their own. So a stem that an
    # image shares with a label is a whole key.
    whole = facts.keys() & {name.rpartition(".")[0] for name, _, _ in images}
    has_class = {_CLS, *_LABEL_KEYS, column_key(hints.columns.class_ or _CLS)}
    whole = {stem for stem in whole if facts[stem].keys() & has_class}

    def key_of(stem: str) -> str:
        while stem not in whole and "." in stem.rpartition("/")[2]:
            stem = stem.rpartition(".")[0]
        return stem

    by_key: dict[str, list[_Image]] = defaultdict(list)
    for image in images:
        by_key[key_of(image[0].rpartition(".")[0])].append(image)
    merged: dict[str, dict[str, str]] = defaultdict(dict)
    for stem in sorted(facts):
        key, own = key_of(stem), facts[stem]
        if key not in by_key and own.keys() & has_class:
            raise InputError(f"{shard} has a label for {stem!r}, but no image in a format that cbmlab reads.")
        if key not in whole and _CLS in own and merged[key].get(_CLS, own[_CLS]) != own[_CLS]:
            raise InputError(f"{shard} has two different .cls for the key {key!r}. A sample should hold one.")
        merged[key] = own | merged[key]
    yield from ((_image_of(shard, key, own, hints), merged[key]) for key, own in by_key.items())


def _image_of(shard: Place, key: str, images: Sequence[_Image], hints: Hints) -> _Image:
    """A sample's image: the one that `columns.image` names, its only one, or its only one with a plain extension."""
    kinds = [name[len(key) + 1 :].lower() for name, _, _ in images]
    if (wanted := (hints.columns.image or "").lower().lstrip(".")) and (hints.trains or wanted in kinds):
        fitting = [kind for kind in kinds if wanted in (kind, kind.partition(".")[0])]
    else:
        fitting = [kind for kind in kinds if "." not in kind] or kinds
    if len(fitting) != 1:
        raise InputError(f"{shard} has the images {listed(kinds)} for the key {key!r}. Name one as `columns.image`.")
    return images[kinds.index(fitting[0])]


def _is_split(cell: str, hints: Hints) -> bool:
    """Whether a value is a split's name, or one word that holds it, as `PublicTest` does."""
    return bool(hints.split_of(cell) or (cell.isalpha() and splits_in(cell, hints)))


def _facts(shard: Place, name: str, content: IO[bytes], hints: Hints) -> dict[str, str]:
    """What a `.cls` or `.json` says that may be a class, a split or a group, by `column_key`."""
    text = decoded(content.read(_MOST_LABEL_BYTES), f"{name!r} in {shard}").strip()
    try:
        found: Any = {_CLS: text} if name.lower().endswith(".cls") else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name!r} in {shard} is not JSON. Mend or remove it.") from error
    named = [column_key(one) for one in hints.columns.model_dump().values() if isinstance(one, str)]
    facts = {}
    for given, value in (found if isinstance(found, dict) else {"label": found}).items():
        key, cell = column_key(given), "" if value is None else str(value)
        if key in (_CLS, *_LABEL_KEYS):
            wanted = value is None or type(value) in (str, int, float)
        else:
            wanted = key in named or (isinstance(value, str | int) and (marks_a_split(key) or _is_split(cell, hints)))
        if wanted:
            facts[key] = cell
    return facts
