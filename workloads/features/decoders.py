"""A pool that turns images' bytes into pixels ahead of the model."""

import mmap
import multiprocessing
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from PIL import Image

from cbm.errors import InputError
from workloads.datasets.shards import Sample
from workloads.images.decoding import decode

IMAGES_PER_TASK = 16
Resizing = Callable[[Image.Image], Image.Image | np.ndarray]
"""An encoder's resize and crop, which gives every image the same size."""
_Samples = Sequence[tuple[str, Sample]]

_shared: np.ndarray
"""In a decoding process, the slots that it shares with its parent."""


class Decoders:
    """A pool of image decoders: threads for a model on CPUs, or processes, so that a GPU need not wait on the GIL."""

    def __init__(self, geometry: Resizing, count: int, processes: bool) -> None:
        threads = 2 * count if processes else count  # A process then has its next task waiting.
        self._decode = _Processes(geometry, count, threads).decode if processes else partial(_pixels, geometry)
        self._threads = ThreadPoolExecutor(threads)

    def submit(self, shard: str, samples: _Samples) -> Future[np.ndarray]:
        """Start decoding up to IMAGES_PER_TASK (key, sample) pairs, to pixels of images × height × width × 3."""
        return self._threads.submit(self._decode, shard, samples)


class _Processes:
    """Decoders that hand their pixels back in shared memory. Reading them from a pipe would keep taking the GIL."""

    def __init__(self, geometry: Resizing, count: int, slots: int) -> None:
        shape = (slots, IMAGES_PER_TASK, *np.shape(geometry(Image.new("RGB", (8, 8)))))  # type: ignore[arg-type]
        self._geometry, self._free = geometry, queue.SimpleQueue[int]()
        self._slots = np.ndarray(shape, np.uint8, mmap.mmap(-1, int(np.prod(shape))))
        for slot in range(slots):
            self._free.put(slot)
        # Forked, as a DataLoader's workers are: spawning would import torch again in each.
        self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin, (os.getpid(), self._slots))
        self._pool.submit(int).result()

    def decode(self, shard: str, samples: _Samples) -> np.ndarray:
        slot = self._free.get()
        try:
            self._pool.submit(_fill, slot, self._geometry, shard, samples).result()
            return self._slots[slot, : len(samples)].copy()
        finally:
            self._free.put(slot)


def decoded(shard: str, key: str, sample: Sample) -> Image.Image:
    try:
        return decode(sample.image)
    except ValueError as error:
        raise InputError(
            f"the image {sample.path!r} cannot be decoded: {error} (shard {shard}, key {key}). "
            "Fix or remove it, or set the dataset's `bad_images` to skip. Finished shards are kept."
        ) from error


def _pixels(geometry: Resizing, shard: str, samples: _Samples) -> np.ndarray:
    return np.stack([np.asarray(geometry(decoded(shard, key, sample))) for key, sample in samples])


def _fill(slot: int, geometry: Resizing, shard: str, samples: _Samples) -> None:
    for place, (key, sample) in enumerate(samples):
        _shared[slot, place] = np.asarray(geometry(decoded(shard, key, sample)))


def _begin(parent: int, slots: np.ndarray) -> None:
    """Set up a decoding process. It exits when its parent does, since Ray kills an actor outright."""
    global _shared
    _shared = slots
    torch.set_num_threads(1)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
