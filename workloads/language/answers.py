"""Reading concepts and verdicts out of what a language model says."""

import json
import re
import unicodedata
from contextlib import suppress

from workloads.language.client import Answer

_MARKER = re.compile(r"[-*+–—]\s+|[•·]\s*|\(?\d{1,3}[.)](?!\d)\s*|\d{1,3}\s*[:–-]\s+(?!\d)")
_CHATTER = re.compile(
    r"(sure|certainly|of course|okay|ok|absolutely|note)\s*[,!.:]|(sorry|unfortunately|as an ai|here (is|are)|here['’]s"
    r"|let me|hope|feel free|please|these (are|features|concepts)|based on)\b|i(['’]\w+)? ",
    re.IGNORECASE,
)
_DECLINING = re.compile(
    r"^(none|n/a|nothing|unknown)\W*$|\b(i|text|passage) (can ?not|can['’]t|am unable|do(es)? not|do(es)?n['’]t)\b"
    r"|\blanguage model\b|\?$",
    re.IGNORECASE,
)


def concepts_in(answer: Answer, most_characters: int) -> list[str]:
    """The concepts that an answer lists. If some lines are in a code fence or a list, the others are ignored."""
    text = _said(answer)
    fenced = re.findall(r"```[^\n]*\n(.*?)(?:```|\Z)", text, re.DOTALL)
    inner = "\n".join(fenced) if fenced else text
    found = _json_items(inner) or _items(inner, answer.ending == "cut off" and text.count("```") % 2 == bool(fenced))
    cleaned = (" ".join(re.sub(r"[*`]|__", "", item).split()).strip("\"'“”‘’.,;! ") for item in found)
    return [
        unicodedata.normalize("NFC", item)
        for item in cleaned
        if len(item) <= most_characters and re.search(r"[^\W\d_]", item) and item.isprintable()
    ]


def verdict(answer: Answer) -> bool | None:
    """True for a plain yes, False for a plain no, and None for anything else, such as "No idea"."""
    text = re.sub(r"[*_`\"'“”‘’ʼ]|^\W*answer\W*", "", _said(answer).lower()).strip()
    found = re.match(r"(yes|no)[ \t]*($|[.,!:;\n]|\s[-–—]\s)(?!\W*(or\W+|and\W+)?(yes|no)\W*$)", text)
    return (
        None
        if not found or re.search(r"\b(i can ?not|i cant|(i am|im) (unable|not able))\b", text)
        else found[1] == "yes"
    )


def _said(answer: Answer) -> str:
    return "" if answer.ending == "refused" else answer.text.rpartition("</think>")[2].partition("<think>")[0]


def _json_items(text: str) -> list[str]:
    # Partial JSON parsers, such as pydantic's, lose items at the stray or missing commas that small models write.
    text = " ".join(re.findall(r'\[\s*(?=["{])(?:[^"\]]|"(?:[^"\\]|\\.)*")*', text))
    with suppress(ValueError, RecursionError):
        # Whole strings that are no keys, which a list that was cut off has too.
        return [json.loads(item) for item, key in re.findall(r'("(?:[^"\\]|\\.)*")(\s*:)?', text) if not key]
    return []


def _items(text: str, cut_off: bool) -> list[str]:
    raw = [line.rstrip() for line in text.split("\n") if line.strip()]
    depths = [len(line) - len(line.lstrip()) for line in raw]
    # An item with items under it is a heading.
    heads = {n for n in range(len(raw) - 1) if depths[n + 1] > depths[n] and _MARKER.match(raw[n + 1].lstrip())}
    lines = [line.lstrip() for n, line in enumerate(raw) if n not in heads]
    marked = [line[marker.end() :] for line in lines if (marker := _MARKER.match(line))]
    items = marked or [line for line in lines if not _CHATTER.match(line) and not line.startswith("#")]
    items = [item for item in items if not _DECLINING.search(item)]
    if cut_off and items and not text.endswith("\n") and lines[-1].endswith(items[-1]):
        last = items.pop()
        items += re.split("[,;]", last)[:-1] if not items and not marked else []
    items = [item for item in items if not item.rstrip("*").endswith(":")]
    return re.split("[,;]", items[0].rpartition(":")[2]) if len(items) == 1 and not marked else items
