"""Reading a concept bank, and joining it to a dataset's classes by name."""

import difflib
import json
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from cbm.banks import Bank
from cbm.errors import InputError, listed
from workloads.places import Place
from workloads.text_files import read_lines, read_text

log = logging.getLogger(__name__)

_FORMS = 'Give {"class": ["concept", ...]}, or {"concepts": [...], "concepts_to_class": [...]} with a class list.'


def read_bank(
    path: Place,
    classes: Sequence[str],
    class_list: Place | None = None,
    aliases: Mapping[str, str] | None = None,
    remedy: str | None = None,
) -> Bank:
    """The entries of `classes`, class by class, so that the order of classes in the file changes nothing.

    `aliases` gives the class for a name of the bank's, and `remedy` is for a class that the bank lacks.
    """
    by_name = read_bank_file(path, class_list)
    for alias, name in (aliases or {}).items():
        if alias in by_name and name in classes and name not in by_name:
            by_name[name] = by_name.pop(alias)
    texts: list[str] = []
    owners: list[int] = []
    for owner, name in enumerate(_match(path, classes, list(by_name), remedy)):
        concepts = by_name[name]
        if not isinstance(concepts, list) or not concepts:
            raise InputError(f"{path}: class {name!r} has {concepts!r}. Give it a list of one or more concepts.")
        for concept in concepts:
            if not isinstance(concept, str) or not concept.strip():
                raise InputError(f"{path}: class {name!r} lists {concept!r}, which is no concept. Give text.")
            texts.append(" ".join(unicodedata.normalize("NFC", concept).split()))
            if any(unicodedata.category(character) in ("Cc", "Cs") for character in texts[-1]):
                raise InputError(f"{path}: class {name!r} lists {concept!a}, with a control character. Remove it.")
            owners.append(owner)
    return Bank(tuple(texts), tuple(owners))


def read_bank_file(path: Place, class_list: Place | None) -> dict[str, Any]:
    """What the file lists under each of its own class names."""
    content = _parse(path)
    return _indexed(path, content, class_list) if "concepts_to_class" in content else content


def read_class_list(path: Place) -> list[str]:
    names = [line.strip() for line in read_text(path, "class list").split("\n") if line.strip()]
    if not names:
        raise InputError(f"the class list {path} is empty. Name the bank's classes in it, one a line.")
    if repeats := _repeats(names):
        raise InputError(f"{path} has {listed(repeats)} twice. Give each class a name of its own.")
    return names


def _parse(path: Place) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeats := _repeats([key for key, _ in pairs]):
            raise InputError(f"{path} has {listed(repeats)} twice. Join the lists.")
        return dict(pairs)

    try:
        content = json.loads(read_text(path, "concept bank"), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON: {error.msg} at line {error.lineno}. {_FORMS}") from error
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path} does not say which classes own its concepts. {_FORMS}")
    return content


def _indexed(path: Place, content: dict[str, Any], class_list: Place | None) -> dict[str, list[Any]]:
    """PS-CBM's form, whose indices point into a list of class names."""
    concepts, indices = content.get("concepts"), content["concepts_to_class"]
    if not (isinstance(concepts, list) and isinstance(indices, list) and len(concepts) == len(indices)):
        raise InputError(f'{path}: "concepts" and "concepts_to_class" must be lists of one length.')
    if class_list is None:
        raise InputError(
            f"{path} gives its classes as numbers. Set the dataset's `classes` to the file that names them, "
            "one a line, in the bank's order."
        )
    names = read_class_list(class_list)
    by_name: dict[str, list[Any]] = {name: [] for name in names}
    for concept, index in zip(concepts, indices, strict=True):
        if type(index) is not int:
            raise InputError(f"{path} gives {concept!r} to class {index!r}. Give a whole number, such as 0.")
        if not 0 <= index < len(names):
            raise InputError(
                f"{path} gives {concept!r} to class {index!r}, but {class_list} numbers its classes from 0 to "
                f"{len(names) - 1}. Use the list that the bank was made with."
            )
        by_name[names[index]].append(concept)
    # A heading or a stray line would shift every later class onto its neighbour's concepts.
    if unused := [name for name, owned in by_name.items() if not owned]:
        raise InputError(
            f"{class_list} names {len(names)} classes, but {path} has no concept for {listed(unused)}. "
            "The list must hold the bank's classes and nothing else."
        )
    return by_name


def match_names(classes: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """The name of each class that has one: the same text, or else the only one that is spelt alike."""
    in_bank, in_dataset = set(names), set(classes)
    alike = defaultdict(list)
    for name in names:
        if name not in in_dataset:
            alike[_spelling(name)].append(name)
    rivals = Counter(_spelling(name) for name in classes if name not in in_bank)
    matched = {}
    for name in classes:
        if name in in_bank:
            matched[name] = name
        elif len(alike[_spelling(name)]) == rivals[_spelling(name)] == 1:
            matched[name] = alike[_spelling(name)][0]
    return matched


def _match(path: Place, classes: Sequence[str], names: Sequence[str], remedy: str | None) -> list[str]:
    matched = match_names(classes, names)
    spare = sorted(set(names) - set(matched.values()))
    if missing := [name for name in classes if name not in matched]:
        near = difflib.get_close_matches(missing[0], spare, n=1)
        raise InputError(
            f"{path} has no concepts for {listed(missing)}."
            + (f" Its names that match no class are {listed(spare)}." if spare else "")
            + (f" Is {near[0]!r} meant for {missing[0]!r}?" if near else "")
            + f" {remedy or 'Name every class in the bank as its folder is named.'}"
        )
    if spare:
        log.warning("%s also lists %s, which the dataset lacks. Those entries are not used.", path, listed(spare))
    return list(matched.values())


def _spelling(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def _repeats(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def read_words(path: Place) -> tuple[str, ...]:
    return tuple(dict.fromkeys(read_lines(path, "word list")))
