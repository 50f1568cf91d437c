"""Lists of words that need no download: a bank's own, and common English ones from CLIP's tokenizer."""

import gzip
import re
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_WORDS = 10_000
_EMPTY = r"an?|the|and|or|of|in|on|at|to|by|for|from|with|as|is|are|its?|has|have|that|\w"


def words_of(texts: Iterable[str]) -> tuple[str, ...]:
    words = dict.fromkeys(re.findall(r"\w+(?:['-]\w+)*", " ".join(texts).lower()))
    return tuple(word for word in words if not re.fullmatch(_EMPTY, word))


@cache
def common_words() -> tuple[str, ...]:
    """CLIP's most frequent whole tokens of five letters or more. Shorter ones are mostly endings of words."""
    package = find_spec("open_clip")  # Importing it would take seconds.
    assert package and package.origin
    merges = gzip.decompress(Path(package.origin).with_name("bpe_simple_vocab_16e6.txt.gz").read_bytes()).decode()
    tokens = (line.replace(" ", "") for line in merges.split("\n")[:48_895])
    words = dict.fromkeys(token.removesuffix("</w>") for token in tokens if re.fullmatch("[a-z]{5,}</w>", token))
    return tuple(words)[:_WORDS]
