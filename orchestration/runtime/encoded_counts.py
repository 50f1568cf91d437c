"""Counting what encoding jobs have done, batch by batch, for the progress bar."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from workloads.features.encoding import EncodeJob, EncodingWorker, Report


class EncodedCounts:
    """Turns the jobs' reports into steps of a progress bar. Reports may come late, or again after a lost worker."""

    def __init__(self, sizes: Sequence[int], advance: Callable[..., Any]) -> None:
        self._sizes, self._advance, self._counted = sizes, advance, [0] * len(sizes)
        self._lock = threading.Lock()
        self.resumed = 0
        """The number of images that an earlier run's checkpoints held."""

    def report(self, number: int, done: int, resumed: int) -> None:
        """Note that a job has done this many images, of which it found `resumed` in checkpoints."""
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


def run_reporting(worker: Any, job: EncodeJob, report: Report) -> None:
    """Run a job. An encoder reports each batch, and a detector's job counts once it is finished."""
    worker.run(job, report) if isinstance(worker, EncodingWorker) else worker.run(job)
