"""What a method needs, resolved from its declaration into one value that planning, encoding and the trial all read.

A new kind of input is a field of `Needs` and one of `Split` or `Task` in `cbm`, and a line in `_reads` here.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cbm.banks import Bank
from cbm.errors import InputError, listed
from cbm.inputs import Input
from cbm.interface import Method, Needs
from search_spaces.dimensions import Space, examples
from workloads.banks.vocabulary import words_of
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest
from workloads.datasets.sampling import Draw, Sampling, first_shots
from workloads.detection.info import KIND


@dataclass(frozen=True)
class Read:
    """Features that a fit reads."""

    field: str
    """The field that holds them: of a `Split` if `images` is a split, and else of the `Task`."""
    model: Literal["encoder", "scorer", "detector", "proposer"]
    kind: Input
    images: str
    """Which images: `train`, `val`, `test`, `pool` (unlabelled) or `shots` (a class's first few training images)."""
    shots: int = 0

    def rows(self, data: Listing | Manifest, drawn: Draw, sampling: Sampling, seed: int) -> np.ndarray:
        """The rows that it reads of the dataset, or of the pool if `data` is that."""
        if self.images == "shots":
            return first_shots(data, sampling, seed, self.shots)
        return np.arange(len(data.labels)) if self.images == "pool" else getattr(drawn, self.images)


@dataclass(frozen=True)
class Inputs:
    """The features and texts that any setting of a search space needs."""

    reads: tuple[Read, ...]
    texts: tuple[str, ...]
    scorer_texts: tuple[str, ...]
    """The texts for the scorer to embed. `texts` are those for the encoder."""

    def uses(self, model: str, images: str | None = None) -> bool:
        return any(read.model == model and images in (None, read.images) for read in self.reads)


def _reads(needs: Needs, has_bank: bool, has_pool: bool) -> Iterator[Read]:
    if needs.input:
        yield from (Read("features", "encoder", needs.input, split) for split in ("train", "val", "test"))
    if needs.scorer_texts:
        yield from (Read("scorer_NE", "scorer", "embedding", split) for split in ("train", "val"))
    if has_bank:
        yield Read("scorer_NE", "scorer", "embedding", "test")  # For the CLIP score.
    if needs.pool and has_pool:
        yield Read("pool_NE", "encoder", "embedding", "pool")
    if needs.detections:
        yield from (Read("detections_NW", "detector", KIND, split) for split in ("train", "val"))
    if needs.region_images:
        yield Read("regions_NRE", "proposer", KIND, "shots", needs.region_images)


def resolve_inputs(
    method: Method, space: Space, classes: Sequence[str], given: Iterable[Bank | None], has_pool: bool
) -> Inputs:
    """The inputs that a method reads anywhere in a space. `given` holds the result of `bank_for` at each seed."""
    banks, configs = dict.fromkeys(given), map(method.config.model_validate, examples(space, method.needs_follow))
    needs = dict.fromkeys(method.needs(config, classes, bank) for config in configs for bank in banks)
    reads = (read for need in needs for read in _reads(need, any(banks), has_pool))
    scored = [text for bank in banks if bank for text in (*bank.concepts, *bank.words)]
    return Inputs(
        tuple(dict.fromkeys(reads)),
        tuple(dict.fromkeys(text for need in needs for text in need.texts)),
        tuple(dict.fromkeys([*scored, *(text for need in needs for text in need.scorer_texts)])),
    )


def requires_bank(method: Method, has_words: bool) -> bool:
    """Whether the method needs the dataset's bank. One that reads words takes them from it if no list is given."""
    return method.uses_bank or (method.uses_words and not has_words)


def bank_for(
    method: Method, bank: Bank | None, name: str | None, classes: Sequence[str], words: tuple[str, ...]
) -> Bank | None:
    """The bank that the method is given, made from the dataset's bank and words. `name` is for messages."""
    if bank and method.uses_owners:
        if not bank.owners:
            raise InputError(f"{name} is a flat list. Give a bank that says which classes own its concepts.")
        if bare := [classes[label] for label in sorted({*range(len(classes))} - {*bank.owners})]:
            raise InputError(f"{name} has no concept for {listed(bare)}. Give each class one or more concepts.")
    own, concepts = bank if method.uses_bank or method.accepts_bank else None, bank.concepts if bank else ()
    if not method.uses_words:
        return own
    words = words or tuple(dict.fromkeys((*words_of(concepts), *(concepts if method.uses_phrases else ()))))
    if not words:
        raise InputError(f"{name} has no words to choose from. Give the dataset a list as `words`.")
    return replace(own or Bank((), ()), words=words)
