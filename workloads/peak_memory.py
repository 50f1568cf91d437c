"""The most memory that a piece of work takes, in a process that has done other work before."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import torch


def watch_memory(device: torch.device) -> Callable[[], int | None]:
    """Gives a function for the peak in bytes since this call: of tensors on a GPU, and else of the whole process.

    The second is None where the system cannot reset its count.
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
