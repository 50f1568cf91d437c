"""Listing WebDataset shards that someone else wrote. They are read where they lie, and packed as any source is."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from cbm.errors import Damaged, InputError, listed
from workloads.datasets.listings import SPLIT_NAMES, SPLITS, ListedImage, Listing, checked_classes, listing_of
from workloads.images.decoding import is_image
from workloads.parsing import tars
from workloads.parsing.documents import whole_number
from workloads.parsing.text_files import decoded, read_text
from workloads.sources.given_splits import given_splits, marks_a_split, splits_in
from workloads.sources.hints import Hints, column_key
from workloads.sources.labels import Sheet, class_column, joined, labelled, only, sheet_of, with_class_names
from workloads.storage import Home, Place, Value, named, scan, storage
from workloads.storage.places import is_hidden

SUFFIXES = (".tar", ".tar.gz", ".tgz")
CLASS_NAMES = "classnames.txt"
_LABEL_KEYS = ("class", "class name", "classname", "category", "label", "cls")
_MOST_LABEL_BYTES = 2**20
_INDEX_REVISION = 2
"""Raised when an index keeps more of a sample, so that cached ones are made again."""
_MEMBER, _CLS = ".member", ".cls"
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
    sheet = joined([_sheet(root, file, samples, hints) for file, samples in indexes.items()])
    kept, notes = labelled(sheet, class_list, hints)
    rows, others = only(sheet, kept)
    numbers = sorted({row.label for row in rows if re.fullmatch(r"-?(0|[1-9]\d{0,8})(\.0+)?", row.label)})
    rows, first = with_class_names(rows, numbers, class_list, hints)
    spans = np.array([image[1:] for samples in indexes.values() for image, _ in samples])[kept]
    return replace(listing_within(root, Sheet(rows, others), spans, hints), first_number=first, notes=notes)


def listing_within(root: Place, sheet: Sheet, spans: np.ndarray, hints: Hints) -> Listing:
    """The listing of images that lie inside their rows' holders. `spans` has each one's start and size there."""
    rows, others = sheet
    splits, origin = given_splits(root, rows, others, [row.image for row in rows], hints)
    order = sorted(range(len(rows)), key=lambda row: SPLITS.index(splits[row]))
    images = [
        ListedImage(split, row.label, f"{split}/{row.label}/{row.holder}-{row.image}", row.holder)
        for split, row in ((splits[place], rows[place]) for place in order)
    ]
    listing = listing_of(root, checked_classes(root, images, hints.trains), images)
    groups = np.array([rows[row].group for row in order]) if rows[0].group else None
    return replace(listing, sizes=spans[order, 1], starts=spans[order, 0], split_origin=origin, groups=groups)


def _sheet(root: Place, file: str, samples: Sequence[tuple[_Image, dict[str, str]]], hints: Hints) -> Sheet:
    """A shard as a table. A sample's `.cls` is its label, and otherwise its JSON has that."""
    shard, keys = root / file, dict.fromkeys(key for _, facts in samples for key in facts)
    cells = {key: tuple(facts.get(key, "") for _, facts in samples) for key in keys}
    if not (label := hints.column("class", shard, cells)):
        label, bare = _CLS, [(image[0], facts) for image, facts in samples if _CLS not in facts]
        if unlabelled := [name for name, facts in bare if not facts.keys() & _LABEL_KEYS]:
            raise InputError(
                f"{shard} has no label for {unlabelled[0]!r}: a .cls, or one name or number under `class` or `label` "
                "in a .json. Give another key as `columns.class`. If it is an archive of image folders, unpack it."
            )
        own = {key: [facts[key] for _, facts in bare] for key in _LABEL_KEYS if all(key in one for _, one in bare)}
        if bare and own:
            class_column(shard, own, list(own))
        cells[label] = tuple(next(facts[key] for key in (_CLS, *_LABEL_KEYS) if key in facts) for _, facts in samples)
    cells[_MEMBER] = tuple(image[0] for image, _ in samples)
    # A sample's JSON may have the split that it had before someone made these shards, whose names then come first.
    wheres = [f"{name!r} in {shard}" for name in cells[_MEMBER]]
    return sheet_of(root, file, wheres, cells, _MEMBER, label, hints, finds_split=False)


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


def _index(home: Home, shard: Place, hints: Hints) -> _Index:
    """The index of a shard's samples. It is cached in the home, since making it reads the whole shard."""
    try:
        asked = _INDEX_REVISION, hints.columns.model_dump(), hints.own_splits
        name = f"cache/indexes/{named(shard.name, str(shard), storage(shard).state(), asked)}.json"
        try:
            return home.local.read(name, _Index)
        except Damaged:
            with shard.open("rb") as file:
                if file.read(4).startswith((b"BZh", b"\xfd7zX")):
                    raise InputError(f"{shard} is compressed in another way than gzip. Decompress it.") from None
                file.seek(0)
                index = _Index(samples=list(_samples(shard, file, hints)))
    except tars.DAMAGE as error:
        raise InputError(f"the shard {shard} is cut short, or is no tar. Fetch it again.") from error
    except OSError as error:
        raise InputError(f"cannot read {shard}: {error.strerror}.") from error
    home.local.write(name, index)
    return index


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
    # Names may have dots of their own. So a stem that an image shares with a label is a key, which longer stems
    # belong to. Any other key ends at the first dot, as in WebDataset.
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
        raise InputError(f"{name!r} in {shard} cannot be read as a label.") from error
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
