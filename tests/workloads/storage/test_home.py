import uuid

import pytest
import torch

from cbm.errors import InputError
from orchestration.housekeeping.leftovers import tidy
from orchestration.search.run_state import working_in
from orchestration.stages.recovery import with_recovery
from workloads.datasets.sampling import Sampling
from workloads.storage.hashing import named
from workloads.storage.home import Home


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(home):
    home.write("things/a.json", Sampling(seed=1))
    with pytest.raises(KeyboardInterrupt), home.at("things/a.json").writing() as path:
        path.write_text("{")
        assert home.names("things") == ["things/a.json"]
        raise KeyboardInterrupt
    assert home.read("things/a.json", Sampling).seed == 1
    assert len(list(home.path("things").iterdir())) == 1


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2, "seed": 1}', "Upgrade"), ('{"seed": 1}', "damaged"), ('{"form', "damaged")]
)
def test_a_newer_or_damaged_file_is_never_trusted(home, text, message):
    with home.at("a.json").writing() as path:
        path.write_text(text)
    with pytest.raises(InputError, match=message):
        home.read("a.json", Sampling)


def test_truncated_tensors_are_never_trusted(home):
    home.write_tensors("a.safetensors", {"x": torch.ones(100)})
    home.path("a.safetensors").write_bytes(home.path("a.safetensors").read_bytes()[:-8])
    with pytest.raises(InputError, match=r"a\.safetensors is damaged"):
        home.read_tensors("a.safetensors")


def test_a_users_name_cannot_leave_its_folder():
    assert named("../../Etc/$(x)", 1).rpartition("-")[0] == "etc-x"
    assert named("猫", "猫") != named("犬", "犬")


def test_the_home_is_the_argument_then_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("CBMLAB_HOME", str(tmp_path / "a"))
    assert (Home.locate().root, Home.locate(tmp_path / "b").root) == (tmp_path / "a", tmp_path / "b")
    with pytest.raises(InputError, match="neither a path nor an s3:// address"):
        Home.locate("gs://bucket/home")


def test_partial_files_are_swept_only_while_no_other_job_runs(home):
    def left_by_a_new_job():
        tidy(home)
        return sorted(path.name for path in home.path("shards").iterdir())

    partial = f".{uuid.uuid4().hex}.partial"
    home.write_bytes("shards/kept.tar", b"")
    with working_in(home):
        home.path(f"shards/{partial}").touch()
        assert left_by_a_new_job() == [partial, "kept.tar"]
    assert left_by_a_new_job() == ["kept.tar"]


def test_a_file_that_is_damaged_again_ends_the_recovery(home):
    def work():
        raise home.damaged("trials/a.json", "it is cut short")

    with pytest.raises(InputError, match="still damaged"):
        with_recovery(home, work)
