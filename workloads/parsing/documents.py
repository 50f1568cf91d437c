"""Parsing JSON, YAML and tables, for the readers of banks, class lists and labels."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cbm.errors import InputError, listed
from search_spaces.study_file.yaml_text import parse_yaml
from workloads.parsing.text_files import read_text
from workloads.parsing.typed_tables import READERS, typed_rows
from workloads.storage import Place

_ROWS_TO_SAMPLE = 200
_FILE_COLUMNS = ("path", "file path", "filepath", "image path", "file", "file name", "filename")
IMAGE_COLUMNS = (*_FILE_COLUMNS, "image", "image id", "image name", "img", "img name", "img path")
CLASS_COLUMNS = ("class", "class name", "classname", "classes", "category", "name", "species", "dx")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
ASIDE_COLUMNS = ("", "id", "index", "unnamed: 0", "comment", "comments", "note", "notes", "remark", "remarks")
"""The columns that number the rows or remark on them."""
LIST_SUFFIXES = ("txt", "list", "lst")
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)? ?%?", re.IGNORECASE)
_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "present", "x", "✓", "✔"), True)
_YES_OR_NO |= dict.fromkeys(("no", "n", "false", "absent"), False)


def flag(cell: str) -> bool | None:
    """Whether a cell says yes or no, by a word, a tick, 1 or 0. None if it says neither."""
    number = any_number(cell)
    return bool(number) if number in (0, 1) else _YES_OR_NO.get(cell.casefold())


def any_number(cell: str) -> float | None:
    """A cell's finite number, with a decimal point or comma, or None."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds what a spreadsheet, pandas or R writes for a missing value."""
    return cell.casefold() in ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-")


def column_key(name: str) -> str:
    """A column's name in lower case, with single spaces between its words. Columns are looked up by this."""
    return re.sub(r"[\s_\-]+", " ", name.casefold()).strip("#: ")


def suffix(path: Place) -> str:
    return path.name.rpartition(".")[2].lower()


def is_table(path: Place) -> bool:
    return suffix(path) in ("csv", "tsv", *READERS)


def is_nested(path: Place, text: str) -> bool:
    """Whether a file is JSON or YAML by its suffix, or starts as JSON does."""
    return suffix(path) in ("json", "yaml", "yml") or bool(re.match(r'\s*[{\[]\s*["{\[]', text))


def parse_nested(path: Place, text: str) -> Any:
    """Parse JSON or YAML. In YAML every value is text, so a class called `no` or `007` stays as it was typed."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeats := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise InputError(f"{path} has {listed(repeats)} twice. Join the lists.")
        return dict(pairs)

    if suffix(path) in ("yaml", "yml") or not is_nested(path, text):
        return parse_yaml(text, str(path), all_text=True)
    try:
        return json.loads(text, object_pairs_hook=unique)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON: {error.msg} at line {error.lineno}. Mend that line.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is nested too deeply, or holds too long a number.") from error


@dataclass(frozen=True)
class Table:
    path: Place
    rows: list[tuple[int, list[str]]]
    """Each line's number and cells. `below` pads them to the header's width; until then none ends in an empty cell."""
    header: Sequence[str] = ()
    """The header that `below` found, as it was written."""
    spaced: bool = False
    """Whether runs of spaces part its cells, so that none can be empty."""

    @property
    def keys(self) -> list[str]:
        """The `column_key` of each heading."""
        return list(map(column_key, self.header))

    def cells(self, *names: str) -> list[str]:
        """The column under the first of these keys that the header has, or an empty list."""
        place = column(self.keys, *names)
        return [] if place is None else [cells[place] for _, cells in self.rows]

    def under(self, *columns: Sequence[str]) -> "Table | None":
        """The table below a header that has each of these columns, by any of its keys."""
        return self.below(lambda keys: all(column(keys, *names) is not None for names in columns))

    def below(self, is_header: Callable[[Sequence[str]], bool]) -> "Table | None":
        """The table below the widest of its first ten rows whose keys pass `is_header`. Rows above that are a title."""
        places = [place for place, (_, cells) in enumerate(self.rows[:10]) if is_header([*map(column_key, cells)])]
        if not places:
            named = self._with_image_heading()
            return named.below(is_header) if named else None
        place = max(places, key=lambda place: len(self.rows[place][1]))
        header = self.rows[place][1]
        rows = [(line, cells) for line, cells in self.rows[place + 1 :] if cells != header]
        for line, cells in rows:
            if len(cells) > len(header):
                raise InputError(f"{self.path}, line {line}: more cells than the header has. Put such text in quotes.")
            if self.spaced and len(cells) < len(header):
                raise InputError(f"{self.path}, line {line}: fewer cells than the header has. Write NA for a blank.")
        return Table(self.path, [(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows], header)

    def _with_image_heading(self) -> "Table | None":
        """The table with `image` over its first column, if its header is one cell short, as CelebA's is."""
        for place, (line, cells) in enumerate(self.rows[:10] if self.spaced else ()):
            rows = self.rows[place + 1 :]
            if rows and len(rows[0][1]) == len(rows[-1][1]) == len(cells) + 1 and not any(map(NUMBER.fullmatch, cells)):
                return replace(self, rows=[(line, ["image", *cells]), *rows])
        return None


