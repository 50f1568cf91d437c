"""Reading a concept bank in whichever form it has, under its own names for the classes."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from cbm.errors import InputError, listed
from search_spaces import limits
from workloads.parsing.class_lists import CLASS_COLUMNS, class_at, read_class_list
from workloads.parsing.class_names import folded, match_names
from workloads.parsing.documents import Table, column, is_nested, is_table, parse_nested, parse_table, whole_number
from workloads.parsing.text_files import lines_of, read_text, without_running_numbers
from workloads.storage import VERSIONS, Place

log = logging.getLogger(__name__)

Listed = dict[str, list[str]] | list[str]
"""A bank's concepts, either by class name or as one flat list."""
_CONCEPT_COLUMN = re.compile(r"(concept|attribute)s?( ?\d+| text)?")
_BULLET = re.compile(r"^[-*•]\s+")


class Numbered(InputError):
    """A bank whose classes are numbers, with no list to name them."""


def read_bank_file(path: Place, class_list: Place | None = None, classes: Sequence[str] = ()) -> Listed:
    """Read a bank's concepts. `classes` tells class names from numbers and concepts, where the file does not."""
    text = read_text(path, "concept bank")
    if is_nested(path, text):
        found = _of_nested(path, parse_nested(path, text), class_list)
    elif is_table(path):
        found = _of_table(parse_table(path, text), classes)
    else:
        found = _of_text(path, text, classes)
    if not found:
        raise InputError(f"{path} holds no concept.")
    if isinstance(found, list):
        return _flat(path, _concepts(path, "it", found), classes)
    limits.within(len(found), limits.CLASSES, "classes", path)
    found = {name: _concepts(path, f"class {name!r}", own) for name, own in found.items()}
    limits.within(sum(map(len, found.values())), limits.CONCEPTS, "concepts", path)
    if all(whole_number(name) is not None for name in found) and (class_list or not found.keys() & set(classes)):
        return _named(path, [(name, concept) for name, own in found.items() for concept in own], class_list)
    return found


def how_made(path: Place) -> dict[str, Any]:
    """A generated bank's record of how it was made, which is empty for any other bank."""
    text = read_text(path, "concept bank")
    content = parse_nested(path, text) if '"made"' in text and is_nested(path, text) else None
    return content["made"] if isinstance(content, dict) and isinstance(content.get("made"), dict) else {}


def read_words(path: Place) -> tuple[str, ...]:
    found = read_bank_file(path)
    return tuple(dict.fromkeys(found if isinstance(found, list) else (w for own in found.values() for w in own)))


def _flat(path: Place, texts: list[str], classes: Sequence[str]) -> list[str]:
    texts = without_running_numbers(texts[1:] if texts and _CONCEPT_COLUMN.fullmatch(texts[0].lower()) else texts)
    starts = {re.split(r"\s[-–=]\s", text)[0].strip("#[]* ") for text in texts}
    if not texts or (classes and len(match_names(classes, list(starts))) == len(classes)):
        raise InputError(f"{path}: put each class on a line that ends in a colon, and its concepts on lines below.")
    return texts


def _of_nested(path: Place, content: Any, class_list: Place | None) -> Any:
    if isinstance(content, list) and content and all(isinstance(entry, dict) for entry in content):
        by_name: dict[str, list[Any]] = defaultdict(list)
        for entry in content:
            name, own = entry.get("class", entry.get("name")), entry.get("concepts", [entry.get("concept")])
            if not isinstance(name, str) or not isinstance(own, list):
                raise InputError(f"{path}: each entry should have a `class`, and a `concept` or a list of `concepts`.")
            by_name[name] += own
        return by_name
    if not isinstance(content, dict | list):
        raise InputError(f'{path} is no bank. Give {{"class": ["concept", ...]}}, or a list of concepts.')
    if isinstance(content, list):
        return content
    if isinstance(content.get("concepts"), dict):
        if whole_number(given := content.get("format", known := VERSIONS["generated bank"])) != known:
            raise InputError(f"{path} has format {given!r}, and this cbmlab reads {known}. Upgrade cbmlab.")
        return content["concepts"]
    if "concepts_to_class" not in content:
        return content["concepts"] if content.keys() == {"concepts"} else content
    concepts, indices = content.get("concepts"), content["concepts_to_class"]
    if not (isinstance(concepts, list) and isinstance(indices, list) and len(concepts) == len(indices)):
        raise InputError(f'{path}: "concepts" and "concepts_to_class" must be lists of one length.')
    return _named(path, list(zip(indices, concepts, strict=True)), class_list)


def _named(path: Place, entries: Sequence[tuple[Any, Any]], class_list: Place | None) -> dict[str, list[Any]]:
    """Group (class number, concept) pairs by class name, looking each number up in the class list."""
    if class_list is None:
        raise Numbered(
            f"{path} gives its classes as numbers. Set the dataset's `classes` to the file that names them, "
            "one a line, in the bank's order."
        )
    names = read_class_list(class_list)
    by_name: dict[str, list[Any]] = {name: [] for name in names}
    for given, concept in entries:
        if (index := whole_number(given)) is None:
            raise InputError(f"{path} gives {concept!r} to class {given!r}. Give a whole number, such as 0.")
        by_name[class_at(names, index, class_list, str(path))].append(concept)
    # A heading or a stray line would shift every later class onto its neighbour's concepts.
    if unused := [name for name, owned in by_name.items() if not owned]:
        raise InputError(
            f"{class_list} names {len(names)} classes, but {path} has no concept for {listed(unused)}. "
            "The list must hold the bank's classes and nothing else."
        )
    return by_name


