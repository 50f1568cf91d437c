"""Reading tables of concept labels, of points, and of the parts that concepts are about."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cbm.errors import InputError, Warn, listed, logged
from cbm.evaluation.concept_labels import UNKNOWN, concept_key
from workloads.datasets.listings import SPLIT_NAMES
from workloads.parsing.class_names import match_names
from workloads.parsing.documents import (
    ASIDE_COLUMNS,
    CLASS_COLUMNS,
    IMAGE_COLUMNS,
    SPLIT_COLUMNS,
    Table,
    any_number,
    column,
    flag,
    is_missing,
    read_table,
)
from workloads.parsing.patterns import expand
from workloads.storage import Place

_CONCEPT_COLUMNS = ("concept", "attribute", "concept name", "attribute name")
_PART_COLUMNS = ("part", "part name")
_VALUE_COLUMNS = ("value", "present", "is present", "label")
_NOT_CONCEPTS = {"label", "target", "fold", "kfold", *ASIDE_COLUMNS, *IMAGE_COLUMNS, *CLASS_COLUMNS, *SPLIT_COLUMNS}
_NOT_CONCEPTS |= {
    f"is {split}{own}" for split in ("train", "training", "val", "test") for own in ("", " img", " image")
}
_UNSURE = ("unknown", "unsure", "uncertain", "not visible", "not sure")
_MOST_CATEGORIES = 50


@dataclass(frozen=True)
class LabelTable:
    images: list[str]
    concepts: tuple[str, ...]
    labels_NK: np.ndarray


@dataclass(frozen=True)
class PointTable:
    points: list[tuple[str, str, float, float]]
    """An image, a part, and its x and y in pixels."""
    parts: list[tuple[str, str]]
    """A concept, and a part that it is about."""


def read_labels(
    given: Place, classes: Sequence[str] = (), others: Sequence[str] = (), warn: Warn = logged
) -> LabelTable:
    """Read wide or long tables. A column of categories gives a concept for each, named `column: category`.

    A column is left out if `others` names it, or if it holds the names of `classes` or of splits.
    """
    images: dict[str, int] = {}
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    for table, line, image, name, cell in _cells(given):
        row, name = images.setdefault(image, len(images)), _plain(name)
        known = not is_missing(cell) and cell.casefold() not in _UNSURE
        if known and columns[name].setdefault(row, cell) != cell:
            raise InputError(f"{table.path}, line {line}: {image!r} has a second value for {name!r}. Keep one.")
    columns = {
        name: cells
        for name, cells in columns.items()
        if concept_key(name) not in map(concept_key, others)
        and not _names_classes_or_splits({*cells.values()}, classes)
    }
    # Where no cell says no, -1 does, as in CelebA's table.
    absent = 0 if any(flag(cell) is False for cells in columns.values() for cell in {*cells.values()}) else -1
    concepts: dict[str, np.ndarray] = {}
    for name, cells in columns.items():
        for concept, labels in _concepts(given, name, list(cells.values()), absent, warn):
            if twin := next((other for other in concepts if concept_key(other) == concept_key(concept)), None):
                raise InputError(f"{given} has {twin!r} and {concept!r}, which are one concept. Rename one.")
            concepts[concept] = np.full(len(images), UNKNOWN, np.int8)
            concepts[concept][list(cells)] = labels
    if not concepts:
        raise InputError(f"{given} holds no concept label. Give a column for each concept, with 1, 0 or blank.")
    if not any((labels == 0).any() for labels in concepts.values()):
        warn(f"{given} marks no concept as absent, so none can be checked. A blank is unknown: write 0.")
    return LabelTable(list(images), tuple(concepts), np.stack(list(concepts.values()), 1))


def _names_classes_or_splits(cells: set[str], classes: Sequence[str]) -> bool:
    words = sorted({cell.casefold() for cell in cells})
    if len(words) < 2 or any(flag(word) is not None or any_number(word) is not None for word in words):
        return False
    # A table may cover more classes than the dataset has.
    matched = len(match_names(words, classes))
    return all(word in SPLIT_NAMES for word in words) or matched >= max(2, min(len(words), len(classes)))


def _cells(given: Place) -> Iterator[tuple[Table, int, str, str, str]]:
    """Each value of the tables, with its table, line, image and concept."""
    for table in _tables(given, "concept labels", image=IMAGE_COLUMNS):
        header = table.keys
        image, concept = column(header, *IMAGE_COLUMNS) or 0, column(header, *_CONCEPT_COLUMNS)
        value = column(header, *_VALUE_COLUMNS)
        if concept is not None and value is None:
            raise InputError(f"{table.path} has a column of concepts, but no `value` with 1 or 0 for each.")
        wide = [place for place, name in enumerate(header) if name not in _NOT_CONCEPTS]
        if concept is None and len({header[place] for place in wide}) < len(wide):
            repeated = next(table.header[place] for place in wide if header.count(header[place]) > 1)
            raise InputError(f"{table.path} has the column {repeated!r} twice. Keep one.")
        for line, cells in table.rows:
            if not cells[image] or (concept is not None and not cells[concept]):
                raise InputError(f"{table.path}, line {line}: the image or its concept is empty. Remove the row.")
            if concept is not None and value is not None:
                yield table, line, cells[image], cells[concept], cells[value]
            else:
                yield from ((table, line, cells[image], table.header[place], cells[place]) for place in wide)


def _concepts(
    origin: Place, name: str, cells: Sequence[str], absent: int, warn: Warn
) -> Iterator[tuple[str, list[int]]]:
    """The concepts of one column, each with its label for every cell. `absent` is the number that means no."""
    spellings = {cell: _plain(cell).casefold() for cell in dict.fromkeys(cells)}
    marks = {cell: False if any_number(word) == absent else flag(word) for cell, word in spellings.items()}
    categories = sorted({*spellings.values()})
    if None not in marks.values():
        yield name, [int(marks[cell] or 0) for cell in cells]
    elif any(any_number(cell) is not None for cell in marks) or {0, 1} <= {*marks.values()}:
        raise InputError(
            f"{origin}: {name!r} holds {listed([cell for cell in marks if marks[cell] is None], 3)}. "
            "Give 1, 0 or blank, or words for its categories, or remove the column."
        )
    elif len(categories) > _MOST_CATEGORIES:
        warn(f"{origin}: {name!r} has {len(categories)} different values, and is not read as concepts.")
    else:
        for category in categories:
            yield f"{name.replace('_', ' ')}: {category}", [int(spellings[cell] == category) for cell in cells]


def read_points(points: Place, parts: Place) -> PointTable:
    found = []
    wanted = {"image": IMAGE_COLUMNS, "part": _PART_COLUMNS, "x": ("x",), "y": ("y",)}
    for table in _tables(points, "points", **wanted):
        places, visible = [column(table.keys, *own) or 0 for own in wanted.values()], column(table.keys, "visible")
        _refuse_doubtful_commas(table, places[2:])
        for line, cells in table.rows:
            image, part, *given = (cells[place] for place in places)
            if (visible is not None and flag(cells[visible]) is False) or all(map(is_missing, given)):
                continue
            x, y = map(any_number, given)
            if x is None or y is None or not image or not part:
                raise InputError(
                    f"{table.path}, line {line}: give an image, a part, and its x and y in pixels, "
                    f"as plain numbers. It has {listed([image, part, *given])}."
                )
            found.append((image, _plain(part), x, y))
    if not found:
        raise InputError(f"{points} holds no visible point. Add the points, or remove `concept_points`.")
    tables = _tables(parts, "parts", concept=_CONCEPT_COLUMNS, part=_PART_COLUMNS)
    about = [
        pair for own in tables for pair in zip(own.cells(*_CONCEPT_COLUMNS), own.cells(*_PART_COLUMNS), strict=True)
    ]
    if unnamed := [part for concept, part in about if not concept and not is_missing(part)]:
        raise InputError(f"{parts} gives the part {unnamed[0]!r} to no concept. Name the concept on every row.")
    return PointTable(found, [(_plain(concept), _plain(part)) for concept, part in about if not is_missing(part)])


def _refuse_doubtful_commas(table: Table, places: Sequence[int]) -> None:
    """Refuse `1,200`, unless another coordinate shows that the table's commas are decimal."""
    commas = [(line, cells[place]) for line, cells in table.rows for place in places if "," in cells[place]]
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        line, cell = commas[0]
        raise InputError(
            f"{table.path}, line {line}: the comma in {cell!r} may mark thousands. Write numbers as 1200.5."
        )


def _tables(given: Place, what: str, **columns: Sequence[str]) -> Iterator[Table]:
    """The tables that a path or a pattern names, each under a header that has these columns by any of their names."""
    folder, files = expand(given)
    for file in files:
        if not (table := read_table(folder / file, f"table of {what}").under(*columns.values())):
            raise InputError(f"{folder / file} needs a header with the columns {listed(list(columns))}.")
        yield table


@lru_cache(maxsize=2**12)
def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