def column(header: Sequence[str], *names: str) -> int | None:
    """The place of the first of these names that the header has."""
    return next((header.index(name) for name in names if name in header), None)


def read_table(path: Place, what: str, spaces: bool = True) -> Table:
    """A Parquet, JSON Lines or .xlsx file, by its suffix, or else delimited text. Column names are the first row."""
    if suffix(path) in READERS:
        return _trimmed(path, typed_rows(path, suffix(path), what))
    return parse_table(path, read_text(path, what), spaces)


def parse_table(path: Place, text: str, spaces: bool = False) -> Table:
    """A table's rows, split by whichever delimiter splits the most lines.

    With `spaces`, runs of spaces part the cells where no delimiter splits half of the lines.
    """

    def rows(delimiter: str, text: str, strict: bool) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
        found = []
        try:
            for cells in reader:
                found.append((reader.line_num, [cell.strip() for cell in cells]))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: not a table ({error}). Check its quotes.") from error
        return found

    text = re.sub(r"(?m)^```\w*$", "", text)
    text = re.sub(r'\A"?sep=."?(?=\n)', "", text)
    sample = "\n".join(line[:4000] for line in text.split("\n", _ROWS_TO_SAMPLE)[:_ROWS_TO_SAMPLE])
    # csv.Sniffer refuses a table of one column, and one whose rows all differ in length.
    is_split = {mark: [len(own) > 1 for _, own in rows(mark, sample, False) if any(own)] for mark in "\t;,|"}
    delimiter = max(is_split, key=lambda mark: sum(is_split[mark]))
    if spaces and 2 * sum(is_split[delimiter]) < len(is_split[delimiter]):
        return replace(_trimmed(path, rows(" ", text.replace("\t", " "), True)), spaced=True)
    return _trimmed(path, rows(delimiter, re.sub(rf'" +(?=[{delimiter}\n])', '"', text), True))


def _trimmed(path: Place, rows: list[tuple[int, list[str]]]) -> Table:
    """A table of these rows, without empty rows, empty columns, or empty cells at a row's end."""
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    used = {place for _, cells in rows for place, cell in enumerate(cells) if cell}
    return Table(path, [(line, [c for place, c in enumerate(cells) if place in used]) for line, cells in rows if cells])


def whole_number(value: Any) -> int | None:
    """The value as an int, or None if it is no whole number. Takes "3" and "3.0", as from a spreadsheet or YAML."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}([.,]0+)?", value):
        return int(re.split("[.,]", value)[0])
    return int(value) if type(value) is int or (type(value) is float and value.is_integer()) else None
