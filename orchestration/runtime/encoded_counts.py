"""Counting what encoding jobs have done, batch by batch, for the progress bar."""

import threading
from collections.abc import Callable, Sequence
from typing import Any


class EncodedCounts:
    """Turns the jobs' reports into steps of a progress bar. Reports may come late, or again after a lost worker."""

    def __init__(self, sizes: Sequence[int], advance: Callable[..., Any]) -> None:
        self._sizes, self._advance, self._counted = sizes, advance, [0] * len(sizes)
        self._lock = threading.Lock()
        self.resumed = 0
        """The number of images that an earlier run's checkpoints held."""

    def report(self, number: int, done: int, resumed: int) -> None:
        """Note that a job has finished `done` images, of which `resumed` came from checkpoints."""
        with self._lock:
            found = self._raise_to(number, resumed)
            self.resumed += found
            self._advance(found, timed=False)
            self._advance(self._raise_to(number, done))

    def finish(self, number: int) -> None:
        with self._lock:
            self._advance(self._raise_to(number, self._sizes[number]))

    def _raise_to(self, number: int, count: int) -> int:
        step = max(0, min(count, self._sizes[number]) - self._counted[number])
        self._counted[number] += step
        return step
