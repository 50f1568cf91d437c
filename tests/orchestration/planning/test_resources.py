import pytest

from cbm.errors import InputError
from orchestration.planning.resources import NodeType, Pool, encoding_pool, gpu_warning, this_machine, trial_pool
from orchestration.runtime import node_checks
from search_spaces.study_file.sections import Resources

LAPTOP = [NodeType(cpus=8, gpus=0, memory=16 * 2**30)]
CLUSTER = [NodeType(cpus=4, gpus=0), NodeType(cpus=48, gpus=4, count=3)]


def test_without_gpus_every_core_is_used():
    assert trial_pool(Resources(), LAPTOP) == Pool(8, 1, 0)
    assert encoding_pool(Resources(), LAPTOP, weight_bytes=10**8) == Pool(8, 1, 0)
    assert encoding_pool(Resources(), LAPTOP, weight_bytes=2**30) == Pool(4, 2, 0)
    assert encoding_pool(Resources(), LAPTOP, jobs=2) == Pool(2, 4, 0)
    assert encoding_pool(Resources(encode_actors=1), LAPTOP) == Pool(1, 8, 0)


def test_every_gpu_that_can_be_started_is_used_with_its_share_of_cores():
    assert encoding_pool(Resources(), CLUSTER) == Pool(12, 12, 1)
    assert trial_pool(Resources(), CLUSTER) == Pool(48, 1, 0.25)
    assert trial_pool(Resources(trial_gpus=0.4), CLUSTER).size == 24
    assert trial_pool(Resources(trial_gpus=0), CLUSTER) == Pool(148, 1, 0)
    assert encoding_pool(Resources(device="cpu"), CLUSTER).device == "cpu"


@pytest.mark.parametrize(
    ("asked", "nodes", "message"),
    [
        ({"device": "cuda"}, LAPTOP, "resources.device is 'cuda'. No machine"),
        ({"trial_gpus": 0.5}, LAPTOP, "resources.trial_gpus is 0.5. No machine"),
        ({"encode_gpus": 1, "device": "cpu"}, CLUSTER, "resources.device is cpu"),
        ({"trial_cpus": 9}, LAPTOP, "resources.trial_cpus is 9. The largest machine has 8"),
        ({"encode_cpus": 64}, CLUSTER, "resources.encode_cpus is 64. The largest GPU machine has 48"),
        ({"encode_actors": 13}, CLUSTER, "room for 12"),
        ({"concurrent_trials": 5, "trial_cpus": 2}, LAPTOP, "room for 4"),
    ],
)
def test_a_request_that_could_never_be_met_is_refused(asked, nodes, message):
    with pytest.raises(InputError, match=message):
        trial_pool(Resources(**asked), nodes)
        encoding_pool(Resources(**asked), nodes)


def test_the_variable_sets_the_device_unless_the_study_does(monkeypatch):
    monkeypatch.setenv("CBMLAB_DEVICE", "cuda")
    with pytest.raises(InputError, match="CBMLAB_DEVICE is 'cuda'"):
        trial_pool(Resources(), LAPTOP)
    assert trial_pool(Resources(device="cpu"), LAPTOP).device == "cpu"


def test_a_driver_too_old_for_torch_is_named_here_and_on_a_worker(monkeypatch, home):
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match=r"resources\.device is 'cuda'.*driver 580 or later"):
        trial_pool(Resources(device="cuda"), [this_machine()])
    assert trial_pool(Resources(device="cpu"), [this_machine()]).device == "cpu"
    assert gpu_warning(Resources(device="cpu"), [this_machine()]) is None
    assert {pool(Resources(), [this_machine()]).device for pool in (trial_pool, encoding_pool)} == {"cpu"}
    assert "driver 580 or later" in gpu_warning(Resources(), [this_machine()])
    with node_checks.new_node_check(home) as check:
        check.run()  # A worker with no GPU of its own does not mind.
    monkeypatch.setattr(node_checks, "_holds_a_gpu", lambda: True)
    with node_checks.new_node_check(home) as check, pytest.raises(InputError, match=r"the node .* 580 or later"):
        check.run()
