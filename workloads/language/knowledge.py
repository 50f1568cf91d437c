"""A class knowledge base: a folder with text or Markdown for each class, or one JSON file."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from cbm.errors import InputError, listed
from workloads.banks.joining import names_in_bank, nearest
from workloads.parsing.documents import parse_nested
from workloads.parsing.file_trees import walk
from workloads.parsing.text_files import read_text
from workloads.storage import Place

_SUFFIXES = (".txt", ".md", ".markdown")


def read_knowledge(path: Place, classes: Sequence[str]) -> dict[str, str]:
    found = _of_folder(path) if path.is_dir() else _of_file(path)
    matched = names_in_bank(path, classes, [name for name, text in found.items() if text.strip()])
    if missing := [name for name in classes if name not in matched]:
        near = nearest(missing, sorted(name for name in found.keys() - matched.values() if found[name].strip()))
        hints = "".join(f" Is {theirs!r} meant for {ours!r}?" for ours, theirs in near.items())
        raise InputError(f"{path} has no text for {listed(missing)}.{hints} Give every class some.")
    return {name: found[matched[name]] for name in classes}


def passages(text: str, most: int) -> list[str]:
    """Split a text into the fewest passages of up to `most` characters, between paragraphs or else between words."""
    paragraphs = (part.strip() for part in re.split(r"\n\s*\n", text) if part.strip())
    parts: list[str] = []
    chunks = (textwrap.wrap(whole, most) if len(whole) > most else [whole] for whole in paragraphs)
    for chunk in chain.from_iterable(chunks):
        if parts and len(parts[-1]) + 2 + len(chunk) <= most:
            parts[-1] += f"\n\n{chunk}"
        else:
            parts.append(chunk)
    return parts


def _of_folder(root: Place) -> dict[str, str]:
    """Read each class's text from `CLASS.md`, or from any number of files under `CLASS/`."""
    texts = defaultdict(list)
    for folder, names in walk(root):
        for name in (name for name in names if name.lower().endswith(_SUFFIXES)):
            texts[folder.partition("/")[0] or name.rpartition(".")[0]].append(read_text(root / folder / name, "text"))
    return {name: "\n\n".join(own) for name, own in texts.items()}


def _of_file(path: Place) -> dict[str, str]:
    content = parse_nested(path, read_text(path, "knowledge base"))
    parts = {k: [v] if isinstance(v, str) else v for k, v in content.items()} if isinstance(content, dict) else {}
    if not parts or not all(isinstance(own, list) and all(isinstance(p, str) for p in own) for own in parts.values()):
        raise InputError(f'{path} should be a folder, or hold {{"class": "text"}} or {{"class": ["text", ...]}}.')
    return {name: "\n\n".join(own) for name, own in parts.items()}
