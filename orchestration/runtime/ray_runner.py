"""Handing a study's encoding and fits to a cluster. Ray is imported only once there is work for it."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

from cbm.errors import InputError
from orchestration.planning.plan import Plan
from orchestration.planning.resources import encoding_pool, trial_pool
from orchestration.progress import progress
from orchestration.runtime.cluster import Cluster
from orchestration.runtime.node_checks import NodeCheck, check_nodes, new_node_check
from orchestration.search.history import History
from orchestration.search.schedule import Schedule
from workloads.detection import annotations
from workloads.detection.info import Detection, copy_detector_to_home
from workloads.encoders.info import EncoderRef, copy_to_home
from workloads.features.encoding import EncodeJob
from workloads.trials.checkpoints import DEFAULT_SECONDS

_SECONDS_BETWEEN_COUNTS = 3


class Workers(ExitStack):
    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        super().__init__()
        self._cluster, self._home, self._resources = cluster, plan.home, plan.study.resources
        self._pool, self._size, self._counted = plan.trial_pool, plan.trial_pool.size, time.monotonic()

    def admit(self) -> None:
        """Refuse now, and not after hours of packing, a cluster whose nodes cannot do the work."""
        if self._cluster.external:
            _ = self._node_check

    def encode(self, plan: Plan) -> None:
        for name, jobs in plan.encode_jobs.items():
            self._stow(plan.encoders[name])  # Also with nothing to encode, since a fit may load it.
            self.run_jobs(plan.encoders[name], jobs)
        for work in plan.detections:
            if work.detection.name.startswith(annotations.PREFIX):
                data = plan.listings[work.dataset], plan.manifests[work.dataset]
                annotations.store_annotations(self._home, work.detection, *data, work.jobs)
                continue
            self.run_jobs(work.detection, work.jobs)

    def run_jobs(self, model: EncoderRef | Detection, jobs: Sequence[EncodeJob]) -> None:
        if jobs:
            node_check = self._node_check
            from orchestration.runtime.ray_data import encode

            self._stow(model)
            pool = encoding_pool(self._resources, self._cluster.nodes(), model.info.weight_bytes, len(jobs))
            grows = self._cluster.external and self._resources.encode_actors is None
            encode(node_check, model, jobs, pool, self._resources.encode_batch_size, grows)

    def search(self, histories: Sequence[History], on_change: Callable[[History], None]) -> None:
        schedule = Schedule(histories, self._pool.device)
        if not schedule.has_work():
            return
        node_check, seconds = self._node_check, self._resources.checkpoint_seconds
        from orchestration.runtime.ray_tune import run_schedule

        left = {history: sum(history.fits_left()) for history in histories}
        with progress("Searching and confirming", sum(left.values()), "fits") as bar:

            def advance(history: History) -> None:
                before, left[history] = left[history], sum(history.fits_left())
                bar.advance(before - left[history])
                on_change(history)

            schedule.on_change = advance
            run_schedule(node_check, schedule, self._pool, self._room, DEFAULT_SECONDS if seconds is None else seconds)

    def _stow(self, model: EncoderRef | Detection) -> None:
        if self._cluster.external or self._home.remote:
            copy_to_home(self._home, model) if isinstance(model, EncoderRef) else copy_detector_to_home(
                self._home, model.detector
            )

    @cached_property
    def _node_check(self) -> NodeCheck:
        self._cluster.connect()
        node_check = self.enter_context(new_node_check(self._home))
        if self._cluster.external:
            check_nodes(node_check)
        return node_check

    def _room(self) -> int:
        if self._cluster.external and time.monotonic() - self._counted > _SECONDS_BETWEEN_COUNTS:
            self._counted = time.monotonic()
            with suppress(InputError):  # Nodes have left, and the fits wait for others.
                self._size = trial_pool(self._resources, self._cluster.nodes()).size
        return self._size
