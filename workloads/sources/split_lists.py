"""The split that lists beside a source give, such as `train.txt` and `test.txt`. Such lists are never ignored."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed
from workloads.datasets.image_names import rows_named
from workloads.datasets.listings import UNSPLIT, Listing, with_splits
from workloads.images.decoding import is_image
from workloads.parsing.documents import is_table, read_table, suffix
from workloads.parsing.text_files import read_text
from workloads.sources.given_splits import gives_splits, is_named, marks_a_split, splits_in
from workloads.sources.hints import Hints, ImageTable, pair_up
from workloads.sources.label_tables import is_label_table
from workloads.sources.table_columns import NoImages, image_table, with_labels
from workloads.storage import Place, scan
from workloads.storage.places import reading

LIST_FOLDERS = ("annotations", "imagesets", "labels", "lists", "meta", "partitions", "split", "splits")
"""The folders in which publishers keep such lists."""
_MOST_FILES = 100
"""A folder with more text files than this has one for each image, such as a caption. They are not read."""


class _List(NamedTuple):
    path: Place
    splits: set[str]
    """The splits that its name speaks of. Unless that is exactly one, the list is in doubt."""
    names: Sequence[str]
    labels: Sequence[str] = ()


def with_listed_splits(listing: Listing, given: Place, hints: Hints, tables: Sequence[Place] = ()) -> Listing:
    """The listing with the split of the lists around it. `given` is the source's folder, and `tables` its files."""
    if not hints.trains or hints.columns.split is False or "val" in listing.splits:
        return listing
    try:
        with reading():
            lists = list(_lists(listing, given, hints, tables))
        return _applied(listing, lists, compares_labels=not tables)
    except InputError as error:
        drawn = "set `columns.split` to false" if UNSPLIT in listing.splits else "move the lists away"
        used = " To use that split, give its lists or table as `source`, with `images` if the images are elsewhere."
        raise InputError(f"{error}{used * (listing.starts is None)} To have a split drawn, {drawn}.") from error


def _applied(listing: Listing, lists: list[_List], compares_labels: bool) -> Listing:
    if not any(UNSPLIT in listing.splits or one.splits == {"val"} for one in lists):
        return listing
    rows = rows_named(listing, [name for one in lists for name in one.names])
    rows_of = np.split(rows, np.cumsum([len(one.names) for one in lists])[:-1])
    found = [(one, own) for one, own in zip(lists, rows_of, strict=True) if (own >= 0).any()]
    doubtful = [one for one, _ in found if len(one.splits) != 1]
    found = [(one, own) for one, own in found if len(one.splits) == 1]
    present = [set(np.flatnonzero(listing.splits == split).tolist()) for split in set(listing.splits)]
    # Where the source has splits of its own, all that it can lack is validation.
    new = [own for one, own in found if UNSPLIT in listing.splits or one.splits == {"val"}]
    if all(set(own[own >= 0].tolist()) in present for own in new):
        if doubtful and UNSPLIT in listing.splits:
            raise InputError(f"{doubtful[0].path} may give the images' split.")
        return listing
    names, members = listed([*dict.fromkeys(one.path.name for one, _ in found)]), dict[str, set[int]]()
    if listing.starts is not None:
        raise InputError(f"{names} give a split, but shards and Parquet files need it in their names or a column.")
    for one, own in found:
        (split,), inside = one.splits, set(own[own >= 0].tolist())
        if members.setdefault(split, inside) != inside:
            raise InputError(f"{names} give several {split} splits. Name one, as in `splits: {{{split}: NAME}}`.")
        labels = np.array(one.labels)[own >= 0].tolist() if one.labels and compares_labels else []
        if labels and not pair_up(labels, listing.labels[own[own >= 0]].tolist()):
            raise InputError(f"{one.path} gives a split, but gives the images other classes than the folders do.")
    counts = np.bincount([row for own in members.values() for row in own], minlength=len(listing.paths))
    if len(odd := np.flatnonzero(counts != 1)):
        fault = "in two splits" if counts[odd[0]] else "in none of the splits"
        raise InputError(f"the lists {names} in {found[0][0].path.parent} put {listing.files[odd[0]]} {fault}.")
    side = {row: split for split, own in members.items() for row in own}
    splits = [side[row] for row in range(len(listing.paths))]
    if UNSPLIT not in listing.splits and ((np.array(splits) == "test") != (listing.splits == "test")).any():
        raise InputError(f"{names} give another test split than the source does.")
    absent = list(dict.fromkeys(one.names[place] for one, own in found for place in np.flatnonzero(own < 0).tolist()))
    note = f"Images that the split's lists name and the source lacks: {len(absent):,} ({listed(absent, 3)})."
    return with_splits(listing, splits, names, (note,) if absent else ())


