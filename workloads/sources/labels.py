"""From the labels in tables and shards to class names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed
from workloads.datasets.listings import ListedImage, Listing, listing_of
from workloads.parsing.class_lists import label_names, read_class_list
from workloads.parsing.class_names import match_names
from workloads.parsing.documents import is_missing
from workloads.parsing.file_trees import plain
from workloads.sources.given_splits import split_column, split_in_cell
from workloads.sources.hints import Hints, ImageTable, Row, cell_key, integer
from workloads.storage import Place

_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.0+)?")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


class Labelled(NamedTuple):
    """A source's rows that have a label, with class names for labels."""

    rows: list[Row]
    first_number: int | None
    notes: tuple[str, ...]

    def listing(
        self, root: Place, classes: tuple[str, ...], images: Iterable[ListedImage], order: Sequence[int], origin: str
    ) -> Listing:
        """The listing of `images`, which are these rows in `order`. `origin` says what gave their splits."""
        groups = np.array([self.rows[row].group for row in order]) if self.rows[0].group else None
        listing = listing_of(root, classes, images)
        return replace(listing, groups=groups, split_origin=origin, first_number=self.first_number, notes=self.notes)


def rows_of(table: ImageTable, holder: str, hints: Hints, finds_split: bool = True) -> Iterator[Row]:
    """A table's rows. Without `finds_split`, only a column that the study names gives them a split of their own."""
    path, wheres, cells, image, _, label = table
    group = hints.column("group", path, cells) if hints.trains else None
    taken = [image, group, *(name for name in cells if cells[name] == cells[label])]
    split = hints.column("split", path, cells)
    if not split and finds_split:
        split = split_column(path, cells, taken, hints)
    others = {name: own for name, own in cells.items() if name not in (*taken, split)}
    missing = set(map(cell_key, hints.columns.missing or ()))
    for row, where in enumerate(wheres):
        stays = not missing or cell_key(cells[label][row]) not in missing  # Otherwise it needs no split or group.
        if stays and group and is_missing(cells[group][row]):
            raise InputError(f"{where}: its {group!r} is missing, and `columns.group` needs one for every image.")
        own = split_in_cell(where, cells[split][row], hints) if stays and split else None
        yield Row(where, holder, cells[image][row], cells[label][row], own, group and cells[group][row], others, row)


def labelled(rows: Sequence[Row], class_list: Place | None, hints: Hints, needs_list: bool = False) -> Labelled:
    """Leave out the rows that have no label, and name the others' classes. With `needs_list`, no number is a name."""
    dropped = _missing_labels(rows, class_list, hints)
    if not (kept := [row for row in rows if row.label not in dropped]):
        raise InputError(f"{rows[0].where}: `columns.missing` lists every label, so no image is left. List fewer.")
    left_out = [row.image for row in rows if row.label in dropped]
    note = f"Images that were left out, since they have no label: {len(left_out):,} ({listed(left_out, 3)})."
    return Labelled(*_with_class_names(kept, class_list, hints, needs_list), (note,) if left_out else ())


def _missing_labels(rows: Sequence[Row], class_list: Place | None, hints: Hints) -> set[str]:
    """The labels that `columns.missing` lists.

    Without that key, a label such as `NA` or `-1` is refused, unless the class list or its images' folders have that
    name.
    """
    given = hints.columns.missing
    labels, missing = {row.label for row in rows}, set(map(cell_key, given or ()))
    marks = {label for label in labels if is_missing(label) or _SPREADSHEET_ERROR.fullmatch(label)}
    if set(map(integer, labels)) - {None} != {-1, 1}:  # As the opposite of 1, -1 is a class.
        marks |= {label for label in labels if integer(label) == -1}
    if given is not None:
        marks &= {""} - missing
    elif marks - {""}:
        marks -= set(read_class_list(class_list)) if class_list else set()
        marks = {row.label for row in rows if row.label in marks and not _in_own_folder(row)}
    if marks:
        row, shown = next(row for row in rows if row.label in marks), ", ".join(f'"{mark}"' for mark in sorted(marks))
        cause = f"is {row.label!r}, which marks a missing label" if row.label else "is empty"
        raise InputError(
            f"{row.where}: its class {cause}. Set `columns: {{missing: [{shown}]}}` to leave such images out"
            + (", or `missing: []` if they are classes." if row.label else ".")
        )
    return {label for label in labels if cell_key(label) in missing}


def _pointers(rows: Sequence[Row], class_list: Place | None) -> list[str]:
    """The labels, if they are numbers that point into the class list. A word among such numbers is refused."""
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


def _with_class_names(
    rows: Sequence[Row], class_list: Place | None, hints: Hints, needs_list: bool
) -> tuple[list[Row], int | None]:
    """The rows with class names for labels, and the number that the class list counts from, if they point into it."""
    first_use = {row.label: row.where for row in reversed(rows)}
    names, first = one_spelling(first_use), None
    numbers = sorted(filter(_WHOLE_NUMBER.fullmatch, first_use)) if needs_list else _pointers(rows, class_list)
    if pointers := {label: integer(label) or 0 for label in numbers}:
        used = {number: first_use[label] for label, number in pointers.items()}
        by_number = label_names(used, class_list, hints.trains, hints.first_number)
        names, first = names | {label: by_number[number] for label, number in pointers.items()}, min(by_number)
    elif len({_without_zeros(label) for label in first_use}) < len(first_use):
        names = {label: _without_zeros(name) for label, name in names.items()}
    return [row._replace(label=names[row.label]) for row in rows], first


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """Each name's class. Names that differ only in Unicode form or in outer spaces get the same one."""
    twins = defaultdict(set)
    for name in names:
        twins[plain(name)].add(name)
    return {name: common if len(own) > 1 else name for common, own in twins.items() for name in own}


def _in_own_folder(row: Row) -> bool:
    return bool(row.label) and row.label in re.split(r"[/\\]", row.image)[:-1]


def _without_zeros(label: str) -> str:
    return label if integer(label) is None else cell_key(label)
