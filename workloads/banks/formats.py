"""Reading a concept bank in whichever form it has, under its own names for the classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cbm.errors import InputError, Warn, listed, logged
from search_spaces.study_file import limits
from workloads.banks.tables import CONCEPT_COLUMN, PRESENCE_COLUMNS, TOTAL, Listed, is_present, of_table
from workloads.parsing.class_lists import class_at, read_class_list
from workloads.parsing.class_names import folded, match_names
from workloads.parsing.documents import (
    NUMBER,
    flag,
    is_nested,
    is_table,
    parse_nested,
    parse_table,
    read_table,
    suffix,
    whole_number,
)
from workloads.parsing.text_files import decoded, lines_of, read_bytes, without_running_numbers
from workloads.storage import VERSIONS, Place

_BINARY = ("parquet", "xlsx")
_DOCUMENT = re.compile(r"\s*(\{\\rtf|<!doctype html|<html|<\?xml)", re.IGNORECASE)
_BINARY_DOCUMENTS = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BULLET = re.compile(r"^[-*•]\s+")
_ITEM = re.compile(r"^([-*•]|\d{1,9}[.)])\s+")
_WEIGHTED = re.compile(r".*[\s,;:(]-?[01]\.\d+\)?")


class Numbered(InputError):
    """A bank whose classes are numbers, with no list to name them."""


def read_bank_file(
    path: Place, class_list: Place | None = None, classes: Sequence[str] = (), warn: Warn = logged
) -> Listed:
    """Read a bank's concepts. `classes` tells class names from numbers and concepts, where the file does not."""
    text = _text_of(path)
    if is_nested(path, text) and not _is_json_lines(path, text):
        found = _of_nested(path, parse_nested(path, text), class_list)
    elif is_table(path):
        table = parse_table(path, text) if suffix(path) in ("csv", "tsv") else read_table(path, "concept bank")
        found = _only_concepts(path, of_table(table, classes, warn), warn)
    else:
        found = _only_concepts(path, _of_text(path, text, classes, warn), warn)
    if not found:
        raise InputError(f"{path} holds no concept. List each class's concepts in it.")
    if isinstance(found, list):
        return _flat(path, _concepts(path, "it", found, warn), classes)
    limits.within(len(found), limits.CLASSES, "classes", path)
    found = {name: _concepts(path, f"class {name!r}", own, warn) for name, own in found.items()}
    limits.within(sum(map(len, found.values())), limits.CONCEPTS, "concepts", path)
    if all(whole_number(name) is not None for name in found) and (class_list or not found.keys() & set(classes)):
        return _named(path, [(name, concept) for name, own in found.items() for concept in own], class_list)
    return found


def how_made(path: Place) -> dict[str, Any]:
    """A generated bank's record of how it was made, which is empty for any other bank."""
    text = _text_of(path)
    nested = '"made"' in text and is_nested(path, text) and not _is_json_lines(path, text)
    content = parse_nested(path, text) if nested else None
    return content["made"] if isinstance(content, dict) and isinstance(content.get("made"), dict) else {}


def read_words(path: Place, warn: Warn = logged) -> tuple[str, ...]:
    found = read_bank_file(path, warn=warn)
    return tuple(dict.fromkeys(found if isinstance(found, list) else (w for own in found.values() for w in own)))


def _text_of(path: Place) -> str:
    """A bank's text, which is empty for a Parquet file or a workbook."""
    data = b"" if suffix(path) in _BINARY else read_bytes(path, "concept bank")
    if data.startswith(_BINARY_DOCUMENTS) or _DOCUMENT.match(text := decoded(data, f"the concept bank {path}")):
        raise InputError(f"{path} is a formatted document, such as RTF, Word or HTML. Save it as plain text.")
    return text


def _is_json_lines(path: Place, text: str) -> bool:
    """Whether a .jsonl file has several values, and is not one JSON document under that name."""
    return suffix(path) in ("jsonl", "ndjson") and bool(re.search(r"[}\]]\s*\n\s*[{\[]", text))


def _only_concepts(path: Place, found: Listed, warn: Warn) -> Listed:
    """Leave out each list's closing total, and refuse a table or text that has weights or flags among its concepts."""
    lists = {"": found} if isinstance(found, list) else found
    for own in lists.values():
        if own and (total := TOTAL.fullmatch(own[-1])) and total[2]:
            warn(f"{path}: {own.pop()!r} is a total, and is left out.")
    odd = [
        [t for t in own if t != name and (NUMBER.fullmatch(t) or _WEIGHTED.fullmatch(t) or flag(t) is not None)]
        for name, own in lists.items()
        if own
    ]
    # One such concept may be meant, as `747`. A column of them gives one to every class.
    if any(odd) and (3 * sum(map(len, odd)) > sum(map(len, lists.values())) or (len(odd) > 1 and all(odd))):
        raise InputError(
            f"{path} has numbers or flags among its concepts, such as {listed([t for own in odd for t in own], 3)}. "
            "Remove them, or give the header `class,concept,present`. If they are concepts, give the bank as JSON."
        )
    return found


def _flat(path: Place, texts: list[str], classes: Sequence[str]) -> list[str]:
    """A flat list without its heading and numbers. It is refused if it names every class, and so is not flat."""
    texts = without_running_numbers(texts[1:] if texts and CONCEPT_COLUMN.fullmatch(texts[0].lower()) else texts)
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
            marks = (str(value) for key, value in entry.items() if folded(key) in PRESENCE_COLUMNS)
            by_name[name] += own if all(is_present(mark, f"{path}, class {name!r}") for mark in marks) else []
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


def _of_text(path: Place, text: str, classes: Sequence[str], warn: Warn) -> Listed:
    """Read plain text as one concept a line, with any punctuation, unless the lines are grouped by class."""
    lines = lines_of(re.sub(r"\*\*(.+?)\*\*", r"\1", re.sub(r"(?m)^```\w*$", "", text)))

    def start_with_classes(mark: str) -> bool:
        starts = [*{line.partition(mark)[0].strip("# ") for line in lines if mark in line}]
        return 2 * len(match_names(classes, starts)) > len(classes) > 0

    if 2 * sum("\t" in line for line in lines) > len(lines) or start_with_classes(",") or start_with_classes(";"):
        return of_table(parse_table(path, text), classes, warn)
    if not (start_with_classes(":") or (lines and lines[0].endswith(":"))):
        return _items(path, lines[1:] if lines and CONCEPT_COLUMN.fullmatch(lines[0].lower()) else lines)
    by_name: dict[str, list[str]] = {}
    for line in lines:
        if line.endswith(":") and not _BULLET.match(line):
            own = by_name.setdefault(line[:-1].strip("# "), [])
        elif not by_name:
            raise InputError(f"{path}: put each class on a line that ends in a colon, and its concepts on lines below.")
        else:
            own.append(line)
    return {name: _items(path, own) for name, own in by_name.items()}


def _items(path: Place, lines: list[str]) -> list[str]:
    """A list's lines without their bullets or numbers. Where most have one, a line without may be a remark."""
    plain = [line for line in lines if not _ITEM.match(line) and not TOTAL.fullmatch(line)]
    if 2 * len(plain) > len(lines):
        return [_BULLET.sub("", line) for line in lines]
    if plain:
        raise InputError(f"{path}: {plain[0][:80]!r} lacks its list's bullet or number. Remove it, or give it one.")
    return [_ITEM.sub("", line) for line in lines]


def _concepts(path: Place, owner: str, given: Any, warn: Warn) -> list[str]:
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
        warn(f"{path}: {owner} lists an empty concept, which is left out.")
    return [text for text in texts if text]
