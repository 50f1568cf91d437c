"""The encoding stage on Ray Data: an actor pool that holds the model and takes whole shards."""

import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

import ray.data
import torch

from cbm.errors import InputError, WorkerLost
from orchestration.planning.resources import Pool
from orchestration.progress import progress
from orchestration.runtime.node_checks import NodeCheck
from orchestration.runtime.worker_errors import error_from_json, error_to_json
from workloads.detection.info import Detection
from workloads.encoders.info import EncoderRef
from workloads.features.encoding import EncodeJob, EncodingWorker
from workloads.storage.hashing import digest
from workloads.storage.home import Value
from workloads.trials.peak_memory import keep_freed_memory

_BATCH_SIZES = {"cpu": 8, "cuda": 128}
_JOBS_AT_ONCE = {"cpu": 1, "cuda": 2}
"""A GPU works on a second shard while the first is opened or written."""
_MOST_TRIES = 3


def encode(
    node_check: NodeCheck,
    encoder: EncoderRef | Detection,
    jobs: Sequence[EncodeJob],
    pool: Pool,
    batch_size: int | None,
    grows: bool = False,
) -> None:
    """Only the jobs' names pass through Ray. Actors read shards and write features themselves.

    Read tasks of Ray's own would need CPUs that the actors hold, and would hang a small machine. A pool that
    `grows` takes in nodes that join later.
    """
    at_once = _JOBS_AT_ONCE[pool.device]
    items = ray.data.from_items([{"job": job.model_dump_json()} for job in jobs], override_num_blocks=len(jobs))
    items.context.enable_progress_bars = False
    items.context.print_on_execution_start = False
    images = sum(job.images for job in jobs)
    total, unit = (images, "images") if images else (sum(len(job.texts) for job in jobs), "texts")
    title = f"{'Detecting' if isinstance(encoder, Detection) else 'Encoding'} with {encoder.name}"
    with node_check.home.scratch("encode") as scratch, progress(title, total, unit) as bar:
        results = items.map_batches(
            _Actor,
            fn_constructor_args=(node_check, scratch, encoder, pool, batch_size or _BATCH_SIZES[pool.device]),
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
            if message := next(filter(None, batch["error"]), None):
                raise error_from_json(message, "Encoding")
            bar.advance(int(batch[unit].sum()))


class _Actor:
    def __init__(
        self, node_check: NodeCheck, scratch: str, encoder: EncoderRef | Detection, pool: Pool, batch_size: int
    ) -> None:
        self._node_check, self._home, self._scratch, self._pool = node_check, node_check.home, scratch, pool
        self._model, self._batch_size = encoder, batch_size
        self._worker: Any = None
        self._loading = threading.Lock()
        keep_freed_memory()

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        torch.set_num_threads(1 if self._pool.gpus else self._pool.cpus)
        jobs = [EncodeJob.model_validate_json(str(text)) for text in batch["job"]]
        failure: Exception | None = None
        try:
            self._node_check.check()
            for job in jobs:
                self._count_try(job)
                # Loaded here, since Ray answers a constructor's error by starting the actor again.
                with self._loading:
                    self._worker = self._worker or self._load()
                self._worker.run(job)
        except torch.OutOfMemoryError:
            failure = InputError(
                "encoding ran out of GPU memory, even one image at a time. Raise resources.encode_gpus."
            )
        except BrokenExecutor:
            failure = WorkerLost(
                "a process that decodes images died. If it ran out of memory, lower resources.encode_cpus."
            )
        except Exception as error:
            failure = error
        images, texts = sum(job.images for job in jobs), sum(len(job.texts) for job in jobs)
        return {"images": [images], "texts": [texts], "error": [error_to_json(failure) if failure else ""]}

    def _load(self) -> Any:
        if isinstance(self._model, EncoderRef):
            return EncodingWorker(self._home, self._model, self._pool.device, self._batch_size, self._pool.cpus)
        from workloads.detection.detectors import DetectionWorker  # transformers takes seconds to import.

        return DetectionWorker(self._home, self._model, self._pool.device)

    def _count_try(self, job: EncodeJob) -> None:
        """Ray would retry for ever a job that kills its actor, so each try leaves a mark."""
        marks = f"{self._scratch}/{digest(job.model_dump())}"
        if len(self._home.names(marks)) >= _MOST_TRIES:
            raise WorkerLost(
                f"encoding {f'the shard {job.shard}' if job.shard else 'texts'} killed its actor {_MOST_TRIES} "
                "times. If it ran out of memory, lower resources.encode_actors or resources.encode_batch_size. "
                "Finished shards are kept."
            )
        self._home.write(f"{marks}/{uuid.uuid4().hex}", Value())
