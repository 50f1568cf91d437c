"""Saying what a job on a cluster waits for, since Ray leaves work that no node can take pending without a word."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from orchestration.progress import say

if TYPE_CHECKING:
    from ray.autoscaler.v2.schema import ClusterStatus

_SECONDS_BETWEEN_LOOKS = 20.0
_RECENT_SECONDS = 300
"""How long a failed launch is still a reason. Ray keeps it in the status for longer."""


@contextmanager
def reporting_waits() -> Iterator[None]:
    """While the block runs, say what its work waits for. Each wait is reported once, if two polls in a row find it."""
    over = threading.Event()

    def watch() -> None:
        before = said = None
        while not over.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                found = waits_for(_status())
            except Exception as error:  # The work goes on, and meets any real fault of the cluster by itself.
                found = f"The cluster's status cannot be read ({type(error).__name__}). Try `ray status`."
            if found and found == before and found != said:
                say(said := found)
            before = found

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def waits_for(status: "ClusterStatus") -> str | None:
    """The resources that pending work asks for and why no node gives them, in words. None if nothing is pending."""
    demands = (*status.resource_demands.ray_task_actor_demand, *status.resource_demands.placement_group_demand)
    shapes = {
        " and ".join(f"{amount:g} {name}" for name, amount in sorted(asked.bundle.items()))
        for demand in demands
        for asked in demand.bundles_by_count
    } - {""}
    if not shapes:
        return None
    recent = time.time() - _RECENT_SECONDS
    failed = {launch.ray_node_type_name for launch in status.failed_launches if (launch.failed_ts_s or 0) > recent}
    starting = {node.ray_node_type_name for node in status.pending_nodes}
    starting |= {launch.ray_node_type_name for launch in status.pending_launches} - failed
    reasons = [f"Ray is starting {', '.join(sorted(starting))}."] if starting else []
    if failed:
        reasons.append(
            f"Ray could not launch {', '.join(sorted(failed))}, and keeps trying. The cloud's reason, such as no spot "
            "capacity or too low a quota, is in /tmp/ray/session_latest/logs/monitor.log on the head."
        )
    why = " ".join(reasons) or "No node has that free, and none is starting. `ray status` lists the nodes."
    return f"Some work waits for a node with {', or '.join(sorted(shapes))}. {why}"


def _status() -> "ClusterStatus":
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    return get_cluster_status(ray.get_runtime_context().gcs_address)
