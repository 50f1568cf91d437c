"""Common English words, taken from the vocabulary of CLIP's tokenizer so that nothing is downloaded."""

import gzip
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_WORDS = 10_000


@cache
def common_words() -> tuple[str, ...]:
    """The most frequent whole tokens of five letters or more. Shorter ones are mostly endings of words."""
    package = find_spec("open_clip")  # Importing it would take seconds.
    assert package and package.origin
    merges = gzip.decompress(Path(package.origin).with_name("bpe_simple_vocab_16e6.txt.gz").read_bytes()).decode()
    tokens = (line.replace(" ", "") for line in merges.split("\n")[:48_895])
    words = dict.fromkeys(token.removesuffix("</w>") for token in tokens if re.fullmatch("[a-z]{5,}</w>", token))
    return tuple(words)[:_WORDS]
