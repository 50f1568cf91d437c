"""Reading per-image features by the batch, wherever they are kept."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Protocol

import torch
from torch import Tensor

_CHUNK_VALUES = 2**22
_RESIDENT_BYTES_ON_CPU = 2**29
_FRUGAL = ContextVar("frugal", default=False)


class Rows(Protocol):
    """An indexable table with one array per image, such as a tensor or a view of stored files."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index_B: Tensor, /) -> Tensor: ...


def room(device: torch.device) -> int:
    """The bytes that one table may keep on a device. Several trials share it, each with several tables."""
    if _FRUGAL.get():
        return 0
    return torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else _RESIDENT_BYTES_ON_CPU


@contextmanager
def frugally() -> Iterator[None]:
    """Keep no table on the device, and work in small blocks. It costs time, and changes no result beyond rounding."""
    before = _FRUGAL.set(True)
    try:
        yield
    finally:
        _FRUGAL.reset(before)


def chunks(rows: Rows, most: int = 4096, index_B: Tensor | None = None) -> Iterator[Tensor]:
    """Split all row indices, or those in `index_B`, into ordered chunks that are small enough to bound memory."""
    size = max(1, min(most, _CHUNK_VALUES // max(1, math.prod(rows.shape[1:]))))
    return iter((torch.arange(rows.shape[0]) if index_B is None else index_B).split(size))


class Mapped:
    """Rows that apply a function to other rows whenever they are read, in float32 and without gradients."""

    def __init__(self, function: Callable[[Tensor], Tensor], rows: Rows, device: torch.device) -> None:
        self._function, self._rows, self._device = function, rows, device
        self.shape = (rows.shape[0], *self[torch.arange(1)].shape[1:])

    @torch.no_grad()
    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        parts = chunks(self._rows, index_B=index_B)
        return torch.cat([self._function(self._rows[part].to(self._device).float()) for part in parts])


def map_rows(function: Callable[[Tensor], Tensor], rows: Rows, device: torch.device) -> Tensor:
    """Apply a function to all rows and return one tensor, so its output for a row should be small."""
    with torch.no_grad():
        return torch.cat([function(rows[index].to(device).float()) for index in chunks(rows, 256)])


@torch.no_grad()
def mean_loss(loss: Callable[[Tensor], Tensor], rows: Rows) -> float:
    """The mean of a loss over all rows, given a function from a chunk's row indices to that chunk's mean."""
    return sum(len(index) * float(loss(index)) for index in chunks(rows)) / rows.shape[0]


class Feed:
    """Serves float32 batches on a device, and keeps the rows there when they fit."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        self.shape = tuple(rows.shape)
        self._rows, self._device = rows, device
        self._whole: Tensor | None = None
        first = rows[torch.arange(1)]
        if first.nbytes * self.shape[0] <= room(device):
            with suppress(torch.OutOfMemoryError):  # Another trial may have just taken the room.
                whole = torch.empty(self.shape, dtype=first.dtype, device=device)
                for index in chunks(rows):
                    whole[index] = rows[index].to(device)
                self._rows = self._whole = whole

    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        return self._rows[index_B].to(self._device).float()

    def stream(self, windows: Sequence[Sequence[Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch's indices and rows. A window of batches is read at once, while the one before is in use."""
        if self._whole is not None:
            for index_B in (index_B for window in windows for index_B in window):
                yield index_B, self._whole.index_select(0, index_B.to(self._device)).float()  # Faster than indexing.
            return

        def read(window: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
            ascending = torch.cat(list(window)).sort().values
            return ascending, self._rows[ascending]

        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(read, windows[0])
            for number, window in enumerate(windows, 1):
                ascending, held = coming.result()
                if number < len(windows):
                    coming = reader.submit(read, windows[number])
                for index_B in window:
                    yield index_B, held[torch.searchsorted(ascending, index_B)].to(self._device).float()
