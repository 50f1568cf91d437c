"""What a waiting job says, from the messages that Ray's head would send."""

import threading
import time

import pytest
from ray.autoscaler.v2.schema import Stats
from ray.autoscaler.v2.utils import ClusterStatusParser
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

from orchestration.runtime import waiting

SHARE = {"resources_bundle": {"GPU": 0.25, "CPU": 1}}
ACTOR = {"pending_resource_requests": [{"request": SHARE, "count": 3}]}
TRIAL = {"pending_gang_resource_requests": [{"requests": [SHARE]}]}
SPOT = {"ray_node_type_name": "gpu-spot"}


def status(pending, **autoscaler):
    reply = GetClusterStatusReply(cluster_resource_state=pending, autoscaling_state=autoscaler)
    return ClusterStatusParser.from_get_cluster_status_reply(reply, Stats())


@pytest.mark.parametrize("pending", [ACTOR, TRIAL])
def test_a_wait_names_its_resources_and_its_cause(pending):
    def said(failed_ago, **more):
        failed = [SPOT | {"failed_ts": int(time.time()) - failed_ago}]
        return waiting.waits_for(status(pending, failed_instance_requests=failed, **more))

    assert said(3600).startswith("Some work waits for a node with 1 CPU and 0.25 GPU. No node has that free")
    assert said(3600, pending_instances=[SPOT]).endswith("Ray is starting gpu-spot.")
    assert "0.25 GPU. Ray could not launch gpu-spot" in said(5, pending_instance_requests=[SPOT])
    assert waiting.waits_for(status({}, pending_instances=[SPOT])) is None


def test_only_a_wait_that_lasts_is_said_and_only_once(monkeypatch):
    looks, over, said = [status(ACTOR, pending_instances=[SPOT]), *[status(TRIAL)] * 4], threading.Event(), []

    def look():
        if looks:
            return looks.pop(0)
        over.set()
        return status({})

    monkeypatch.setattr(waiting, "_status", look)
    monkeypatch.setattr(waiting, "say", said.append)
    monkeypatch.setattr(waiting, "_SECONDS_BETWEEN_LOOKS", 0.01)
    with waiting.reporting_waits():
        assert over.wait(30)
    assert said == [waiting.waits_for(status(TRIAL))]
