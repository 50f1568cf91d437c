"""A long fit's checkpoints in the home, from which any worker can go on."""

import time
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from cbm.errors import Damaged
from cbm.interface import Checkpoints
from workloads.storage import Home, named

_DEFAULT_SECONDS = 300.0


def checkpoint_folder(key: str) -> str:
    return f"cache/checkpoints/{key}"


def spent_checkpoints(home: Home) -> list[str]:
    """The folders of checkpoints whose fit has its record."""
    keys = (name.rpartition("/")[2] for name in home.names("cache/checkpoints"))
    done = (key for key in keys if home.exists(f"trials/{key}.json") or home.exists(f"confirmations/{key}.json"))
    return [checkpoint_folder(key) for key in done]


class StoredCheckpoints(Checkpoints):
    def __init__(self, home: Home, key: str, seconds: float | None) -> None:
        self._home, self._folder = home, checkpoint_folder(key)
        self._seconds = _DEFAULT_SECONDS if seconds is None else seconds
        self.started = self._saved = time.time()
        """When the fit began. Loading a checkpoint moves this back by the seconds that were spent before it."""
        self.resumed = self._used = self._stepped = False

    def due(self) -> bool:
        # Save only after a step. Otherwise a fit that always dies at the same step would seem to make progress.
        stepped, self._stepped = self._stepped, True
        return stepped and time.time() - self._saved >= self._seconds

    def save(self, name: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        # Copies, since safetensors refuses tensors that share memory.
        copies = {key: tensor.detach().cpu().clone() for key, tensor in tensors.items()}
        self._home.write_tensors(self._file(name), copies, fit=facts, seconds=time.time() - self.started)
        self._saved, self._used = time.time(), True

    def load(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        self._stepped = False
        try:
            tensors, facts = self._home.read_tensors(self._file(name))
        except Damaged:
            return None  # Missing or damaged, the fit starts from its beginning.
        self.started = min(self.started, time.time() - facts["seconds"])
        self.resumed = self._used = True
        return tensors, facts["fit"]

    def clear(self) -> None:
        if self._used:
            self._home.at(self._folder).remove()

    def _file(self, name: str) -> str:
        return f"{self._folder}/{named(name, name)}.safetensors"
