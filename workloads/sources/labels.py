"""From the labels in tables and shards to class names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cbm.errors import InputError, listed
from workloads.parsing.class_lists import label_names, read_class_list
from workloads.parsing.class_names import match_names
from workloads.parsing.documents import is_missing
from workloads.parsing.file_trees import plain
from workloads.sources.given_splits import split_column, split_in_cell
from workloads.sources.hints import Cells, Hints, Row, cell_key, integer, pair_up
from workloads.storage import Place

_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


class Sheet(NamedTuple):
    """One table's or shard's rows, and its columns that have no role."""

    rows: list[Row]
    others: Cells


def class_column(origin: object, cells: Cells, candidates: Sequence[str]) -> str:
    """The first of the candidates, if all of them divide the images in the same way."""
    if not all(pair_up(cells[candidates[0]], cells[name]) for name in candidates[1:]):
        raise two_class_columns(origin, candidates)
    return candidates[0]


def two_class_columns(origin: object, names: Sequence[str]) -> InputError:
    return InputError(f"{origin} has different labels under {listed(list(names))}. Name one as `columns.class`.")


def sheet_of(
    root: Place,
    holder: str,
    wheres: Sequence[str],
    cells: Cells,
    image: str,
    label: str,
    hints: Hints,
    finds_split: bool = True,
) -> Sheet:
    """The rows of a table or shard, given its columns for the image and the label.

    Without `finds_split`, only a column that the study names gives the rows a split of their own.
    """
    group = hints.column("group", root / holder, cells) if hints.trains else None
    taken = [image, group, *(name for name in cells if cells[name] == cells[label])]
    split = hints.column("split", root / holder, cells)
    if not split and finds_split:
        split = split_column(root / holder, cells, taken, hints)
    rows, missing = [], set(map(cell_key, hints.columns.missing or ()))
    for row, where in enumerate(wheres):
        if missing and cell_key(cells[label][row]) in missing:  # It will be left out, and needs no split or group.
            rows.append(Row(where, holder, cells[image][row], cells[label][row], None, None))
            continue
        if group and is_missing(cells[group][row]):
            raise InputError(f"{where}: its {group!r} is missing, and `columns.group` needs one for every image.")
        own = split_in_cell(where, cells[split][row], hints) if split else None
        rows.append(Row(where, holder, cells[image][row], cells[label][row], own, group and cells[group][row]))
    return Sheet(rows, {name: own for name, own in cells.items() if name not in (*taken, split)})


def joined(sheets: Sequence[Sheet]) -> Sheet:
    """All the sheets' rows. A column that one of them lacks is empty there."""
    names = dict.fromkeys(name for sheet in sheets for name in sheet.others)
    others = {name: [cell for one in sheets for cell in one.others.get(name, [""] * len(one.rows))] for name in names}
    return Sheet([row for sheet in sheets for row in sheet.rows], others)


def labelled(sheet: Sheet, class_list: Place | None, hints: Hints) -> tuple[list[int], tuple[str, ...]]:
    """The places of the rows that have a label, and a note on the others.

    What looks like the mark of a missing label is refused unless `columns.missing` is given. It is a class, though, if
    the class list or its images' folders have that name.
    """
    rows, given = sheet.rows, hints.columns.missing
    counts, missing = Counter(row.label for row in rows), set(map(cell_key, given or ()))
    numbers = set(map(integer, counts)) - {None}
    # -1 is a class on a scale that goes lower, and as the opposite of 1.
    is_class = numbers == {-1, 1} or any(number and number < -1 for number in numbers)
    marks = {label for label in counts if is_missing(label) or (integer(label) == -1 and not is_class)}
    marks |= set(filter(_SPREADSHEET_ERROR.fullmatch, counts))
    if given is not None:
        marks &= {""} - missing
    elif marks - {""}:
        marks -= set(read_class_list(class_list)) if class_list else set()
        marks = {row.label for row in rows if row.label in marks and row.label not in _folders(row.image)}
    if marks:
        row, shown = next(row for row in rows if row.label in marks), ", ".join(f'"{mark}"' for mark in sorted(marks))
        cause = f"is {row.label!r}, which marks a missing label" if row.label else "is empty"
        raise InputError(
            f"{row.where}: its class {cause}. Set `columns: {{missing: [{shown}]}}` to leave such images out"
            + (", or `missing: []` if they are classes." if row.label else ".")
        )
    dropped = {label for label in counts if cell_key(label) in missing}
    kept = [place for place, row in enumerate(rows) if row.label not in dropped]
    if not kept:
        raise InputError(f"{rows[0].where}: no image has a label, but for those under `columns.missing`.")
    left_out = [row.image for row in rows if row.label in dropped]
    note = f"Images that were left out, since they have no label: {len(left_out):,} ({listed(left_out, 3)})."
    return kept, (note,) if left_out else ()


def only(sheet: Sheet, places: Sequence[int]) -> Sheet:
    others = {name: [own[place] for place in places] for name, own in sheet.others.items()}
    return Sheet([sheet.rows[place] for place in places], others)


def pointers(rows: Sequence[Row], class_list: Place | None) -> list[str]:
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


def with_class_names(
    rows: Sequence[Row], numbers: Iterable[str], class_list: Place | None, hints: Hints
) -> tuple[list[Row], int | None]:
    """The rows with class names for labels, and the number that the list counts from. `numbers` point into it."""
    first_use = {row.label: row.where for row in reversed(rows)}
    names, first = one_spelling(first_use), None
    if pointers := {label: integer(label) or 0 for label in numbers}:
        used = {number: first_use[label] for label, number in pointers.items()}
        by_number = label_names(used, class_list, hints.trains, hints.first_number)
        names, first = names | {label: by_number[number] for label, number in pointers.items()}, min(by_number)
    elif len({_without_zeros(label) for label in first_use}) < len(first_use):
        names = {label: _without_zeros(name) for label, name in names.items()}
    return [row._replace(label=names[row.label]) for row in rows], first


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """Each name's class. Names that differ only in Unicode form or outer spaces are one. Others stay as they are."""
    twins = defaultdict(set)
    for name in names:
        twins[plain(name)].add(name)
    return {name: common if len(own) > 1 else name for common, own in twins.items() for name in own}


def _without_zeros(label: str) -> str:
    return label if integer(label) is None else cell_key(label)


def _folders(path: str) -> list[str]:
    return [folder for folder in re.split(r"[/\\]", path)[:-1] if folder]
