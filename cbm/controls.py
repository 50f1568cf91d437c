"""Meaningless control banks, which show how much accuracy a method reaches without meaningful concepts."""

import re
from collections.abc import Sequence

import numpy as np

from cbm.banks import Bank


def shuffled(bank: Bank, classes: int, seed: int) -> Bank:
    """A bank in which each class has another class's concepts. The texts, and how they are shared, are unchanged."""
    ring = np.random.RandomState(seed).permutation(classes).tolist()
    heir = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    entries = sorted(zip(bank.texts, bank.owners, strict=True), key=lambda entry: heir[entry[1]])
    return Bank(tuple(text for text, _ in entries), tuple(heir[owner] for _, owner in entries), bank.words)


def random_words(bank: Bank, classes: Sequence[str], vocabulary: Sequence[str], seed: int) -> Bank:
    """A bank with each text replaced by as many random words, none of them from the bank or a class's name."""
    meaningful = set(re.findall(r"[^\W_]+", " ".join([*bank.concepts, *classes]).casefold()))
    words = [word for word in vocabulary if word not in meaningful]
    chance = np.random.RandomState(seed)
    phrases: dict[str, None] = {}
    for text in bank.concepts:
        phrase = " ".join(words[index] for index in chance.randint(len(words), size=len(text.split())))
        while phrase in phrases:
            phrase += f" {words[chance.randint(len(words))]}"
        phrases[phrase] = None
    stand_in = dict(zip(bank.concepts, phrases, strict=True))
    return Bank(tuple(stand_in[text] for text in bank.texts), bank.owners)
