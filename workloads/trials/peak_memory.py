"""Measuring the peak memory of a worker's job, and setting whether the worker gives back what it frees."""

import ctypes
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch


def watch_memory(device: torch.device) -> Callable[[], int | None]:
    """Returns a function that gives the peak memory in bytes since this call.

    On a GPU it counts tensors. On a CPU it counts the whole process, and gives None if the system cannot measure that.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        return lambda: torch.cuda.max_memory_allocated(device)
    try:
        ctypes.CDLL(None).malloc_trim(0)  # What earlier work freed would otherwise still count.
        Path("/proc/self/clear_refs").write_text("5")
    except (OSError, AttributeError, TypeError):
        return lambda: None
    return _peak_resident


def _peak_resident() -> int | None:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else None


def keep_freed_memory() -> None:
    """Make glibc keep freed memory. It would return each batch's activations to the system, and fault them in again."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    with suppress(OSError, AttributeError, TypeError):
        for option, size in ((trim_threshold, 2**30), (top_pad, 2**27), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)
