"""The runner that does a plan's encoding and fits by plain calls. Its subclass `RayRunner` spreads them over Ray."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from orchestration.planning.resources import NodeType, Pool, encoding_pool, this_machine, trial_pool
from orchestration.progress import progress
from orchestration.runtime.encoded_counts import EncodedCounts
from orchestration.runtime.rates import note_rate
from orchestration.search.history import History
from orchestration.search.schedule import Fit, Schedule
from search_spaces.study_file.sections import Resources
from workloads.detection.info import Detection, model_files
from workloads.encoders.info import LOCAL, EncoderRef, copy_weights, folder_files
from workloads.features.encoding import EncodeJob, EncodingWorker
from workloads.storage import Home
from workloads.trial import run_trial
from workloads.trials.records import Point, Record

T = TypeVar("T")
Model = EncoderRef | Detection
_BATCH_SIZES = {"cpu": 8, "cuda": 128}


class _Pruned(BaseException):
    """Stops a pruned trial from inside its progress report. An Exception would count as the method's failure."""


class Runner(ExitStack):
    """Does one job at a time in this process, as a single worker would. It suits tests and debuggers."""

    external = False
    """Whether the work goes to a cluster that was already there, whose nodes may not see this machine's disk."""

    def __init__(self, home: Home, resources: Resources) -> None:
        super().__init__()
        self.home, self.resources = home, resources
        self.check_lock: Callable[[], None] = lambda: None
        """Raises if another run has taken the study over."""

    def nodes(self) -> list[NodeType]:
        return [this_machine()]

    def trial_pool(self) -> Pool:
        return replace(trial_pool(self.resources, self.nodes()), size=1)

    def start(self) -> None:
        """Get the workers ready. It is called only when there is work, and may be called again."""

    def on_each_node(self, work: Callable[[], T]) -> list[T | Exception]:
        """Run `work` in a fit's place on each node. A node that gives no result is listed by its error."""
        with _threads(self.trial_pool(), flush_denormals=True):
            return [work()]

    def share(self, model: Model) -> None:
        """Copy a local model's weights into the home, if other machines will read it."""
        if model.name.startswith(LOCAL) and (self.external or self.home.remote):
            files = folder_files if isinstance(model, EncoderRef) else model_files
            copy_weights(self.home, model.info.fingerprint, lambda: files(model.name))

    def encode(self, model: Model, jobs: Sequence[EncodeJob]) -> None:
        if not jobs:
            return
        self.start()
        self.share(model)
        pool = encoding_pool(self.resources, self.nodes(), model.info.weight_bytes, len(jobs))
        load = partial(_load_worker, self.home, model, pool, self.resources)
        unit = "images" if any(job.images for job in jobs) else "texts"
        sizes = [job.images if unit == "images" else len(job.texts) for job in jobs]
        title = f"{'Detecting' if isinstance(model, Detection) else 'Encoding'} with {model.name}"
        started = time.monotonic()
        with progress(title, sum(sizes), unit) as advance:
            self._encode(load, jobs, pool, counts := EncodedCounts(sizes, advance))
        note_rate(self.home, (model.name, unit, pool.device), sum(sizes) - counts.resumed, time.monotonic() - started)

    def search(self, histories: Sequence[History], on_change: Callable[[History], None]) -> None:
        """Run each trial and confirmation that the cells lack. `on_change` is called when a cell gains a record."""
        pool = self.trial_pool()
        schedule = Schedule(histories, pool.device)
        if not schedule.has_work():
            return
        self.start()
        left = {history: sum(history.fits_left()) for history in histories}
        with progress("Searching and confirming", sum(left.values()), "fits") as advance:

            def count(history: History) -> None:
                before, left[history] = left[history], sum(history.fits_left())
                advance(before - left[history])
                on_change(history)

            schedule.on_change = count
            self._fit(schedule, pool)

    def _encode(self, load: Callable[[], Any], jobs: Sequence[EncodeJob], pool: Pool, counts: EncodedCounts) -> None:
        with _threads(pool):
            worker = load()
            for number, job in enumerate(jobs):
                worker.run(job, partial(counts.report, number))
                counts.finish(number)

    def _fit(self, schedule: Schedule, pool: Pool) -> None:
        def report(fit: Fit, point: Point) -> None:
            if not fit.job.fold.confirms and schedule.report(fit, point):
                raise _Pruned

        while fit := schedule.next():
            with suppress(_Pruned), _threads(pool, flush_denormals=True):
                run_trial(self.home, fit.job, pool.device, partial(report, fit), self.resources.checkpoint_seconds)
                schedule.finish(fit, self.home.read(fit.job.record_file, Record))


@contextmanager
def _threads(pool: Pool, flush_denormals: bool = False) -> Iterator[None]:
    """Set torch's threads and denormals as on a worker, so that results are the same, and restore them after."""
    before = torch.get_num_threads()
    torch.set_num_threads(pool.cpus)
    torch.set_flush_denormal(flush_denormals)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)


def _load_worker(home: Home, model: Model, pool: Pool, resources: Resources) -> Any:
    if isinstance(model, EncoderRef):
        batch_size = resources.encode_batch_size or _BATCH_SIZES[pool.device]
        seconds, bfloat16 = resources.checkpoint_seconds, resources.encode_bfloat16
        return EncodingWorker(home, model, pool.device, batch_size, pool.cpus, seconds, bfloat16)
    from workloads.detection.detectors import DetectionWorker  # transformers takes seconds to import.

    return DetectionWorker(home, model, pool.device)
