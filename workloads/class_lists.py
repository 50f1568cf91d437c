"""Reading the list that names a bank's or a source's numbered classes."""

import re
from collections.abc import Sequence
from typing import Any

from cbm.errors import InputError
from search_spaces import limits
from workloads.class_names import numbered
from workloads.documents import column, is_nested, is_table, parse_nested, parse_table, whole_number
from workloads.places import Place
from workloads.text_files import lines_of, read_text

CLASS_COLUMNS = ("class", "class name", "classname", "classes", "category", "name", "species", "dx")
NUMBER_COLUMNS = ("label", "index", "id", "class id", "class index", "number")


def read_class_list(path: Place) -> list[str]:
    """In the order of their numbers, which count from 0."""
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
    limits.within(len(names), limits.CLASSES, "classes", path)
    return numbered([name.strip() for name in names])


def class_at(names: Sequence[str], index: int, class_list: Place | None, user: str) -> str:
    if not 0 <= index < len(names):
        raise InputError(
            f"{user} has class {index}, but {class_list} numbers its classes from 0 to {len(names) - 1}. "
            "Use the list that it was made with."
        )
    return names[index]


def _of_lines(lines: list[str]) -> list[str]:
    """`1 001.Black_footed_Albatross` has a running number, if every line has the next one."""
    found = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})[,;:)]?\s+(.+)", line))]
    running = [int(match[1]) for match in found] in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    return [match[2] for match in found] if running else lines


def _of_table(path: Place, text: str) -> list[str]:
    table = parse_table(path, text)
    header, table = table.below(lambda header: column(header, *CLASS_COLUMNS) is not None) or (["class"], table)
    name, number = column(header, *CLASS_COLUMNS) or 0, column(header, *NUMBER_COLUMNS)
    if number is not None:
        return _by_number(path, [(cells[number], cells[name]) for _, cells in table.rows])
    if any(len(cells) > len(header) for _, cells in table.rows):
        raise InputError(f"{path} has several columns and no header. Name them `class` and `label`.")
    return [cells[name] for _, cells in table.rows]


def _by_number(path: Place, pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
    for names in ({whole_number(a): b for a, b in pairs}, {whole_number(b): a for a, b in pairs}):
        if set(names) == set(range(len(pairs))):
            return [names[number] for number in range(len(pairs))]
    raise InputError(f"{path} should number its classes from 0 to {len(pairs) - 1}, each once.")
