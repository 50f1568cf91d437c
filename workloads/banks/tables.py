"""Reading a bank out of a table: a row for each concept, a row or a column for each class, or a matrix of flags."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cbm.errors import InputError, Warn, listed
from workloads.parsing.class_names import folded, match_names
from workloads.parsing.documents import CLASS_COLUMNS, NUMBER, Table, column, flag, is_missing, suffix
from workloads.parsing.text_files import lines_of
from workloads.parsing.typed_tables import READERS
from workloads.storage import Place

Listed = dict[str, list[str]] | list[str]
"""A bank's concepts, either by class name or as one flat list."""
CONCEPT_COLUMN = re.compile(r"(concept|attribute)s?( ?\d+| text)?")
PRESENCE_COLUMNS = ("present", "is present", "has", "applies")
TOTAL = re.compile(r"((?:grand |sub)?total|sum|count)s?(?: concepts)?[\s:=(]*(\d*)(?: concepts)?\)?", re.IGNORECASE)
_OWNER_COLUMNS = (*CLASS_COLUMNS, "label", "class id", "class index")
_INDEX_COLUMNS = ("", "#", "unnamed: 0", "index", "id")


def is_present(cell: str, where: str) -> bool:
    if (said := flag(cell)) is None:
        raise InputError(f"{where}: {cell!r} does not say whether the concept is present. Give 1 or 0.")
    return said


def of_table(table: Table, classes: Sequence[str], warn: Warn) -> Listed:
    """The concepts in a table. The dataset's `classes` show which way round it is, where no header does."""
    table = _without_index(_without_totals(table, classes, warn), classes)
    if found := _of_matrix(table, classes):
        return found
    if headed := table.below(lambda header: any(map(CONCEPT_COLUMN.fullmatch, header))):
        return _of_headed_table(headed, classes)
    if table.under([*CLASS_COLUMNS, "label", "description"]):
        raise InputError(
            f"{table.path} has a header, but no `concept` column. Rename the one that holds them. "
            "If each column is a concept, give nothing but 1, 0 or blank under it."
        )
    return _of_bare_table(table, classes)


def _untitled(table: Table) -> list[tuple[int, list[str]]]:
    """The rows from the first that has several cells. Any above it are a title."""
    return table.rows[next((place for place, (_, cells) in enumerate(table.rows) if len(cells) > 1), len(table.rows)) :]


def _without_totals(table: Table, classes: Sequence[str], warn: Warn) -> Table:
    """The table without a last row such as `Total,4,2`."""
    line, cells = table.rows[-1] if table.rows else (0, [])
    first, *others = [cell for cell in cells if cell] or [""]
    if others and TOTAL.fullmatch(first) and all(map(NUMBER.fullmatch, others)) and not match_names(classes, [first]):
        warn(f"{table.path}, line {line}: a row of totals is left out.")
        return replace(table, rows=table.rows[:-1])
    return table


def _without_index(table: Table, classes: Sequence[str]) -> Table:
    """The table without the row numbers and column numbers that pandas and R write."""
    if len(rows := _untitled(table)) < 2 or (header := rows[0][1])[0].casefold() not in _INDEX_COLUMNS:
        return table
    if header[1:] == list(map(str, range(len(header) - 1))) and not _has_all(header, classes):
        rows = rows[1:]
    numbers = [cells[0] for _, cells in rows if cells is not header]
    # Numbered classes look like row numbers, unless the header says that the classes are elsewhere.
    are_classes = _has_all(numbers, classes) and not _has_all(header, classes) and not column(header, *CLASS_COLUMNS)
    if len({*numbers}) == len(numbers) and all(map(str.isdecimal, numbers)) and not are_classes:
        rows = [(line, cells[1:]) for line, cells in rows if cells[1:]]
    return replace(table, rows=rows)


def _has_all(cells: Sequence[str], classes: Sequence[str]) -> bool:
    return bool(classes) and {*cells} >= {*classes}


def _of_matrix(table: Table, classes: Sequence[str]) -> Listed | None:
    """Read a table of classes by concepts, either way round, whose cells say yes or no. None for any other table."""
    if len(rows := [cells for _, cells in _untitled(table)]) < 2:
        return None
    if place := column([*map(folded, rows[0])], *CLASS_COLUMNS):
        rows = [["".join(cells[place : place + 1]), *cells[:place], *cells[place + 1 :]] for cells in rows]
    (corner, *top), side = rows[0], [cells[0] for cells in rows[1:]]
    if any(name in PRESENCE_COLUMNS for name in map(folded, top)):
        return None
    top = top[:-1] if (totalled := bool(TOTAL.fullmatch(top[-1]))) else top
    marks = [cells[1 : len(top) + 1 if totalled else None] for cells in rows[1:]]
    if not all(is_missing(cell) or flag(cell) is not None for cell in {cell for own in marks for cell in own}):
        return None
    cells = ((name, *pair) for name, own in zip(side, marks, strict=True) for pair in zip(top, own, strict=False))
    pairs = [(name, other) for name, other, cell in cells if flag(cell)]
    if not pairs or any(len(own) > len(top) for own in marks) or match_names(classes, [corner]):
        return None
    down, across = (len(match_names(classes, [*{*names}])) for names in (side, top))
    down, across = down + (folded(corner) in _OWNER_COLUMNS), across + bool(CONCEPT_COLUMN.fullmatch(folded(corner)))
    if down == across or (across > down and len(top) < 2):
        return None
    owners, concepts, pairs = (side, top, pairs) if down > across else (top, side, [pair[::-1] for pair in pairs])
    if not all(owners) or any(flag(text) is not None or CONCEPT_COLUMN.fullmatch(folded(text)) for text in concepts):
        raise InputError(
            f"{table.path} is a table of yes and no. Head it with each concept's own words, and each class's name."
        )
    by_name: dict[str, list[str]] = {name: [] for name in owners}
    for name, concept in pairs:
        by_name[name].append(concept)
    return by_name


