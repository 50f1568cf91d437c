"""The driver killed at each stage in turn, and all the while watched for any address but loopback."""

import json
import re
import sys

import psutil
import pytest
from generated import write_dataset
from machines import private_network
from mlflow import MlflowClient
from servers import end, program, wait_until

from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from orchestration.tracking.store import tracking_uri


@pytest.mark.slow
def test_a_killed_driver_loses_nothing_and_embedded_ray_contacts_nothing(tmp_path, home, tiny_encoder, on_ray):
    dataset = write_dataset(tmp_path, {"train": 900, "val": 10, "test": 10})
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": dataset}, "trials": 8, "seeds": 8}
    (tmp_path / "study.yaml").write_text(json.dumps(study | {"methods": {"linear-probe": {}}}))
    watch = [program("strace"), "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-e", "signal=none"]
    command = [sys.executable, "-m", "orchestration", "run", tmp_path / "study.yaml", "--home", home.root]

    def files(pattern):
        return {path: path.stat().st_mtime_ns for path in home.root.glob(f"{pattern}/[!.]*")}

    kept, counts = {}, {}
    with private_network(), (tmp_path / "log").open("w") as log:
        for stage in ("shards", "features/*/pooled", "studies/*/d-*", "confirmations", None):
            traced = psutil.Popen([*watch, "-A", "-o", tmp_path / "calls", *command], stdout=log, stderr=log)
            if stage is None:
                assert traced.wait(600) == 0, (tmp_path / "log").read_text()
                break
            wait_until(lambda stage=stage, traced=traced: files(stage) or traced.poll() is not None, pause=0.005)
            assert traced.poll() is None, (tmp_path / "log").read_text()
            family = traced.children(recursive=True)
            family[0].kill()
            try:
                traced.wait(90)  # strace ends with the last of Ray's processes.
            except psutil.TimeoutExpired:
                pytest.fail(f"left behind: {[p.cmdline() for p in family if p.is_running()]}")
            finally:
                end(family)
            counts[stage] = len(files(stage))
            kept |= files("shards") | files("features/*/pooled") | files("trials") | files("confirmations")

    assert all(count < len(files(stage)) for stage, count in counts.items())
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert {path.stem for path in files("features/*/pooled")} == {path.stem for path in files("shards")}
    (history,) = read_histories(home, stored_study(home, "s"))
    assert [trial.number for trial in history.trials] == list(range(1, 9))
    assert len({record.key for record in (*history.counted, *history.confirmations())}) == 16
    client = MlflowClient(tracking_uri(home))
    runs = client.search_runs([client.get_experiment_by_name("s").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 18

    calls = (tmp_path / "calls").read_text()
    named = r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"'
    reached = {found for line in calls.splitlines() if "bind(" not in line for found in re.findall(named, line)}
    assert "127.0.0.1" in {address.removeprefix("::ffff:") for address in reached} <= {"127.0.0.1", "::1"}
