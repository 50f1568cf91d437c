"""An encoding worker's job: a shard, or a list of texts, into the feature store."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from socket import gethostname

import numpy as np

from cbm.inputs import Input
from workloads.datasets.shards import Sample, read_shard
from workloads.encoders.info import EncoderRef
from workloads.features.decoders import IMAGES_PER_TASK, Decoders
from workloads.features.shard_checkpoints import ShardCheckpoints
from workloads.features.store import feature_file, write_features, write_texts
from workloads.storage import Home, Value

_BATCHES_AHEAD = 2
_Batch = tuple[list[str], list[Future[np.ndarray]]]
"""Some samples' keys, and their pixels in parts."""
Report = Callable[[int, int], None]
"""A callback that gets the number of a job's images that are done, and how many of those came from checkpoints."""


class EncodeJob(Value):
    """One unit of encoding work: either a shard with the inputs that it lacks, or texts."""

    shard: str | None = None
    images: int = 0
    """The number of images that go through the model."""
    inputs: tuple[Input, ...] = ()
    offsets: dict[Input, tuple[int, ...]] = {}
    """For each input that only some of the shard's images need, their positions in the shard, in ascending order."""
    texts: tuple[str, ...] = ()

    def rows(self, kind: Input) -> int:
        return len(self.offsets[kind]) if kind in self.offsets else self.images


class EncodingWorker:
    """Runs encoding jobs on one model. Jobs may run in threads, so that one computes while another reads or writes."""

    def __init__(
        self,
        home: Home,
        encoder: EncoderRef,
        device: str,
        batch_size: int,
        decoders: int,
        checkpoint_seconds: float | None = None,
        bfloat16: bool = False,
    ) -> None:
        from workloads.encoders.encoder import load_encoder  # open_clip takes seconds to import; plans need only jobs.
        from workloads.encoders.resizing import in_torch

        self._home, self._info, self._batch_size, self._seconds = home, encoder.info, batch_size, checkpoint_seconds
        self._encoder = load_encoder(home, encoder, device, bfloat16)
        # Beside a model on CPUs resizing takes little time, so there the pixels stay exactly the reference's.
        quicker = in_torch(self._encoder.geometry) if device == "cuda" else None
        self._resizing = "torch" if quicker else "pillow"
        self._decoders = Decoders(quicker or self._encoder.geometry, decoders, processes=device == "cuda")
        self._model_lock = threading.Lock()

    def run(self, job: EncodeJob, report: Report = lambda done, resumed: None) -> None:
        """Store a job's features. A shard's progress is reported before its first batch and after each."""
        device = self._encoder.device.type
        if job.shard is None:
            with self._model_lock:
                vectors, cut = self._encoder.texts(job.texts), self._encoder.cut(job.texts)
            write_texts(self._home, self._info, job.texts, vectors, device=device, precision="float32", cut=cut)
            return
        # Ray runs a job again after a lost worker, and another study may have got here first.
        files = {kind: feature_file(self._info, kind, job.shard, job.offsets.get(kind)) for kind in job.inputs}
        inputs = [kind for kind, name in files.items() if not self._home.exists(name)]
        if not inputs:
            return
        whole = any(kind not in job.offsets for kind in inputs)
        wanted = None if whole else {offset for kind in inputs for offset in job.offsets[kind]}
        keys: list[str] = []
        maker = "bfloat16" if self._encoder.precision == "bfloat16" else device
        held = ShardCheckpoints(self._home, maker, [files[kind] for kind in inputs], self._seconds)
        resumed = len(held.keys)
        report(resumed, resumed)
        for batch, promises in self._decoded(job.shard, self._samples(job.shard, wanted, set(held.keys), keys)):
            held.add(batch, self._encoder.images([part.result() for part in promises], inputs, self._model_lock))
            report(len(held.keys), resumed)
        facts = {"device": device, "precision": self._encoder.precision, "resizing": self._resizing}
        for kind in inputs:
            offsets = job.offsets.get(kind)
            features = held.rows(kind, keys if offsets is None else [keys[offset] for offset in offsets])
            write_features(
                self._home, self._info, kind, job.shard, keys, features, offsets, **facts, node=gethostname()
            )
        held.clear()

    def _samples(
        self, shard: str, wanted: set[int] | None, done: set[str], keys: list[str]
    ) -> Iterator[tuple[str, Sample]]:
        """Yield the samples at the `wanted` positions (None for all) that are not `done`. Adds every key to `keys`."""
        for key, sample in read_shard(self._home, shard):
            if (wanted is None or len(keys) in wanted) and key not in done:
                yield key, sample
            keys.append(key)

    def _decoded(self, shard: str, samples: Iterator[tuple[str, Sample]]) -> Iterator[_Batch]:
        """Yield batches of decoded images in order, as futures, while the next ones are already being decoded."""
        waiting: deque[_Batch] = deque()
        while batch := list(itertools.islice(samples, self._batch_size)):
            tasks = (batch[start : start + IMAGES_PER_TASK] for start in range(0, len(batch), IMAGES_PER_TASK))
            waiting.append(([key for key, _ in batch], [self._decoders.submit(shard, task) for task in tasks]))
            if len(waiting) > _BATCHES_AHEAD:
                yield waiting.popleft()
        yield from waiting
