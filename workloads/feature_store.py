"""Stored features: files by encoder, kind of input and shard, and the vectors of texts.

A file holds a whole shard, or else the rows at some offsets in it, for a cell that needs no more.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from torch import Tensor

from cbm.interface import Input
from workloads.cards import Card, shape_of
from workloads.hashing import digest, named
from workloads.home import Home
from workloads.shards import shard_holds


def feature_file(card: Card, kind: Input, shard: str, offsets: Sequence[int] | None = None) -> str:
    return f"features/{card.id}/{kind}/{shard}{'' if offsets is None else f'.{digest(offsets)}'}.safetensors"


def write_features(
    home: Home,
    card: Card,
    kind: Input,
    shard: str,
    keys: Sequence[str],
    features: Tensor,
    offsets: Sequence[int] | None = None,
    **facts: str,
) -> None:
    """`keys` are those of the whole shard, whatever the `offsets`."""
    name = feature_file(card, kind, shard, offsets)
    home.write_tensors(name, {"features": features}, keys=keys, offsets=offsets, **facts)


@dataclass(frozen=True)
class Piece:
    """A checked file."""

    name: str
    offsets: np.ndarray
    first_byte: int


class Inventory:
    """What the home holds of one encoder's input."""

    def __init__(self, home: Home, card: Card, kind: Input) -> None:
        self._home, self._card, self._kind = home, card, kind
        self._names = defaultdict[str, list[str]](list)
        for name in home.names(f"features/{card.id}/{kind}"):
            self._names[name.rpartition("/")[2].partition(".")[0]].append(name)

    def missing(self, shard: str, offsets: np.ndarray) -> np.ndarray:
        if feature_file(self._card, self._kind, shard) in self._names[shard]:
            return offsets[:0]
        for piece in self.pieces(shard):
            offsets = np.setdiff1d(offsets, piece.offsets)
        return offsets

    def pieces(self, shard: str) -> Iterator[Piece]:
        for name in self._names[shard]:
            tensors, facts = self._home.read_tensors(name)
            features, keys = tensors["features"], facts["keys"]
            offsets = np.array(facts.get("offsets") or range(len(keys)))
            if (
                not shard_holds(shard, keys)
                or name != feature_file(self._card, self._kind, shard, facts.get("offsets"))
                or features.shape != (len(offsets), *shape_of(self._card.shapes, self._kind))
            ):
                raise self._home.damaged(name, "its rows are not those of its shard")
            # A safetensors file ends with its tensors' bytes.
            yield Piece(name, offsets, self._home.path(name).stat().st_size - features.nbytes)


def write_texts(home: Home, card: Card, texts: Sequence[str], vectors: Tensor, **facts: str) -> None:
    name = f"features/{card.id}/text/{named(texts[0], texts)}.safetensors"
    home.write_tensors(name, {"vectors": vectors}, texts=texts, **facts)


def read_texts(home: Home, card: Card) -> dict[str, Tensor]:
    """Every text that the encoder has embedded, for any study."""
    return _read_texts(home, tuple(home.names(f"features/{card.id}/text")))


@lru_cache(maxsize=4)
def _read_texts(home: Home, names: tuple[str, ...]) -> dict[str, Tensor]:
    vectors: dict[str, Tensor] = {}
    for name in names:
        tensors, facts = home.read_tensors(name)
        vectors.update(zip(facts["texts"], tensors["vectors"].clone(), strict=True))
    return vectors
