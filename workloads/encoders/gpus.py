"""Whether torch can use this machine's GPUs, and which errors are a GPU's fault."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cbm.errors import Unavailable

_LEAST_DRIVERS = {"12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA."""
_FULL = re.compile(r"CU\w+_STATUS_ALLOC_FAILED|CUDA error: out of memory")


def usable_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() and not gpu_fault() else 0


def gpu_fault() -> str | None:
    """Why torch cannot use the NVIDIA GPUs that this machine has. None if it can, or if there are none."""
    # torch counts GPUs through NVML, which answers whatever the driver's age.
    if not torch.version.cuda or not torch.cuda.device_count():
        return None
    if not torch.cuda.is_available():
        least = _LEAST_DRIVERS.get(torch.version.cuda.partition(".")[0])
        needs = f"NVIDIA's driver {least} or later" if least else "a driver of NVIDIA's that supports it"
        return f"torch is built for CUDA {torch.version.cuda}, which needs {needs} (`nvidia-smi` shows the version)"
    oldest = min(divmod(int(re.sub(r"\D", "", name)), 10) for name in torch.cuda.get_arch_list())
    for number in range(torch.cuda.device_count()):
        if torch.cuda.get_device_capability(number) < oldest:
            name, least_card = torch.cuda.get_device_name(number), ".".join(map(str, oldest))
            return (
                f"torch has no code for the {name}, and needs a card of compute capability {least_card} or later "
                "(CUDA_VISIBLE_DEVICES can hide an old card beside newer ones)"
            )
    return None


@contextmanager
def telling_gpu_errors_apart() -> Iterator[None]:
    """Raise every sign of a full GPU as `torch.OutOfMemoryError`, and any other failure of one as `Unavailable`."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if _FULL.search(cause):
            raise torch.OutOfMemoryError(cause) from error
        if isinstance(error, torch.AcceleratorError):
            remedy = "Finished work is kept, so run the study again."
            if "device-side assert" in cause:
                remedy = "A bad index in a method does this. Run with resources.device set to cpu to see where."
            raise Unavailable(f"the GPU failed ({cause}). {remedy}") from error
        raise
