"""Stored features: a file per encoder, kind of input and shard, and the vectors of texts."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cbm.interface import Input
from workloads.cards import Card
from workloads.hashing import named
from workloads.home import Home
from workloads.manifests import Manifest
from workloads.shards import shard_holds


def feature_file(card: Card, kind: Input, shard: str) -> str:
    return f"features/{card.id}/{kind}/{shard}.safetensors"


def write_features(
    home: Home, card: Card, kind: Input, shard: str, keys: Sequence[str], features: Tensor, **facts: str
) -> None:
    home.write_tensors(feature_file(card, kind, shard), {"features": features}, keys=keys, **facts)


class StoredRows:
    """Some rows of a dataset's features, read from memory-mapped files as they are asked for.

    A row's place follows from the manifest, so the order in which shards were encoded plays no part.
    """

    def __init__(self, home: Home, card: Card, kind: Input, manifest: Manifest, rows: np.ndarray) -> None:
        self.shape = (len(rows), *card.shapes[kind])
        shards = manifest.shard_of(rows)
        self._shard_N, self._offset_N = (
            torch.from_numpy(shards),
            torch.from_numpy(rows - manifest.starts[shards]),
        )
        self._files = {int(i): _open(home, card, kind, manifest.shards[i]) for i in np.unique(shards)}

    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        shard_B, offset_B = self._shard_N[index_B], self._offset_N[index_B]
        batch = torch.empty((len(index_B), *self.shape[1:]), dtype=torch.float16)
        order = shard_B.argsort(stable=True)
        shards, counts = shard_B[order].unique_consecutive(return_counts=True)
        for shard, places in zip(shards.tolist(), order.split(counts.tolist()), strict=True):
            batch.index_copy_(0, places, self._files[shard].index_select(0, offset_B[places]))
        return batch


def _open(home: Home, card: Card, kind: Input, shard: str) -> Tensor:
    name = feature_file(card, kind, shard)
    tensors, facts = home.read_tensors(name)
    if not shard_holds(shard, facts["keys"]) or tensors["features"].shape != (
        len(facts["keys"]),
        *card.shapes[kind],
    ):
        raise home.damaged(name, "its rows are not those of its shard")
    return tensors["features"]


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
