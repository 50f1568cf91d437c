"""Each fault ends with the features and the full budget of a study that met none."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import ray
import torch
from generated import write_dataset
from machines import require_namespaces
from mlflow import MlflowClient
from servers import SECRET, faulty, mlflow_server, upload

import orchestration
from cbm.errors import InputError, WorkerLost
from orchestration.results.leaderboard import read_histories
from orchestration.runtime import ray_data as encode
from orchestration.runtime import ray_tune as tuner
from orchestration.runtime.cluster import Cluster
from orchestration.search.cells import stored_study
from orchestration.search.schedule import Schedule
from orchestration.tracking import tracker as tracking
from orchestration.tracking.store import tracking_uri
from workloads import load_model
from workloads.storage.home import Home
from workloads.trials.records import Job

METHODS = {"coat-cbm": {"query_dim": 8, "epochs": 12, "batch_size": 8, "patience": None}, "linear-probe": {}}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with Cluster() as cluster:
        cluster.connect()
        yield


@pytest.fixture(scope="module")
def sound(cluster, tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("sound")
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": write_dataset(folder)}, "methods": METHODS}
    study |= {"trials": 2, "seeds": 1, "resources": {"concurrent_trials": 1, "encode_actors": 1}}
    orchestration.run(study, home=folder / "home")
    return study, Home(folder / "home")


def copied(sound, folder, *without):
    return Home(shutil.copytree(sound[1].root, folder / "home", ignore=shutil.ignore_patterns("mlflow*", *without)))


def assert_same(home, sound, name="s"):
    def features(home):
        kinds = [kind for kind in home.names(*home.names("features")) if not kind.endswith("text")]
        return {file: home.read_tensors(file)[0]["features"] for kind in kinds for file in home.names(kind)}

    def fits(home, name):
        found = read_histories(home, stored_study(home, name))
        records = [record for h in found for record in (*(t.record for t in h.trials), *h.confirmations())]
        return sorted((r.key, r.curve, r.metrics["val/accuracy"], r.metrics.get("test/accuracy")) for r in records)

    torch.testing.assert_close(features(home), features(sound[1]), atol=0, rtol=0)
    assert fits(home, name) == fits(sound[1], "s")
    assert len(fits(home, name)) == 6


def test_killed_workers_are_replaced_and_a_long_fit_goes_on_from_its_checkpoint(sound, home, tmp_path, monkeypatch):
    class Mortal(encode._Actor):
        def _count_try(self, job):
            super()._count_try(job)
            if job.shard and job.shard.startswith("val") and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    report, killed = Schedule.report, []

    def kill_once(self, fit, point):
        if point[0] == 5 and not killed:
            actors = ray._private.state.actors().values()
            (actor,) = [a for a in actors if a["State"] == "ALIVE" and "Func" in a["ActorClassName"]]
            killed.append(fit.job.key)
            os.kill(actor["Pid"], signal.SIGKILL)
        return report(self, fit, point)

    monkeypatch.setattr(encode, "_Actor", Mortal)
    monkeypatch.setattr(Schedule, "report", kill_once)
    orchestration.run(sound[0] | {"resources": sound[0]["resources"] | {"checkpoint_seconds": 0}}, home=home.root)
    assert (tmp_path / "died").exists()
    assert_same(home, sound)
    assert home.names("cache/checkpoints") == []
    resumed = json.loads(home.path(f"trials/{killed[0]}.json").read_text())
    assert resumed["facts"]["resumed"] == 1


@pytest.mark.slow
def test_input_that_always_kills_its_worker_fails_by_name(sound, tmp_path, monkeypatch):
    class Doomed(encode._Actor):
        def _count_try(self, job):
            super()._count_try(job)
            os.kill(os.getpid(), signal.SIGKILL)

    def doomed(node_check, pool, seconds, config):
        Job.model_validate_json(config["job"])
        os.kill(os.getpid(), signal.SIGKILL)

    home = copied(sound, tmp_path, "trials", "studies")
    with (
        monkeypatch.context() as patch,
        pytest.raises(WorkerLost, match=r"coat-cbm on d \(coat-cbm-\w+\) died 3 times"),
    ):
        patch.setattr(tuner, "_fit", doomed)
        orchestration.run(sound[0], home=home.root)
    (lost,) = home.root.glob("features/*/pooled/val-*")
    lost.unlink()
    monkeypatch.setattr(encode, "_Actor", Doomed)
    with pytest.raises(WorkerLost, match=f"the shard {lost.stem} killed its actor 3 times"):
        orchestration.run(sound[0], home=home.root)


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


@pytest.mark.slow
def test_two_studies_at_once_share_one_home(sound, home, tmp_path):
    joining = {
        "RAY_ADDRESS": ray.get_runtime_context().gcs_address,
        "RAY_AUTH_TOKEN": ray._raylet.AuthenticationTokenLoader.instance().get_raw_token(),
    }
    (tmp_path / "study.yaml").write_text(json.dumps(sound[0]))
    command = [sys.executable, "-m", "orchestration", "run", tmp_path / "study.yaml", "--home", home.root, "--set"]
    options = {"env": os.environ | joining, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = {name: subprocess.Popen([*command, f"name={name}"], **options) for name in "ab"}
    for name, process in processes.items():
        errors = process.communicate(timeout=600)[1]
        assert process.returncode == 0, errors
        assert {line.split()[0] for line in errors.splitlines()} <= {"Loading", "Packing", "Encoding", "Searching"}
        assert_same(home, sound, name)
    client = MlflowClient(tracking_uri(home))
    assert [len(client.search_runs([client.get_experiment_by_name(name).experiment_id])) for name in "ab"] == [9, 9]


def test_a_home_that_the_workers_cannot_reach_is_refused_before_anything_is_packed(sound, bucket, tmp_path):
    dataset = upload(Path(sound[0]["datasets"]["d"]["source"]).parent / "images", f"{bucket}/images")
    study = sound[0] | {"datasets": {"d": {"source": dataset}}, "methods": {"majority": {}}}
    # Ray started before the keys were set, so its workers have none.
    with pytest.raises(InputError, match=r"the node .* cannot reach the home"):
        orchestration.run(study, home=f"{bucket}/home")
    assert Home.locate(f"{bucket}/home").names("shards") == []
    with pytest.raises(InputError, match="the home lies in the job's temporary folder"):
        orchestration.run(study, home=tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/home")


def test_a_model_on_s3_predicts(sound, bucket):
    upload(sound[1].path("models"), f"{bucket}/models")
    name, images = sound[1].names("models")[0], f"{sound[0]['datasets']['d']['source']}/test"
    assert load_model(f"{bucket}/{name}", home=bucket).predict(images) == load_model(sound[1].path(name)).predict(
        images
    )
