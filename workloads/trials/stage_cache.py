"""Intermediate results that trials share, stored in the home under the hash of all that affects them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from cbm.errors import Damaged
from workloads.storage import Home, named


class StageCache:
    def __init__(self, home: Home, context: Any) -> None:
        self._home, self._context = home, context

    def get(self, name: str, inputs: Mapping[str, Any]) -> dict[str, Tensor] | None:
        try:
            return self._home.read_tensors(self._file(name, inputs))[0]
        except Damaged:
            return None  # Missing or damaged, it can be computed again.

    def put(self, name: str, inputs: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self._home.write_tensors(self._file(name, inputs), tensors)

    def _file(self, name: str, inputs: Mapping[str, Any]) -> str:
        return f"cache/stages/{named(name, name, self._context, inputs)}.safetensors"
