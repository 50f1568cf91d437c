"""Listing images from tables and lists of paths and labels, and from CoOp's split files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from cbm.errors import InputError
from workloads.datasets.listings import UNSPLIT, ListedImage, Listing, as_in_folders, checked_classes, listing_of
from workloads.parsing.class_names import numbered, squashed
from workloads.parsing.documents import LIST_SUFFIXES, Table, is_table, parse_nested, read_table, suffix
from workloads.parsing.text_files import read_text
from workloads.sources.folder_classes import classes_of
from workloads.sources.given_splits import given_splits, splits_in
from workloads.sources.hints import Hints
from workloads.sources.labels import Sheet, joined, labelled, only, pointers, sheet_of, with_class_names
from workloads.sources.table_columns import LABEL, image_table, with_labels
from workloads.sources.table_images import TableImages
from workloads.storage import Place


def is_label_table(path: Place) -> bool:
    return is_table(path) or suffix(path) in ("json", *LIST_SUFFIXES)


def list_tables(folder: Place, tables: Sequence[str], root: Place, class_list: Place | None, hints: Hints) -> Listing:
    """List the images under `root` that tables name, in the order and under the names that a folder would give."""
    sheet = joined(list(_sheets(folder, tables, root, class_list is not None, hints)))
    if not sheet.rows:
        raise InputError(f"{folder / tables[0]} lists no image.")
    kept, notes = labelled(sheet, class_list, hints)
    rows, others = only(sheet, kept)
    finder, files = TableImages(root, (row.image for row in rows)), dict[str, None]()
    for row in rows:
        if not row.image:
            raise InputError(f"{row.where}: the image is empty.")
        if (file := finder.find(row.image, row.where, row.holder.rpartition("/")[0])) in files:
            raise InputError(f"{row.where}: {file} is listed twice. Keep one row for each image.")
        files[file] = None
    rows, first = with_class_names(rows, pointers(rows, class_list), class_list, hints)
    spellings: dict[str, str] = {}
    for label, where in {row.label: row.where for row in rows}.items():
        if "\0" in label:
            raise InputError(f"{where}: the class {label!a} has a control character. Remove it.")
        if spellings.setdefault(squashed(label), label) != label:
            raise InputError(f"{where}: {label!a} is nearly {spellings[squashed(label)]!a}. Spell each class one way.")
    splits, origin = given_splits(folder, rows, others, list(files), hints)
    given = [
        ListedImage(split, row.label, "" if split == UNSPLIT else f"{split}/", file)
        for split, row, file in zip(splits, rows, files, strict=True)
    ]
    order, images = zip(*as_in_folders(given), strict=True)
    listing = listing_of(root, checked_classes(folder / tables[0], images, hints.trains), images)
    groups = np.array([rows[row].group for row in order]) if rows[0].group else None
    origin = "its lists" if suffix(folder / tables[0]) == "json" else origin
    return replace(listing, groups=groups, split_origin=origin, first_number=first, notes=notes)


def _sheets(folder: Place, names: Sequence[str], root: Place, has_list: bool, hints: Hints) -> Iterator[Sheet]:
    """Yield each table's rows. Where no table has labels, the images' folders give them."""
    tables = [
        image_table(_coop_table(path), root, hints, "entry")
        if suffix(path) == "json"
        else image_table(read_table(path, "table"), root, hints)
        for path in (folder / name for name in names)
    ]
    found = [with_labels(table, has_list, hints) for table in tables]
    bare = [table for table, (_, label) in zip(tables, found, strict=True) if label is None]
    if bare and len(bare) < len(tables):
        raise InputError(f"{bare[0].path} has no labels, as the other tables have. Add them, or leave it out.")
    class_of = _classes_of_paths(bare[0].path, [p for one in bare for p in one.cells[one.image]], hints) if bare else {}
    for name, table, (cells, label) in zip(names, tables, found, strict=True):
        if label is None:
            cells = {**cells, LABEL: [class_of[path] for path in cells[table.image]]}
        yield sheet_of(folder, name, table.wheres, cells, table.image, label or LABEL, hints)


def _classes_of_paths(origin: Place, paths: Sequence[str], hints: Hints) -> dict[str, str]:
    """Each path's class, from the folders below those that all paths share or that are splits."""
    folders = {path: PurePosixPath(path.replace("\\", "/").lstrip("/")).parent.parts for path in paths}
    distinct, start = set(folders.values()), 0
    if bare := [path for path, own in folders.items() if not own]:
        raise InputError(f"{origin} gives {bare[0]!r} no class. Add a column of labels, or list the class folders too.")

    def holds_no_classes(level: set[str]) -> bool:
        return len(level) == 1 or all(splits_in(name, hints) for name in level)

    while min(map(len, distinct), default=0) > start + 1 and holds_no_classes({own[start] for own in distinct}):
        start += 1
    class_of = classes_of(origin, sorted({"/".join(own[start:]) for own in distinct}), hints)
    if class_of and hints.trains and holds_no_classes({*class_of.values()}):
        raise InputError(f"{origin} has no labels, and its images are not in class folders. Add a column of labels.")
    return {path: class_of["/".join(own[start:])] for path, own in folders.items()}


def _coop_table(path: Place) -> Table:
    """CoOp's split file as a table. It holds each split's list of [path, class number, class name]."""
    content = parse_nested(path, read_text(path, "split file"))
    lists = content if isinstance(content, dict) and all(isinstance(own, list) for own in content.values()) else {}
    entries = [(split, entry) for split, own in lists.items() for entry in own]
    if not entries or any(not isinstance(one, list) or [*map(type, one)] != [str, int, str] for _, one in entries):
        raise InputError(f'{path} is not a split file as CoOp\'s are: {{"train": [[path, number, class], ...], ...}}.')
    classes = sorted({(number, name.strip()) for _, (_, number, name) in entries})
    if len(names := dict(classes)) < len(classes):
        number, name = next(pair for pair in classes if names[pair[0]] != pair[1])
        raise InputError(f"{path} calls class {number} both {name!r} and {names[number]!r}. Give it one name.")
    names = dict(zip(names, numbered(list(names.values())), strict=True))
    rows = [["path", "class", "split"], *([file, names[number], split] for split, (file, number, _) in entries)]
    return Table(path, list(enumerate(rows)))
