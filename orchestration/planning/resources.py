"""Sizing the two pools of workers, and refusing a request that no machine could ever meet."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import joblib

from search_spaces.study_file.refusals import refusal
from search_spaces.study_file.sections import Resources
from workloads.encoders.gpus import gpu_fault, usable_gpus

_TRIAL_GPUS = 0.25
_MOST_DECODERS = 32


@dataclass(frozen=True)
class NodeType:
    """Machines that are up, or that the autoscaler may start."""

    cpus: float
    gpus: float
    memory: float = math.inf
    count: int = 1


@dataclass(frozen=True)
class Pool:
    size: int
    cpus: int
    gpus: float
    """`cpus` and `gpus` are each worker's share."""

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


def this_machine() -> NodeType:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return NodeType(joblib.cpu_count(), usable_gpus(), memory)


def chosen(resources: Resources, name: str) -> tuple[str, str]:
    """The chosen `runner` or `device`, and where it was set: in the study, or else in a CBMLAB_ variable."""
    key, value = f"resources.{name}", getattr(resources, name)
    if value == "auto":
        key = f"CBMLAB_{name.upper()}"
        value, choices = os.environ.get(key) or "auto", get_args(Resources.model_fields[name].annotation)
        if value not in choices:
            raise refusal(key, value, f"It should be {', '.join(choices[:-1])} or {choices[-1]}.")
    return value, key


def gpu_warning(resources: Resources, nodes: Sequence[NodeType]) -> str | None:
    """A warning if the work runs on CPUs only because torch cannot use this machine's GPU."""
    if chosen(resources, "device")[0] == "auto" and not any(node.gpus for node in nodes) and (fault := gpu_fault()):
        return f"This machine's GPU cannot be used, so the work runs on CPUs: {fault}."
    return None


def trial_pool(resources: Resources, nodes: Sequence[NodeType]) -> Pool:
    gpus = _gpus(resources, nodes, "trial_gpus", _TRIAL_GPUS)
    return _pool(nodes, resources.concurrent_trials, "concurrent_trials", resources.trial_cpus or 1, "trial_cpus", gpus)


def encoding_pool(resources: Resources, nodes: Sequence[NodeType], weight_bytes: int = 0, jobs: int = 2**30) -> Pool:
    """Size the pool that encodes. Each GPU gets one actor, which decodes images on its share of the cores.

    Without GPUs, one actor for each core is fastest. There are fewer actors, with more cores each, if there are too
    few jobs to go round or too little memory for so many copies of the model.
    """
    gpus = _gpus(resources, nodes, "encode_gpus", 1.0)
    usable = [node for node in nodes if node.cpus >= 1 and node.gpus >= gpus] or [NodeType(1, gpus)]
    if gpus:
        cpus = min(_MOST_DECODERS, *(int(node.cpus * gpus / node.gpus) for node in usable))
    else:
        footprint = 2**30 + 3 * weight_bytes
        for_memory = max(math.ceil(node.cpus / max(1, min(node.cpus, node.memory / footprint) // 1)) for node in usable)
        for_jobs = sum(node.cpus * node.count for node in usable) // min(resources.encode_actors or jobs, jobs)
        cpus = int(min(max(for_jobs, 1 if resources.encode_actors else for_memory), *(node.cpus for node in usable)))
        while cpus > 1 and _room(nodes, cpus, 0) < (resources.encode_actors or 1):
            cpus -= 1
    cpus = resources.encode_cpus or max(1, cpus)
    pool = _pool(nodes, resources.encode_actors, "encode_actors", cpus, "encode_cpus", gpus)
    return Pool(min(pool.size, jobs), pool.cpus, pool.gpus)


def _gpus(resources: Resources, nodes: Sequence[NodeType], key: str, default: float) -> float:
    device, device_key = chosen(resources, "device")
    present = any(node.gpus for node in nodes)
    if device == "cuda" and not present and (fault := gpu_fault()):
        raise refusal(device_key, device, f"This machine's GPU cannot be used: {fault}. Upgrade it, or use cpu.")
    if device == "cuda" and not present:
        raise refusal(device_key, device, "No machine here has a GPU or can be started with one. Use auto or cpu.")
    asked = getattr(resources, key)
    if device == "cpu" or not present:
        if asked:
            cause = f"{device_key} is cpu" if device == "cpu" else "No machine here has a GPU"
            raise refusal(f"resources.{key}", asked, f"{cause}. Remove it.")
        return 0.0
    return default if asked is None else asked


def _pool(nodes: Sequence[NodeType], size: int | None, size_key: str, cpus: int, cpus_key: str, gpus: float) -> Pool:
    room = _room(nodes, cpus, gpus)
    if not room:
        most = max((node.cpus for node in nodes if node.gpus >= gpus), default=0)
        kind = "GPU machine" if gpus else "machine"
        raise refusal(f"resources.{cpus_key}", cpus, f"The largest {kind} has {most:g} CPUs. Ask for no more.")
    if size and size > room:
        each = f"{cpus} CPU" + (f" and {gpus:g} GPU" if gpus else "")
        raise refusal(f"resources.{size_key}", size, f"At {each} each there is room for {room}. Lower it.")
    return Pool(size or room, cpus, gpus)


def _room(nodes: Sequence[NodeType], cpus: int, gpus: float) -> int:
    # A worker's share cannot span two GPUs.
    return sum(
        node.count * int(min(node.cpus // cpus, node.gpus * int(1 / gpus + 1e-9) if gpus else math.inf))
        for node in nodes
    )
