"""The features of a shard that is being encoded, with checkpoints from which any worker can go on."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from cbm.errors import Damaged
from cbm.inputs import Input
from workloads.storage import Home, digest
from workloads.storage.checksums import read_header

_DEFAULT_SECONDS = 120.0


def spent_shard_checkpoints(home: Home) -> list[str]:
    """The checkpoints that no job would go on from, since a file of features that they were for is stored."""
    spent = []
    for name, state in home.files("cache/checkpoints").items():
        with suppress(Damaged):
            if any(map(home.exists, read_header(home.path(name), state.size, "cache")[0].get("targets", ()))):
                spent.append(name)
    return spent


class ShardCheckpoints:
    """Gathers rows of features by their samples' keys, and now and then stores those that are new.

    It starts with the rows that an earlier try stored for the same `targets`, the files of features to be made.
    The `maker` must be the same too. It is the device, or "bfloat16", so that no file holds two precisions.
    A key is a hash of the image, so rows that came from a damaged shard are never used once it has been repaired.
    """

    def __init__(self, home: Home, maker: str, targets: Sequence[str], seconds: float | None) -> None:
        self._home, self._targets, self._name = home, targets, digest([maker, targets])
        self._seconds = _DEFAULT_SECONDS if seconds is None else seconds
        self._rows: dict[Input, dict[str, Tensor]] = {}
        self._unsaved: list[str] = []
        self._files, self._saved = 0, time.monotonic()
        self.keys: set[str] = set()
        with suppress(Damaged):  # It stops at the first missing or damaged file, and encodes the rest again.
            while True:
                features, facts = home.read_tensors(self._file(self._files))
                self._hold(facts["keys"], features)
                self._files += 1

    def add(self, keys: Sequence[str], features: Mapping[Input, Tensor]) -> None:
        self._hold(keys, features)
        self._unsaved += keys
        if time.monotonic() - self._saved >= self._seconds:
            new = {kind: self.rows(kind, self._unsaved) for kind in self._rows}
            self._home.write_tensors(self._file(self._files), new, keys=self._unsaved, targets=self._targets)
            self._files, self._unsaved, self._saved = self._files + 1, [], time.monotonic()

    def rows(self, kind: Input, keys: Sequence[str]) -> Tensor:
        return torch.stack([self._rows[kind][key] for key in keys])

    def clear(self) -> None:
        for number in range(self._files):
            self._home.at(self._file(number)).remove()

    def _hold(self, keys: Sequence[str], features: Mapping[Input, Tensor]) -> None:
        self.keys.update(keys)
        for kind, values in features.items():
            self._rows.setdefault(kind, {}).update(zip(keys, values, strict=True))

    def _file(self, number: int) -> str:
        return f"cache/checkpoints/encoding-{self._name}-{number}.safetensors"
