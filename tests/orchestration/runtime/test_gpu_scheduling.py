"""Ray's logical GPUs: the scheduling of a GPU machine, with the computing done on whatever is here."""

import pytest
import ray
from generated import write_dataset

import orchestration
from orchestration.planning import resources
from orchestration.planning.resources import NodeType, Pool
from orchestration.runtime import cluster, ray_data


@pytest.mark.slow
def test_encoders_take_whole_gpus_and_trials_share_them(tmp_path, tiny_encoder, monkeypatch, on_ray):
    class OnCpu(Pool):
        device = "cpu"

    monkeypatch.setattr(cluster, "this_machine", lambda: NodeType(cpus=4, gpus=2))
    monkeypatch.setattr(resources, "Pool", OnCpu)
    monkeypatch.setitem(ray_data._JOBS_AT_ONCE, "cpu", ray_data._JOBS_AT_ONCE["cuda"])
    study = {"name": "g", "encoder": tiny_encoder, "datasets": {"d": write_dataset(tmp_path)}, "trials": 1, "seeds": 1}
    with cluster.Cluster() as embedded:
        embedded.connect()
        table = orchestration.run(study | {"methods": {"linear-probe": {}}}, home=tmp_path / "home")
        actors = [actor["ActorClassName"] for actor in ray._private.state.actors().values()]
        bundles = [group["bundles"][0] for group in ray.util.placement_group_table().values()]
    assert table.accuracy[0] > 0.6
    assert sum("_Actor" in name for name in actors) == 2
    assert {(bundle["CPU"], bundle["GPU"]) for bundle in bundles} == {(1, 0.25)}
