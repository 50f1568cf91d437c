"""Reading the list that names a bank's or a source's numbered classes."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cbm.errors import InputError
from search_spaces.study_file import limits
from workloads.parsing.class_names import numbered
from workloads.parsing.documents import (
    CLASS_COLUMNS,
    Table,
    is_nested,
    is_table,
    parse_nested,
    read_table,
    whole_number,
)
from workloads.parsing.text_files import read_text, without_running_numbers
from workloads.storage import Place

_HEADING = re.compile(r"(class(es)?|labels?|names?|class[ _]?names?|categor(y|ies))|#.*|.*:", re.IGNORECASE)


class _List(NamedTuple):
    names: list[Any]
    first: int | None = None
    """The first class's number, if the file numbers them."""
    lines: Sequence[int] = ()
    """Each name's line in the file, if the file has no numbers."""


def read_class_list(path: Place) -> list[str]:
    """The class names in a file, in the order of their numbers."""
    return _read(path).names


def _read(path: Place) -> _List:
    if is_table(path):
        found = _of_table(read_table(path, "class list", spaces=False))
    elif is_nested(path, text := read_text(path, "class list")):
        content = parse_nested(path, text)
        found = _by_number(path, list(content.items())) if isinstance(content, dict) else _List(content)
    else:
        found = _of_lines([(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()])
    names = found.names
    if not names:
        raise InputError(f"the class list {path} is empty. Name the classes in it, one a line.")
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"the class list {path} has an entry that is empty or is not text. Give each class a name.")
    if bad := [name for name in names if "\0" in name]:
        raise InputError(f"the class list {path} has {bad[0]!a}, with a control character. Save it as UTF-8 text.")
    limits.within(len(names), limits.CLASSES, "classes", path)
    return found._replace(names=numbered([name.strip() for name in names]))


def class_at(names: Sequence[str], index: int, class_list: Place | None, user: str, first: int = 0) -> str:
    """The name of a class's number. `user` says where that number stands, for the error."""
    if not 0 <= index - first < len(names):
        raise InputError(
            f"{user} has class {index}, but {class_list} numbers its classes from {first} to {len(names) - 1 + first}. "
            "Use the list that it was made with."
        )
    return names[index - first]


def label_names(
    labels: Mapping[int, str], class_list: Place | None, every_class: bool = True, first: int | None = None
) -> dict[int, str]:
    """The class name of each number in the list that a source's labels point into.

    `labels` says where each number is used, for errors. The numbers count from 0 if one of them is 0, and otherwise
    from `first`. Without that, they count from 1 if the list is numbered from 1 or they are exactly 1 to its length.
    """
    if class_list is None:
        raise InputError(
            f"{next(iter(labels.values()))} gives its class as a number. Set the dataset's `label_names` to the file "
            "that names them, one a line, in that order."
        )
    names, own_first, lines = _read(class_list)
    if 0 in labels or first is None:
        first = int(0 not in labels and (own_first == 1 or labels.keys() == set(range(1, len(names) + 1))))
    places = {line - lines[0] + first: place + first for place, line in enumerate(lines)}
    if labels.keys() <= places.keys() and (moved := [number for number in labels if places[number] != number]):
        raise InputError(
            f"{class_list} has a blank line, so class {min(moved)} has two possible names. Remove the line, or put "
            "a name on it."
        )
    for number, user in labels.items():
        class_at(names, number, class_list, user, first)
    # A heading, or counting from another number, would shift every image onto its neighbour's name.
    if every_class and (unused := [names[place] for place in (0, len(names) - 1) if place + first not in labels]):
        raise InputError(
            f"{class_list} names {unused[0]!r}, which no image has. Remove any heading or spare name, so that it "
            f"holds only the classes, from class {first} on."
        )
    return dict(enumerate(names, first))


def _of_lines(lines: list[tuple[int, str]]) -> _List:
    lines = lines[1:] if lines and _HEADING.fullmatch(lines[0][1]) else lines
    # Places365 has each number after its class: `/a/airfield 0`.
    texts = [re.sub(r"^(/\S+)\s+(\d+)$", r"\2 \1", text) for _, text in lines]
    if (names := without_running_numbers(texts)) != texts:
        return _List(names, int(re.split(r"\D", texts[0])[0]))
    return _List([text for _, text in lines], None, [number for number, _ in lines])


def _of_table(table: Table) -> _List:
    path = table.path
    table = table.under(CLASS_COLUMNS) or table
    columns = list(itertools.zip_longest(*(cells for _, cells in table.rows), fillvalue=""))
    if len(columns) <= 1:
        return _of_lines([(line, cells[0]) for line, cells in table.rows])
    numbers = [own for own in columns if all(whole_number(cell) is not None for cell in own)]
    texts = {
        name: own
        for name, own in zip(table.keys or map(str, range(len(columns))), columns, strict=False)
        if own not in numbers
    }
    if len(texts) > 1 and numbers:
        texts = {name: own for name, own in texts.items() if name in CLASS_COLUMNS}
    if len(texts) != 1 or len(set(numbers)) > 1:
        raise InputError(f"{path} should have one column of names, called `class`, and at most one of their numbers.")
    (names,) = texts.values()
    return _by_number(path, list(zip(numbers[0], names, strict=True))) if numbers else _List(list(names))


def _by_number(path: Place, pairs: Sequence[tuple[Any, Any]]) -> _List:
    readings = ({whole_number(a): b for a, b in pairs}, {whole_number(b): a for a, b in pairs})
    for first, names in itertools.product((0, 1), readings):
        if set(names) == set(numbers := range(first, first + len(pairs))):
            return _List([names[number] for number in numbers], first)
    raise InputError(f"{path} should number its classes from 0 or from 1, each once and with no gap.")