def _of_headed_table(table: Table, classes: Sequence[str]) -> Listed:
    """Read a table that has `concept` columns, and perhaps `class` and `present`."""
    header = table.keys
    owner = column(header, *_OWNER_COLUMNS)
    places = [place for place, name in enumerate(header) if CONCEPT_COLUMN.fullmatch(name)]
    if owner is None:
        if len(header) > len(places):
            raise InputError(f"{table.path} has no `class` column among {listed(header)}. Rename one, or remove them.")
        return _texts([cell for _, cells in table.rows for cell in cells])
    presence = column(header, *PRESENCE_COLUMNS)
    for place, name in enumerate(header):
        if place not in (owner, presence, *places) and name not in _INDEX_COLUMNS:
            _refuse_flags(table, owner, place)
    rows = []
    for line, cells in table.rows:
        present = presence is None or is_present(cells[presence], f"{table.path}, line {line}")
        rows.append((line, [cells[owner], *(cells[place] for place in places if present)]))
    return _by_first(table.path, rows, classes)


def _refuse_flags(table: Table, owner: int, place: int) -> None:
    """Refuse a further column that may take concepts away from their class: flags, or weights that are not positive."""
    by_owner = defaultdict(set)
    for _, cells in table.rows:
        by_owner[cells[owner]].add(cells[place])
    values = {cell for own in by_owner.values() for cell in own if not is_missing(cell)}
    flags = all(flag(cell) is not None for cell in values) and any(len(own) > 1 for own in by_owner.values())
    weights = re.search("weight|score|prob", table.header[place].casefold()) and all(map(NUMBER.fullmatch, values))
    if (flags and values) or (weights and any(re.fullmatch(r"-.*|[0.,% ]+", cell) for cell in values)):
        raise InputError(
            f"{table.path}: the column {table.header[place]!r} may say that a class lacks a concept. "
            "If so, call it `present` and give 1 or 0. If not, remove it."
        )


def _of_bare_table(table: Table, classes: Sequence[str]) -> Listed:
    """Read a table that has no `concept` column. Its classes either start the rows or head the columns."""
    if not (rows := _untitled(table)):
        return _texts([cells[0] for _, cells in table.rows])
    down, across = (len(match_names(classes, [*{*names}])) for names in ([cells[0] for _, cells in rows], rows[0][1]))
    if down > across:
        return _by_first(table.path, rows, classes)
    if down == across:
        raise InputError(f"{table.path} does not say which cells are classes. Give it the header `class,concept`.")
    header = rows[0][1]
    if len(set(header)) < len(header) or not all(header) or any(len(cells) > len(header) for _, cells in rows):
        raise InputError(f"{table.path}: each column needs a class of its own at the top.")
    columns = {name: _texts([c for _, cells in rows[1:] for c in cells[p : p + 1]]) for p, name in enumerate(header)}
    if suffix(table.path) in READERS:  # Their lists come as cells of lines.
        return {name: lines_of("\n".join(own)) for name, own in columns.items()}
    return columns


def _by_first(path: Place, rows: Sequence[tuple[int, list[str]]], classes: Sequence[str]) -> dict[str, list[str]]:
    """Group rows by the class in their first cell, which may differ from the dataset's in case, spacing or a dot."""
    counts = Counter(map(folded, classes))
    by_name, spellings = dict[str, list[str]](), {folded(c): c for c in classes if counts[folded(c)] == 1}
    for line, (name, *cells) in rows:
        if not name:
            raise InputError(f"{path}, line {line}: the class is empty. Name it on every row.")
        name = name if name in classes else spellings.get(folded(name).rstrip("."), name)
        name = name if name in classes else spellings.setdefault(folded(name), name)
        by_name.setdefault(name, []).extend(_texts([part for cell in cells for part in lines_of(cell)]))
    lone = [own[0] for own in by_name.values() if len(own) == 1]
    if len(lone) == len(by_name) and 2 * sum(bool(re.search("[;,|]", text)) for text in lone) > len(lone):
        raise InputError(f"{path}: {lone[0]!r} looks like several concepts in one cell. Give each a row or a cell.")
    return by_name


def _texts(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if not is_missing(cell)]