def _of_table(table: Table, classes: Sequence[str]) -> Listed:
    headed = table.below(lambda header: any(map(_CONCEPT_COLUMN.fullmatch, header)))
    if headed is None:
        if table.below(lambda header: column(header, *CLASS_COLUMNS, "label", "description") is not None):
            raise InputError(f"{table.path} has a header, but no `concept` column. Rename the one that holds them.")
        return _of_bare_table(table, classes)
    header, table = headed
    owner = column(header, *CLASS_COLUMNS, "label", "class id", "class index")
    places = [place for place, name in enumerate(header) if _CONCEPT_COLUMN.fullmatch(name)]
    if owner is None:
        if len(header) > len(places):
            raise InputError(f"{table.path} has no `class` column among {listed(header)}. Rename one, or remove them.")
        return [cell for _, cells in table.rows for cell in cells if cell]
    return _by_first(
        table.path, [(line, [cells[owner], *(cells[p] for p in places)]) for line, cells in table.rows], classes
    )


def _of_bare_table(table: Table, classes: Sequence[str]) -> Listed:
    """Read a table that has no `concept` column. Its classes either start the rows or head the columns."""
    if all(len(cells) == 1 for _, cells in table.rows):
        return [cells[0] for _, cells in table.rows]
    rows = table.rows[next(place for place, (_, cells) in enumerate(table.rows) if len(cells) > 1) :]
    down, across = (len(match_names(classes, [*{*names}])) for names in ([cells[0] for _, cells in rows], rows[0][1]))
    if down > across:
        return _by_first(table.path, rows, classes)
    if down == across:
        raise InputError(f"{table.path} does not say which cells are classes. Give it the header `class,concept`.")
    header = rows[0][1]
    if len(set(header)) < len(header) or not all(header) or any(len(cells) > len(header) for _, cells in rows):
        raise InputError(f"{table.path}: each column needs a class of its own at the top.")
    return {name: [c for _, cells in rows[1:] for c in cells[p : p + 1] if c] for p, name in enumerate(header)}


def _by_first(path: Place, rows: Sequence[tuple[int, list[str]]], classes: Sequence[str]) -> dict[str, list[str]]:
    """Group rows by the class in their first cell. Case and spacing count only if the dataset has both spellings."""
    counts = Counter(map(folded, classes))
    by_name, spellings = dict[str, list[str]](), {folded(c): c for c in classes if counts[folded(c)] == 1}
    for line, (name, *cells) in rows:
        if not name:
            raise InputError(f"{path}, line {line}: the class is empty. Name it on every row.")
        name = name if name in classes else spellings.setdefault(folded(name), name)
        by_name.setdefault(name, []).extend(part for cell in cells for part in lines_of(cell))
    lone = [own[0] for own in by_name.values() if len(own) == 1]
    if len(lone) == len(by_name) and 2 * sum(bool(re.search("[;,|]", text)) for text in lone) > len(lone):
        raise InputError(f"{path}: {lone[0]!r} looks like several concepts in one cell. Give each a row or a cell.")
    return by_name


def _of_text(path: Place, text: str, classes: Sequence[str]) -> Any:
    """Read plain text as one concept a line, with any punctuation, unless the lines are grouped by class."""
    lines = lines_of(text)

    def start_with_classes(mark: str) -> bool:
        starts = [*{line.partition(mark)[0].strip("# ") for line in lines if mark in line}]
        return 2 * len(match_names(classes, starts)) > len(classes) > 0

    if 2 * sum("\t" in line for line in lines) > len(lines) or start_with_classes(",") or start_with_classes(";"):
        return _of_table(parse_table(path, text), classes)
    if not (start_with_classes(":") or (lines and lines[0].endswith(":"))):
        return [_BULLET.sub("", line) for line in lines]
    by_name: dict[str, list[str]] = {}
    for line in lines:
        if line.endswith(":") and not _BULLET.match(line):
            own = by_name.setdefault(line[:-1].strip("# "), [])
        elif not by_name:
            raise InputError(f"{path}: put each class on a line that ends in a colon, and its concepts on lines below.")
        else:
            own.append(_BULLET.sub("", line))
    return by_name


def _concepts(path: Place, owner: str, given: Any) -> list[str]:
    if not isinstance(given, list) and given != "":
        raise InputError(f"{path}: {owner} has {str(given)[:80]!r}. Give it a list of concepts.")
    limits.within(len(given), limits.CONCEPTS, "concepts", path)
    texts = []
    for concept in given:
        if not isinstance(concept, str):
            raise InputError(f"{path}: {owner} lists {str(concept)[:80]}, which is no concept. Give text, in quotes.")
        limits.within(len(concept), limits.CONCEPT_CHARACTERS, "characters in one concept", path)
        texts.append(" ".join(unicodedata.normalize("NFC", concept).replace("\u200b", "").split()))
        if re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", texts[-1]):
            raise InputError(f"{path}: {owner} lists {concept!a}, with a control character. Remove it.")
    if not all(texts):
        log.warning("%s: %s lists an empty concept, which is left out.", path, owner)
    return [text for text in texts if text]
