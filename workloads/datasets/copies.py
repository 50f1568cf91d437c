"""Finding the images of a source that have the same bytes, before it is packed."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain

import numpy as np

from workloads.datasets.listings import Listing
from workloads.images.marks import possible_hashes
from workloads.storage import Home

Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]
"""Opens a progress bar for a number of images, and yields the function that advances it."""
_ROWS_PER_TASK = 1024


def sharing_a_size(listing: Listing, rows: np.ndarray) -> np.ndarray:
    """The rows whose file has the same size as another's. Only these can be copies."""
    _, size_of, counts = np.unique(listing.sizes[rows], return_inverse=True, return_counts=True)
    return rows[counts[size_of] > 1]


def read_hashes(
    home: Home, listing: Listing, rows: Sequence[int], known: Mapping[str, object], progress: Progress
) -> dict[int, str]:
    """Each row's SHA-256. An image that is `known` by a hash which includes a mark gets that hash."""

    def read(some: Sequence[int]) -> list[str]:
        found = [next(filter(known.__contains__, own), own[0]) for own in map(possible_hashes, listing.read(some))]
        advance(len(some))
        return found

    if not rows:
        return {}
    tasks = (rows[start : start + _ROWS_PER_TASK] for start in range(0, len(rows), _ROWS_PER_TASK))
    with progress(len(rows)) as advance:
        return dict(zip(rows, chain(*home.map(read, tasks, threads=8)), strict=True))


def copies_among(hashes: Mapping[int, str]) -> list[list[int]]:
    """The sets of two or more rows that have one hash."""
    rows = defaultdict(list)
    for row, sha256 in hashes.items():
        rows[sha256].append(row)
    return [own for own in rows.values() if len(own) > 1]
