"""Stored features: files by encoder, kind of input and shard, and the vectors of texts.

A file holds a whole shard, or only the rows at some offsets in it if a cell needs just those.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from cbm.errors import Damaged
from cbm.inputs import Input
from workloads.datasets.shards import shard_holds
from workloads.encoders.info import EncoderInfo, shape_of
from workloads.storage import Home, Place, digest, named
from workloads.storage.checksums import read_header
from workloads.storage.interface import State


def feature_file(info: EncoderInfo, kind: Input, shard: str, offsets: Sequence[int] | None = None) -> str:
    return f"features/{info.id}/{kind}/{_file_name(shard, offsets)}"


def _file_name(shard: str, offsets: Sequence[int] | None) -> str:
    return f"{shard}{'' if offsets is None else f'.{digest(offsets)}'}.safetensors"


def write_features(
    home: Home,
    info: EncoderInfo,
    kind: Input,
    shard: str,
    keys: Sequence[str],
    features: Tensor,
    offsets: Sequence[int] | None = None,
    **facts: str,
) -> None:
    """Store the features of a shard, or of its rows at `offsets`. `keys` are always those of the whole shard."""
    name = feature_file(info, kind, shard, offsets)
    home.write_tensors(name, {"features": features}, "features", keys=keys, offsets=offsets, **facts)


@dataclass(frozen=True)
class FeatureFile:
    """A stored file of features whose header has been checked, and where its rows lie."""

    file: Place
    state: State
    offsets: np.ndarray
    first_byte: int
    checksums: np.ndarray
    """The CRC-32 of each row."""
    precision: str
    """The kind of number that the encoder computed in. It is empty for detections."""


class Inventory:
    """The feature files that the home holds for one encoder and kind of input."""

    def __init__(self, home: Home, info: EncoderInfo, kind: Input) -> None:
        self._home, self._info, self._kind = home, info, kind
        self._states = defaultdict[str, dict[str, State]](dict)
        for name, state in home.files(f"features/{info.id}/{kind}").items():
            self._states[name.rpartition("/")[2].partition(".")[0]][name] = state

    def missing(self, shard: str, offsets: np.ndarray) -> np.ndarray:
        if feature_file(self._info, self._kind, shard) in self._states[shard]:
            return offsets[:0]
        for file in self.files(shard):
            offsets = np.setdiff1d(offsets, file.offsets)
        return offsets

    def files(self, shard: str) -> list[FeatureFile]:
        shape = shape_of(self._info.shapes, self._kind)
        return [_checked(self._home.path(name), state, shard, shape) for name, state in self._states[shard].items()]


@lru_cache(maxsize=2**14)
def _checked(file: Place, state: State, shard: str, shape: tuple[int, ...]) -> FeatureFile:
    facts, layouts, first_byte = read_header(file, state.size, "features")
    keys, layout = facts["keys"], layouts.get("features", {})
    offsets = np.array(facts["offsets"] or range(len(keys)))
    if (
        not shard_holds(shard, keys)
        or file.name != _file_name(shard, facts["offsets"])
        or (layout.get("dtype"), layout.get("shape")) != ("F16", [len(offsets), *shape])
    ):
        raise Damaged(file, "its rows are not those of its shard")
    checksums = np.array(facts["checksums"]["features"], np.uint32)
    precision = facts.get("precision", "").partition(",")[0]  # A reason may follow the comma.
    return FeatureFile(file, state, offsets, first_byte, checksums, precision)


def write_texts(home: Home, info: EncoderInfo, texts: Sequence[str], vectors: Tensor, **facts: Any) -> None:
    name = f"features/{info.id}/text/{named(texts[0], texts)}.safetensors"
    home.write_tensors(name, {"vectors": vectors}, "texts", texts=texts, **facts)


def read_texts(home: Home, info: EncoderInfo) -> dict[str, Tensor]:
    """The vector of every text that the encoder has embedded, for any study."""
    return _read_texts(home, tuple(home.names(f"features/{info.id}/text")))[0]


def read_cut_texts(home: Home, info: EncoderInfo) -> set[str]:
    """The embedded texts that were too long for the encoder's tokenizer."""
    return _read_texts(home, tuple(home.names(f"features/{info.id}/text")))[1]


@lru_cache(maxsize=4)
def _read_texts(home: Home, names: tuple[str, ...]) -> tuple[dict[str, Tensor], set[str]]:
    vectors, cut = dict[str, Tensor](), set[str]()
    for name in names:
        tensors, facts = home.read_tensors(name, "texts")
        vectors.update(zip(facts["texts"], tensors["vectors"], strict=True))
        cut.update(facts.get("cut", ()))
    return vectors, cut
