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
from orchestration.runtime.node_checks import Ticket, check_nodes, issuing_ticket
from orchestration.search.history import History
from orchestration.search.schedule import Schedule
from workloads.detection import annotations
from workloads.detection.info import Detection, stow_detector
from workloads.encoders.info import EncoderRef, stow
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
            _ = self._ticket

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
            ticket = self._ticket
            from orchestration.runtime.ray_data import encode

            self._stow(model)
            pool = encoding_pool(self._resources, self._cluster.nodes(), model.card.weight_bytes, len(jobs))
            grows = self._cluster.external and self._resources.encode_actors is None
            encode(ticket, model, jobs, pool, self._resources.encode_batch_size, grows)

    def search(self, histories: Sequence[History], on_change: Callable[[History], None]) -> None:
        schedule = Schedule(histories, self._pool.device)
        if not schedule.has_work():
            return
        ticket, seconds = self._ticket, self._resources.checkpoint_seconds
        from orchestration.runtime.ray_tune import run_schedule

        left = {history: sum(history.fits_left()) for history in histories}
        with progress("Searching and confirming", sum(left.values()), "fits") as bar:

            def advance(history: History) -> None:
                before, left[history] = left[history], sum(history.fits_left())
                bar.advance(before - left[history])
                on_change(history)

            schedule.on_change = advance
            run_schedule(ticket, schedule, self._pool, self._room, DEFAULT_SECONDS if seconds is None else seconds)

    def _stow(self, model: EncoderRef | Detection) -> None:
        if self._cluster.external or self._home.remote:
            stow(self._home, model) if isinstance(model, EncoderRef) else stow_detector(self._home, model.detector)

    @cached_property
    def _ticket(self) -> Ticket:
        self._cluster.connect()
        ticket = self.enter_context(issuing_ticket(self._home))
        if self._cluster.external:
            check_nodes(ticket)
        return ticket

    def _room(self) -> int:
        if self._cluster.external and time.monotonic() - self._counted > _SECONDS_BETWEEN_COUNTS:
            self._counted = time.monotonic()
            with suppress(InputError):  # Nodes have left, and the fits wait for others.
                self._size = trial_pool(self._resources, self._cluster.nodes()).size
        return self._size
