"""Each fault ends with the features and the full budget of a study that met none."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest
from machines import require_namespaces
from mirrors import with_mlflow
from mlflow import MlflowClient
from servers import SECRET, faulty, mlflow_server, upload
from sound_homes import assert_same, copied

import orchestration
from orchestration.tracking import tracker as tracking
from workloads import load_model
from workloads.storage.home import Home


def flip(path):
    data = bytearray(path.read_bytes())
    if path.suffix == ".json":  # A figure changes, and it still reads as JSON.
        place = [found.start() for found in re.finditer(rb"[1-8]", data)][-1]
        data[place] += 1
    else:
        data[-600 if path.suffix == ".safetensors" and len(data) > 2000 else len(data) // 3] ^= 0x10
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    "harms",
    [
        pytest.param(
            {
                "datasets/*": cut,
                "encoders/*.json": flip,
                "studies/*/d-linear*/*": cut,
                "studies/*/study.json": cut,
                "confirmations/linear*": flip,
                "models/coat*/model.safetensors": flip,
            },
            id="records",
        ),
        pytest.param(
            {"features/*/tokens/train*": flip, "features/*/text/*": cut, "shards/train*": cut, "trials/coat*": cut},
            id="features",
            marks=pytest.mark.slow,
        ),
    ],
)
@with_mlflow
def test_a_damaged_file_is_named_and_made_again(sound, tmp_path, caplog, harms):
    home = copied(sound, tmp_path, *(["studies"] if "shards/train*" in harms else []))
    # A cell's last trial, since a search that lost an earlier one goes on from another history.
    harmed = [max(home.root.glob(pattern), key=lambda path: path.stat().st_mtime) for pattern in harms]
    for path, harm in zip(harmed, harms.values(), strict=True):
        harm(path)
    home.path("mlflow.db").write_bytes(b"no database" * 500)
    orchestration.run(sound[0], home=home.root)
    assert_same(home, sound)
    for path in [*harmed, home.path("mlflow.db")]:
        assert path.name == "study.json" or f"{path} is damaged" in caplog.text


def test_a_full_disk_is_named_and_costs_no_finished_work(sound, tmp_path):
    require_namespaces()
    script = """
import subprocess, sys, torch
from pathlib import Path
from workloads.storage.home import Home
from workloads.sources.image_folders import list_images
from workloads.datasets.manifests import pack

home, listing = Home(Path(sys.argv[1])), list_images(Path(sys.argv[2]))
for options in ("size=200k", "remount,size=9m"):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", home.root], check=True)
    for work in (lambda: pack(home, listing), lambda: home.write_tensors("a", {"x": torch.ones(10**5)})):
        try:
            work()
        except ValueError as error:
            print(error)
print([path.name for path in home.root.rglob(".*")], home.names("shards"))
"""
    command = ["unshare", "--mount", sys.executable, "-c", script, tmp_path, sound[0]["datasets"]["d"]["source"]]
    *errors, end = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [error.partition(". Finished")[0] for error in errors] == [f"the disk of {tmp_path} is full"] * 2
    assert end == f"[] {sound[1].names('shards')}"


@pytest.mark.slow
def test_a_disk_that_fills_in_mid_search_stops_the_study_and_the_same_command_finishes_it(sound, tmp_path):
    require_namespaces()
    (tmp_path / "study.yaml").write_text(json.dumps(sound[0]))
    script = """
mkdir small && mount -t tmpfs -o size=40m none small
cbmlab run study.yaml --home small 2> errors &
until [ -n "$(ls small/trials)" ] || ! kill -0 $!; do sleep 0.02; done
while kill -0 $!; do cat /dev/zero >> small/ballast; sleep 0.02; done
wait $!
echo $? > status
rm small/ballast && cbmlab run study.yaml --home small && cp -r small after
"""
    done = subprocess.run(["unshare", "--mount", "bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    errors = (tmp_path / "errors").read_text()
    assert ((tmp_path / "status").read_text(), "Traceback" in errors) == ("2\n", False), errors
    assert f"the disk of {tmp_path}/small is full" in errors
    assert done.returncode == 0, done.stderr[-3000:]
    assert_same(Home(tmp_path / "after"), sound)


@pytest.mark.slow
def test_a_study_goes_on_while_mlflow_is_down_and_mlflow_catches_up(sound, tmp_path, monkeypatch, caplog):
    home, made, down = copied(sound, tmp_path, "studies", "confirmations"), [], [True]

    def fault(method, path):
        if path.endswith("runs/create"):
            made.append(path)
        return "mute" if len(made) == 2 and path.endswith("runs/create") else 503 if len(made) > 4 and down else None

    with mlflow_server(f"sqlite:///{tmp_path}/m.db", tmp_path) as server, faulty(server, fault) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address.replace("//", f"//me:{SECRET}@"))
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
        monkeypatch.setattr(tracking, "_SECONDS_BETWEEN_TRIES", 0)
        orchestration.run(sound[0], home=home.root)
        assert_same(home, sound)
        assert "MLflow is behind" in caplog.text
        client = MlflowClient(server)
        experiment = [client.get_experiment_by_name("s").experiment_id]
        assert "RUNNING" in {run.info.status for run in client.search_runs(experiment)}
        down.clear()
        orchestration.run(sound[0], home=home.root)
        runs = client.search_runs(experiment)
    assert Counter(run.data.tags["kind"] for run in runs) == {
        "trial": 4,
        "confirmation": 2,
        "leaderboard": 2,
        "summary": 1,
    }
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert SECRET not in caplog.text + str([run.data.tags for run in runs])


def test_a_model_on_s3_predicts(sound, bucket):
    upload(sound[1].path("models"), f"{bucket}/models")
    name, images = sound[1].names("models")[0], f"{sound[0]['datasets']['d']['source']}/test"
    assert load_model(f"{bucket}/{name}", home=bucket).predict(images) == load_model(sound[1].path(name)).predict(
        images
    )
