"""The encoding stage on Ray Data: an actor pool that holds the model and takes whole shards."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from typing import Any

import ray.data
import torch
from ray.exceptions import RayError
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cbm.errors import InputError, WorkerLost
from orchestration.planning.resources import Pool
from orchestration.runtime.encoded_counts import EncodedCounts
from orchestration.runtime.node_checks import NodeCheck
from orchestration.runtime.worker_errors import error_from_json, error_to_json
from workloads.features.encoding import EncodeJob, Report
from workloads.storage import Value, digest
from workloads.trials.peak_memory import keep_freed_memory

_JOBS_AT_ONCE = {"cpu": 1, "cuda": 4}
"""How many jobs an actor runs at once. A GPU works on one shard while others are handed out, opened or written."""
_SECONDS_BETWEEN_REPORTS = 1.0
_MOST_TRIES = 3
_NO_GPU_MEMORY = "encoding ran out of GPU memory, even one image at a time. Raise resources.encode_gpus."
_DECODER_DIED = "a process that decodes images died. If it ran out of memory, lower resources.encode_cpus."


def encode(
    check: NodeCheck, load: Callable[[], Any], jobs: Sequence[EncodeJob], pool: Pool, counts: EncodedCounts, grows: bool
) -> None:
    """Run the jobs on actors that each `load` a worker, and keep `counts` up to date.

    Only the jobs pass through Ray. Actors read shards and write features themselves, since Ray's own read tasks would
    need CPUs that the actors hold, and would hang a small machine. A pool that `grows` takes in nodes that join later.
    """
    at_once, rows = _JOBS_AT_ONCE[pool.device], [{"number": n, "job": j.model_dump_json()} for n, j in enumerate(jobs)]
    items = ray.data.from_items(rows, override_num_blocks=len(jobs))
    items.context.enable_progress_bars = False
    items.context.print_on_execution_start = False
    with check.home.scratch("encode") as scratch, _reports_to(counts) as reports:
        results = items.map_batches(
            _Actor,
            fn_constructor_args=(check, scratch, load, pool, reports),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=pool.size,
                max_size=len(jobs) if grows else pool.size,
                max_tasks_in_flight_per_actor=at_once,
                max_concurrent_calls_per_actor=at_once,
                enable_true_multi_threading=True,
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            for number, message in zip(batch["number"], batch["error"], strict=True):
                if message:
                    raise error_from_json(message, "Encoding")
                counts.finish(number)


@contextmanager
def _reports_to(counts: EncodedCounts) -> Iterator[Queue]:
    """Yield a queue for the actors' reports of their batches. Ray Data itself reports only finished jobs."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    reports = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})

    def pass_on() -> None:
        with suppress(RayError):  # The queue was shut down.
            while True:
                counts.report(*reports.get())

    (reader := threading.Thread(target=pass_on, daemon=True)).start()
    try:
        yield reports
    finally:
        ray.kill(reports.actor)  # type: ignore[arg-type]
        reader.join()


class _Actor:
    def __init__(self, check: NodeCheck, scratch: str, load: Callable[[], Any], pool: Pool, reports: Queue) -> None:
        self._check, self._home, self._scratch, self._load, self._pool = check, check.home, scratch, load, pool
        self._reports = reports
        self._worker: Any = None
        self._loading = threading.Lock()
        keep_freed_memory()

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        torch.set_num_threads(1 if self._pool.gpus else self._pool.cpus)
        job, failure = EncodeJob.model_validate_json(str(batch["job"][0])), None
        try:
            self._check.run()
            self._count_try(job)
            with self._loading:  # Loaded here, since Ray answers a constructor's error by starting the actor again.
                self._worker = self._worker or self._load()
            self._worker.run(job, self._report_of(int(batch["number"][0])))
        except torch.OutOfMemoryError:
            failure = error_to_json(InputError(_NO_GPU_MEMORY))
        except BrokenExecutor:
            failure = error_to_json(WorkerLost(_DECODER_DIED))
        except Exception as error:
            failure = error_to_json(error)
        return {"number": batch["number"], "error": [failure or ""]}

    def _report_of(self, number: int) -> Report:
        due = 0.0

        def report(done: int, resumed: int) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
                self._reports.put((number, done, resumed))

        return report

    def _count_try(self, job: EncodeJob) -> None:
        """Record a try of the job, and stop after too many. Ray would retry for ever a job that kills its actor."""
        marks = f"{self._scratch}/{digest(job.model_dump())}"
        if len(self._home.names(marks)) >= _MOST_TRIES:
            raise WorkerLost(
                f"encoding {f'the shard {job.shard}' if job.shard else 'texts'} killed its actor {_MOST_TRIES} "
                "times. If it ran out of memory, lower resources.encode_actors or resources.encode_batch_size. "
                "Finished shards are kept."
            )
        self._home.write(f"{marks}/{uuid.uuid4().hex}", Value())
