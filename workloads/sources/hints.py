"""What a study says about how to read a source, and the rows that tables and shards are both read into."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cbm.errors import InputError, listed
from search_spaces.study_file.datasets import ClassFolders, Columns, Splits
from workloads.datasets.listings import SPLIT_NAMES
from workloads.parsing.documents import column_key, whole_number
from workloads.storage import Place

Cells = Mapping[str, Sequence[str]]
"""A table's columns, by `column_key`."""


class ImageTable(NamedTuple):
    """A table, shard or Parquet file as columns, with a row for each image."""

    path: Place
    wheres: Sequence[str]
    """Each row's place, for errors."""
    cells: Cells
    image: str
    """The key of the images' column."""
    headings: Mapping[str, str]
    """Each column's name as it was written. With no header it is empty, and the keys are `column 1` and so on."""
    label: str = ""
    """The key of the labels' column, once that is found."""


class Row(NamedTuple):
    """An image as a table or a shard gives it."""

    where: str
    """Its place, for errors."""
    holder: str
    """The path of its table or shard, relative to the source's folder."""
    image: str
    label: str
    split: str | None
    """Its split, if a column gives one."""
    group: str | None
    others: Cells
    """The columns of its table that have no role."""
    place: int
    """Its place in those columns."""


@dataclass(frozen=True)
class Hints:
    """The keys of a dataset that say how to read its source."""

    columns: Columns = field(default_factory=Columns)
    splits: Splits = field(default_factory=Splits)
    class_folders: ClassFolders = None
    trains: bool = True
    """False for an extra test set, which may have any splits, only some of the classes, and other columns."""
    first_number: int | None = None
    """The number that numeric labels count from, if that is known."""

    @cached_property
    def own_splits(self) -> dict[str, str]:
        """The split of each name that the study gives, by `cell_key`."""
        return {cell_key(name): split for split, names in self.splits for name in names}

    def split_of(self, name: str) -> str | None:
        return self.own_splits.get(cell_key(name)) or SPLIT_NAMES.get(name.lower())

    def column(self, role: str, origin: object, cells: Cells) -> str | None:
        """The column that the study names for a role, if it does."""
        if not isinstance(name := self.columns.model_dump()[role], str):
            return None
        if column_key(name) not in cells and self.trains:
            raise InputError(f"{origin} has no {name!r}, which `columns.{role}` names. It has {listed(list(cells))}.")
        return column_key(name) if column_key(name) in cells else None


def cell_key(cell: str) -> str:
    """A cell's value without its case, and with `1.0` as `1`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell.strip().casefold())


def integer(cell: str) -> int | None:
    """As `whole_number`, but it may be negative."""
    number = whole_number(cell.removeprefix("-"))
    return -number if number and cell.startswith("-") else number


def pair_up(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two columns divide the rows in the same way."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
