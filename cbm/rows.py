"""Reading per-image features by the batch, wherever they are kept."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor

_CHUNK_VALUES = 2**22
_RESIDENT_BYTES_ON_CPU = 2**29


class Rows(Protocol):
    """One array per image. A tensor is one; so is a view of memory-mapped files."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index_B: Tensor, /) -> Tensor: ...


def chunks(rows: Rows, most: int = 4096) -> Iterator[Tensor]:
    """Row indices in order, few enough at a time to bound memory."""
    size = max(1, min(most, _CHUNK_VALUES // max(1, math.prod(rows.shape[1:]))))
    return iter(torch.arange(rows.shape[0]).split(size))


def map_rows(function: Callable[[Tensor], Tensor], rows: Rows, device: torch.device) -> Tensor:
    """Apply a function to every row, in float32 and without gradients."""
    with torch.no_grad():
        return torch.cat([function(rows[index].to(device).float()) for index in chunks(rows, 256)])


def standardised(function: Callable[[Tensor], Tensor], rows: Rows, device: torch.device) -> tuple[Tensor, ...]:
    """A function's values on the rows at zero mean and unit deviation, then that mean and deviation."""
    values_NM = map_rows(function, rows, device)
    deviation_M, mean_M = torch.std_mean(values_NM, dim=0)
    deviation_M = torch.where(deviation_M > 1e-6, deviation_M, 1)
    return values_NM.sub_(mean_M).div_(deviation_M), mean_M, deviation_M


class Feed:
    """Serves float32 batches on a device, and keeps the rows there when they are few enough."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        self.shape = tuple(rows.shape)
        self._device = device
        # A GPU is shared by several trials, each with several feeds.
        room = torch.cuda.mem_get_info(device)[0] // 8 if device.type == "cuda" else _RESIDENT_BYTES_ON_CPU
        self._rows = rows
        first = rows[torch.arange(1)]
        if first.nbytes * self.shape[0] <= room:
            whole = torch.empty(self.shape, dtype=first.dtype, device=device)
            for index in chunks(rows):
                whole[index] = rows[index].to(device)
            self._rows = whole

    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        return self._rows[index_B].to(self._device).float()


def batch_count(count: int, batch_size: int) -> int:
    """The batches of one epoch. None holds a single row, unless that is all there is."""
    return max(1, min(math.ceil(count / batch_size), count // 2))


def shuffled_batches(count: int, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """One epoch of row indices, in batches of near-equal size so that none is a noisy remnant."""
    return torch.randperm(count, generator=generator).tensor_split(batch_count(count, batch_size))
