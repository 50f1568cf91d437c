"""Which fit runs next, over all of a study's cells: trials first, then each cell's confirmations."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cbm.errors import WorkerLost
from orchestration.search.cell_search import CellSearch
from orchestration.search.history import History
from workloads.trial import new_record
from workloads.trials.checkpoints import checkpoint_folder
from workloads.trials.records import Job, Point, Record

_MOST_LOSSES = 3


@dataclass(eq=False)
class Fit:
    search: CellSearch
    job: Job
    started: float = 0.0
    curve: list[Point] = field(default_factory=list)

    def __str__(self) -> str:
        cell = self.search.history.cell
        return f"{cell.row} on {cell.dataset} ({self.job.key})"


class Schedule:
    """Hands out a study's fits, without Ray. End each one with `finish`, `lose`, or a `report` that prunes it."""

    def __init__(self, histories: Sequence[History], device: str) -> None:
        self.on_change: Callable[[History], None] = lambda history: None
        self._searches = [CellSearch(history) for history in histories]
        self._device = device
        self._waiting: list[Fit] = []
        self._confirmations: deque[Fit] = deque()
        self._running: set[str] = set()
        self._losses: Counter[str] = Counter()
        self._checkpoints: dict[str, object] = {}
        for search in self._searches:
            self._queue_confirmations(search)

    def has_work(self) -> bool:
        """Whether any fit is running or has yet to run."""
        return bool(self._running) or self._ready() is not None

    def next(self) -> Fit | None:
        """Start and return the next fit, or None while everything that is left waits on a running one."""
        fit = self._ready()
        if fit:
            self._waiting.remove(fit)
            self._running.add(fit.job.key)
            fit.started = time.time()
        return fit

    def report(self, fit: Fit, point: Point) -> bool:
        """Take a point of a trial's curve. True if that ends the trial, as pruned."""
        fit.curve.append(point)
        reason = fit.search.pruner.reason(fit.job.key, fit.curve)
        if reason:
            outcome = {"status": "pruned", "reason": reason, "curve": fit.curve}
            fit.search.history.home.at(checkpoint_folder(fit.job.key)).remove()
            self.finish(fit, new_record(fit.job, fit.started, self._device, **outcome))
        return reason is not None

    def finish(self, fit: Fit, record: Record) -> None:
        self._running.discard(fit.job.key)
        if not fit.job.fold.confirms:
            fit.search.tell(record)
            self._queue_confirmations(fit.search)
        self.on_change(fit.search.history)

    def lose(self, fit: Fit) -> None:
        """Requeue a fit whose worker died. That says nothing of the setting, so it spends no budget.

        Only deaths with no checkpoint between them add up, so a long fit outlasts any number of spot machines.
        """
        self._running.discard(fit.job.key)
        reached = fit.search.history.home.files(checkpoint_folder(fit.job.key))
        if reached != self._checkpoints.get(fit.job.key):
            self._losses[fit.job.key], self._checkpoints[fit.job.key] = 0, reached
        self._losses[fit.job.key] += 1
        if self._losses[fit.job.key] == _MOST_LOSSES:
            raise WorkerLost(
                f"the worker of {fit} died {_MOST_LOSSES} times. If it ran out of memory, "
                "lower resources.concurrent_trials. Finished trials are kept."
            )
        self._waiting.insert(0, Fit(fit.search, fit.job))

    def _ready(self) -> Fit | None:
        while True:
            # Two rows may want one setting. The second waits for the first, and then finds its record.
            fit = next((fit for fit in self._waiting if fit.job.key not in self._running), None)
            if fit is None:
                if not self._ask():
                    return None
            elif record := fit.job.stored(fit.search.history.home):
                self._waiting.remove(fit)
                self._adopt(fit, record)
            else:
                return fit

    def _ask(self) -> bool:
        """Queue a new trial, or else a confirmation. Cells take turns, which keeps each search as serial as it can be.

        No fit waits for a confirmation, so they are held back for the workers that would otherwise be idle.
        """
        for search in sorted(self._searches, key=lambda search: (search.in_flight, len(search.history.counted))):
            if job := search.ask():
                self._waiting.append(Fit(search, job))
                return True
        if not self._confirmations:
            return False
        self._waiting.append(self._confirmations.popleft())
        return True

    def _adopt(self, fit: Fit, record: Record) -> None:
        """Reuse a stored record. A trial faces the pruner as a live one would, so other studies change nothing."""
        fit.started, checks = time.time(), (point for point in record.curve if "val/accuracy" in point[1])
        if fit.job.fold.confirms or not any(self.report(fit, point) for point in checks):
            self.finish(fit, record)

    def _queue_confirmations(self, search: CellSearch) -> None:
        jobs = search.history.confirmation_jobs()
        self._confirmations.extend(Fit(search, job) for job in jobs if not job.stored(search.history.home))
