"""What the benchmarks share: their data, their clock and their report."""

import argparse
import os
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from workloads.storage.home import Home

BANKS = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "flowers102": "Flower102"}


def skip(reason: str) -> None:
    print(f"{Path(sys.argv[0]).stem}: skipped, because {reason}.")
    sys.exit(0)


def reference() -> Path:
    if not os.environ.get("CBMLAB_TEST_DATA"):
        skip("CBMLAB_TEST_DATA does not point to the reference data")
    return Path(os.environ["CBMLAB_TEST_DATA"])


def devices() -> list[torch.device]:
    return [torch.device("cpu"), *([torch.device("cuda")] if torch.cuda.is_available() else [])]


def has_bfloat16() -> bool:
    """Whether this CPU multiplies in bfloat16. Without that, torch imitates it at many times the cost."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))


@contextmanager
def scratch_home() -> Iterator[Home]:
    with tempfile.TemporaryDirectory(prefix="cbmlab-bench-") as folder:
        yield Home(Path(folder))


@contextmanager
def real_home(parser: argparse.ArgumentParser | None = None) -> Iterator[Home]:
    """A scratch home, or the one given as --home, whose stored features then save some minutes."""
    parser = parser or argparse.ArgumentParser()
    parser.add_argument("--home", help="Keep shards and features here, and reuse those that are.")
    given = parser.parse_args().home
    with scratch_home() as scratch:
        yield Home.locate(given) if given else scratch


def real_dataset(home: Home, name: str) -> dict[str, str]:
    """One of the real subsets, as an entry of a study's `datasets`."""
    data, folder = reference() / "data", home.path("benchmark-data")
    if not (folder / name).exists():
        with tarfile.open(data / f"{name}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return {
        "source": str(folder / name),
        "concepts": str(data / f"banks/{BANKS[name]}_concepts_gpt-4o_final.json"),
        "classes": str(data / f"banks/{BANKS[name]}_classes.txt"),
    }


def timed(work: Callable[[], Any], device: torch.device | None = None) -> tuple[float, Any]:
    """Seconds, and the result. On the CPU device they are the process's own, so other programs do not count."""
    clock = time.process_time if device and device.type == "cpu" else time.perf_counter
    wait = torch.cuda.synchronize if device and device.type == "cuda" else lambda: None
    wait()
    started = clock()
    result = work()
    wait()
    return clock() - started, result


def report(work: str, measured: str, target: str = "", met: bool = True) -> None:
    print(f"{work}: {measured}" + (f". Target {target}: {'met' if met else 'NOT MET'}" if target else ""), flush=True)
