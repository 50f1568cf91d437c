"""A pool that turns images' bytes into pixels ahead of the model."""

import multiprocessing
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from PIL import Image

from cbm.errors import InputError
from workloads.datasets.images import Geometry, decode
from workloads.datasets.shards import Sample


class Decoders:
    """A pool of image decoders: threads for a model on CPUs, or processes, so that a GPU need not wait on the GIL."""

    def __init__(self, geometry: Geometry, count: int, processes: bool) -> None:
        self._geometry = geometry
        self._pool: Executor
        if processes:
            # Forked, as a DataLoader's workers are: spawning would import torch again in each.
            self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _end_with, (os.getpid(),))
            self._pool.submit(int).result()
        else:
            self._pool = ThreadPoolExecutor(count)

    def submit(self, shard: str, samples: Sequence[tuple[str, Sample]]) -> Future[np.ndarray]:
        """Start decoding (key, sample) pairs. The future gives their pixels as images × height × width × 3."""
        return self._pool.submit(_pixels, self._geometry, shard, samples)


def decoded(shard: str, key: str, sample: Sample) -> Image.Image:
    try:
        return decode(sample.image)
    except ValueError as error:
        raise InputError(
            f"the image {sample.path!r} cannot be decoded: {error} (shard {shard}, key {key}). "
            "Fix or remove it, or set the dataset's `bad_images` to skip. Finished shards are kept."
        ) from error


def _pixels(geometry: Geometry, shard: str, samples: Sequence[tuple[str, Sample]]) -> np.ndarray:
    return np.stack([np.asarray(geometry(decoded(shard, key, sample))) for key, sample in samples])


def _end_with(parent: int) -> None:
    """Make this process exit when its parent does. Ray kills an actor outright, which would leave decoders waiting."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
