"""Shuffling rows into batches. The order follows from the seed and the data's shape, never from the machine."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MOST_VALUES_BY_ROW = 2**31
_BLOCK_VALUES, _MOST_BLOCK_ROWS = 2**20, 8
_WINDOW_ROWS = 1024


def batch_count(count: int, batch_size: int) -> int:
    """The number of batches in an epoch. No batch holds a single row, unless there is only one row."""
    return max(1, min(math.ceil(count / batch_size), count // 2))


def shuffled_batches(count: int, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """One epoch of row indices, in batches of near-equal size so that none is a noisy remnant."""
    return torch.randperm(count, generator=generator).tensor_split(batch_count(count, batch_size))


def shuffled_classes(labels_N: Tensor, seed: int) -> tuple[Tensor, ...]:
    """Each class's row indices, shuffled by the seed."""
    shuffled_N = torch.randperm(len(labels_N), generator=torch.Generator().manual_seed(seed))
    return shuffled_N[labels_N[shuffled_N].argsort(stable=True)].split(labels_N.bincount().tolist())


def few_of_each(labels_N: Tensor, count: int, seed: int) -> Tensor:
    """The ascending indices of a seeded sample of at most `count` rows from each class."""
    return torch.cat([rows[:count] for rows in shuffled_classes(labels_N, seed)]).sort().values


def shuffled_windows(
    shape: Sequence[int], batch_size: int, generator: torch.Generator, in_blocks: bool = True
) -> list[Sequence[Tensor]]:
    """One epoch of shuffled batches, grouped into the windows that `Feed.stream` reads at once.

    With `in_blocks`, data too large for memory is dealt to the windows in blocks of neighbouring rows, which storage
    reads faster, and is then shuffled within each. Neighbours share a class, so the blocks are short.
    """
    count, size = shape[0], max(1, _WINDOW_ROWS // batch_size)
    if not in_blocks or math.prod(shape) <= _MOST_VALUES_BY_ROW:
        batches = shuffled_batches(count, batch_size, generator)
        return [batches[start : start + size] for start in range(0, len(batches), size)]
    block = min(_MOST_BLOCK_ROWS, math.ceil(_BLOCK_VALUES / math.prod(shape[1:])))
    starts = block * torch.randperm(math.ceil(count / block), generator=generator)
    order = (starts[:, None] + torch.arange(block)).ravel()
    batches = order[order < count].tensor_split(batch_count(count, batch_size))
    windows: list[Sequence[Tensor]] = []
    for start in range(0, len(batches), size):
        rows = torch.cat(batches[start : start + size])
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        windows.append(shuffled.tensor_split(min(size, len(batches) - start)))
    return windows
