"""Caching rows in a temporary file, when they are costly to compute and too many for memory."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from cbm.errors import InputError
from cbm.rows.reading import Rows, chunks, room


@contextmanager
def spilled(rows: Rows, folder: Path | None) -> Iterator[Rows]:
    """Compute the rows once, into a float32 file, and read them from it. The unnamed file ends with its process."""
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            for index in chunks(rows):
                part = rows[index]
                file.write(part.float().cpu().contiguous().numpy().data)
            file.flush()
        except OSError as error:
            size = f"{4 * np.prod(rows.shape) / 1e9:.3g} GB"
            raise InputError(
                f"{folder} cannot take {size} of a fit's working data: {error.strerror}. Free some space."
            ) from error
        yield _Spilled(file, tuple(rows.shape), part.device)


def worked_out_once(rows: Rows, device: torch.device, folder: Path | None) -> AbstractContextManager[Rows]:
    """Cache often-read rows in memory or a file, but only on a CPU: a GPU recomputes them faster than a disk reads."""
    if device.type != "cpu":
        return nullcontext(rows)
    if 4 * np.prod(rows.shape) <= room(device):
        return nullcontext(torch.cat([rows[index] for index in chunks(rows)]))
    return spilled(rows, folder)


class _Spilled:
    def __init__(self, file: IO[bytes], shape: tuple[int, ...], device: torch.device) -> None:
        self._file, self.shape, self._device = file, shape, device

    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        # Mapped anew each time, so that pages which were read do not stay with the process.
        mapped = np.memmap(self._file, np.float32, "r", shape=self.shape)
        return torch.from_numpy(np.array(mapped[index_B.numpy()])).to(self._device)
