"""Reading the list that names a bank's or a source's numbered classes."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cbm.errors import InputError
from search_spaces import limits
from workloads.parsing.class_names import numbered
from workloads.parsing.documents import (
    CLASS_COLUMNS,
    column,
    is_nested,
    is_table,
    parse_nested,
    parse_table,
    whole_number,
)
from workloads.parsing.text_files import lines_of, read_text, without_running_numbers
from workloads.storage import Place

_HEADING = re.compile(r"(class(es)?|labels?|names?|class[ _]?names?|categor(y|ies))|#.*|.*:", re.IGNORECASE)


def read_class_list(path: Place) -> list[str]:
    """The class names in a file, in the order of their numbers, which count from 0."""
    text = read_text(path, "class list")
    if is_nested(path, text):
        content = parse_nested(path, text)
        names = _by_number(path, list(content.items())) if isinstance(content, dict) else content
    else:
        names = _of_table(path, text) if is_table(path) else _of_lines(lines_of(text))
    if not names:
        raise InputError(f"the class list {path} is empty. Name the classes in it, one a line.")
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"the class list {path} should hold each class's name, as text.")
    if bad := [name for name in names if "\0" in name]:
        raise InputError(f"the class list {path} has {bad[0]!a}, with a control character. Save it as UTF-8 text.")
    limits.within(len(names), limits.CLASSES, "classes", path)
    return numbered([name.strip() for name in names])


def class_at(names: Sequence[str], index: int, class_list: Place | None, user: str) -> str:
    if not 0 <= index < len(names):
        raise InputError(
            f"{user} has class {index}, but {class_list} numbers its classes from 0 to {len(names) - 1}. "
            "Use the list that it was made with."
        )
    return names[index]


def label_names(labels: Mapping[int, str], class_list: Place | None, every_class: bool = True) -> list[str]:
    """The class names for a source's numeric labels. `labels` says where each number is used, for errors."""
    if class_list is None:
        raise InputError(
            f"{next(iter(labels.values()))} gives its class as a number. Set the dataset's `label_names` to the file "
            "that names them, one a line, in that order."
        )
    names = read_class_list(class_list)
    for index, user in labels.items():
        class_at(names, index, class_list, user)
    # A heading, or counting from 1, would shift every image onto its neighbour's name.
    if every_class and (unused := [names[index] for index in (0, len(names) - 1) if index not in labels]):
        raise InputError(
            f"{class_list} names {unused[0]!r}, which no image has. It must hold the classes alone, from 0."
        )
    return names


def _of_lines(lines: list[str]) -> list[str]:
    lines = lines[1:] if lines and _HEADING.fullmatch(lines[0]) else lines
    return without_running_numbers(lines)


def _of_table(path: Place, text: str) -> list[str]:
    table = parse_table(path, text)
    header, table = table.below(lambda header: column(header, *CLASS_COLUMNS) is not None) or ([], table)
    columns = list(itertools.zip_longest(*(cells for _, cells in table.rows), fillvalue=""))
    if len(columns) <= 1:
        return _of_lines([cells[0] for _, cells in table.rows])
    numbers = [own for own in columns if all(whole_number(cell) is not None for cell in own)]
    texts = {
        name: own
        for name, own in zip(header or map(str, range(len(columns))), columns, strict=False)
        if own not in numbers
    }
    if len(texts) > 1 and numbers:
        texts = {name: own for name, own in texts.items() if name in CLASS_COLUMNS}
    if len(texts) != 1 or len(set(numbers)) > 1:
        raise InputError(f"{path} should have one column of names, called `class`, and at most one of their numbers.")
    (names,) = texts.values()
    return _by_number(path, list(zip(numbers[0], names, strict=True))) if numbers else list(names)


def _by_number(path: Place, pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
    for names in ({whole_number(a): b for a, b in pairs}, {whole_number(b): a for a, b in pairs}):
        if set(names) == set(range(len(pairs))):
            return [names[number] for number in range(len(pairs))]
    raise InputError(f"{path} should number its classes from 0 to {len(pairs) - 1}, each once.")
