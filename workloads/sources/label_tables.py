"""Listing images from tables of paths and labels, and from CoOp's split files."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cbm.errors import InputError
from workloads.datasets.listings import UNSPLIT, ListedImage, Listing, as_in_folders, checked_classes, listing_of
from workloads.parsing.class_lists import read_class_list
from workloads.parsing.class_names import match_names, numbered, squashed
from workloads.parsing.documents import (
    CLASS_COLUMNS,
    IMAGE_COLUMNS,
    Table,
    column,
    is_missing,
    is_table,
    parse_nested,
    read_table,
    suffix,
)
from workloads.parsing.text_files import read_text
from workloads.sources.given_splits import given_splits
from workloads.sources.hints import Cells, Hints, Row, column_key, integer
from workloads.sources.labels import (
    Sheet,
    class_column,
    joined,
    labelled,
    only,
    sheet_of,
    two_class_columns,
    with_class_names,
)
from workloads.sources.table_images import TableImages
from workloads.storage import Place

_LABEL_COLUMNS = (*(name for name in CLASS_COLUMNS if name != "name"), "label", "target")


def is_label_table(path: Place) -> bool:
    return is_table(path) or suffix(path) == "json"


def list_tables(folder: Place, tables: Sequence[str], root: Place, class_list: Place | None, hints: Hints) -> Listing:
    """List the images under `root` that tables name, in the order and under the names that a folder would give."""
    sheet = joined([_sheet(folder, table, class_list is not None, hints) for table in tables])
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
    rows, first = with_class_names(rows, _pointers(rows, class_list), class_list, hints)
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


def _pointers(rows: Sequence[Row], class_list: Place | None) -> list[str]:
    """The labels, if they are numbers that point into the class list. One odd cell must not make names of them all."""
    labels = sorted({row.label for row in rows})
    numbers = [label for label in labels if re.fullmatch(r"-?\d[\d.,]*([eE][+-]\d+)?", label)]
    if not class_list or not numbers:
        return []
    odd = next((row for row in rows if integer(row.label) is None), None)
    if odd is None and not any(label.startswith("-") for label in labels):
        return labels
    if len(match_names(numbers, read_class_list(class_list))) == len(numbers):
        return []
    if odd:
        raise InputError(
            f"{odd.where}: its class is {odd.label!r}, where whole numbers point into {class_list}. Mend it, or list "
            "it under `columns.missing`."
        )
    return labels


def _sheet(folder: Place, name: str, has_list: bool, hints: Hints) -> Sheet:
    path, columns = folder / name, hints.columns
    images = (*([column_key(columns.image)] if columns.image else []), *IMAGE_COLUMNS)
    labels = (*([column_key(columns.class_)] if columns.class_ else []), *_LABEL_COLUMNS)
    whole = read_table(path, "table") if is_table(path) else _coop_table(path)
    headed = whole.below(lambda header: None not in (column(header, *images), column(header, *labels)))
    if headed is None:
        raise InputError(
            f"{path} needs a header with a `path` or `image_id`, and a `class` or `label`. "
            "If it has other names for them, give those as `columns: {image: NAME, class: NAME}`."
        )
    header, table = headed
    cells = {key: tuple(own[header.index(key)] for _, own in table.rows) for key in header}
    image = hints.column("image", path, cells) or header[column(header, *images) or 0]
    label = hints.column("class", path, cells) or _class_column(path, cells, has_list)
    cells[label] = tuple(unicodedata.normalize("NFC", cell) for cell in cells[label])
    unit = "line" if is_table(path) else "entry"
    return sheet_of(folder, name, [f"{path}, {unit} {line}" for line, _ in table.rows], cells, image, label, hints)


def _class_column(path: Place, cells: Cells, has_list: bool) -> str:
    """The column of labels. Of one with names and one with their numbers, it is the first."""
    present = [name for name in _LABEL_COLUMNS if name in cells]
    present = [name for name in present if not all(map(is_missing, cells[name]))] or present
    worded = [name for name in present if any(integer(c) is None and not is_missing(c) for c in cells[name])]
    rivals = worded or (present if has_list else [])
    if len({tuple(unicodedata.normalize("NFC", cell) for cell in cells[name]) for name in rivals}) > 1:
        raise two_class_columns(path, rivals)
    return class_column(path, cells, list(dict.fromkeys(worded + present)))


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