def _lists(listing: Listing, given: Place, hints: Hints, tables: Sequence[Place]) -> Iterator[_List]:
    """Yield what may be lists of a split: from the source's folder down to its images, and from the folder above."""
    folders = [given if tables else listing.root]
    while folders[-1] != given:
        folders.append(folders[-1].parent)
    inside = [path for folder in folders for path in _files(folder, hints) if path not in tables]
    yield from (one for path in inside for one in _read(path, listing, hints))
    if tables or given.parent == given:
        return
    # The folder above is no part of the source. It may be unreadable, or hold anything, such as `test_results.csv`.
    outside: list[_List] = []
    with suppress(OSError, InputError):
        for path in _files(given.parent, hints):
            if path not in inside and (is_named(_stem(path), hints) or marks_a_split(_stem(path))):
                with suppress(InputError):
                    outside += _read(path, listing, hints)
    if any(one.splits not in ({"val"}, {"test"}) for one in outside):
        yield from outside


def _files(folder: Place, hints: Hints) -> Iterator[Place]:
    """Yield a folder's tables and lists. Where `splits` names the list of a split, its other lists are skipped."""
    entries = scan(folder)
    paths = [folder / name for name, is_folder in entries.items() if not is_folder and not is_image(name)]
    paths = [path for path in paths if is_label_table(path)]
    for path in paths:
        stem = _stem(path)
        if len(paths) > _MOST_FILES and not hints.split_of(stem):
            continue
        if is_named(stem, hints) or not splits_in(stem, hints) & {*hints.own_splits.values()}:
            yield path
    for name, is_folder in entries.items():
        if is_folder and name.lower() in LIST_FOLDERS:
            yield from _files(folder / name, hints)


def _read(path: Place, listing: Listing, hints: Hints) -> list[_List]:
    """The images that a file names, if its name or a column of it speaks of a split."""
    splits = splits_in(_stem(path), hints)
    if not splits and not marks_a_split(_stem(path)):
        with suppress(InputError):  # It is then no table of images.
            if is_table(path):
                return _of_columns(image_table(read_table(path, "table"), listing.root, Hints()), hints)
        return []
    if path.name == "train_test_split.txt":  # CUB's names its images by number.
        return [_List(path, set(), listing.files[:1])]
    if suffix(path) == "json":
        texts = re.findall(r'"([^"\\]+)"', read_text(path, "list").replace("\\/", "/"))
        return [_List(path, splits, [text for text in texts if is_image(text) or "/" in text])]
    whole = read_table(path, "list")
    try:
        table = image_table(whole, listing.root, Hints())
    except NoImages:
        return [_List(path, splits, [next(filter(is_image, cells), cells[0]) for _, cells in whole.rows])]
    if len(splits) != 1:
        return _of_columns(table, hints) or [_List(path, splits, table.cells[table.image])]
    with suppress(InputError):  # The source has the classes, so a list needs none.
        table = with_labels(table, False, Hints())
    return [_List(path, splits, table.cells[table.image], table.cells[table.label] if table.label else ())]


def _of_columns(table: ImageTable, hints: Hints) -> list[_List]:
    """A list for each split in a table's split column. A column that only looks like one gives a list in doubt."""
    images = table.cells[table.image]
    columns = [own for name, own in table.cells.items() if gives_splits(name, own, hints)]
    plain = {splits for own in columns if all(splits := tuple(map(hints.split_of, own)))}
    if len(plain) != 1:
        return [_List(table.path, set(), images)] if columns else []
    by_split = defaultdict(list)
    for image, split in zip(images, plain.pop(), strict=True):
        by_split[str(split)].append(image)
    return [_List(table.path, {split}, own) for split, own in by_split.items()]


def _stem(path: Place) -> str:
    return path.name.rpartition(".")[0]
