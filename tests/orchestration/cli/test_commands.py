"""The commands as a user runs them, each in a process of its own."""

import ipaddress
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import time

import mlflow
import psutil
import pytest
import yaml
from browser import browsing, find_the_failure, find_the_verdict, read_as_a_user, serving
from generated import write_dataset
from mirrors import with_mlflow
from mlflow import MlflowClient
from typer.testing import CliRunner

from orchestration.cli import app
from orchestration.tracking.store import tracking_uri

COMMAND = [sys.executable, "-m", "orchestration"]
CONTRACT = "dataset row method encoder shots classes accuracy accuracy_std cea concepts seeds trials params model runs"
TOO_STRICT = "methods.too-strict={method: ps-cbm, confidence_threshold: 1.0}"
"""A row that keeps no concept in any trial."""


def cbmlab(*arguments, status=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stderr
    return done


def rows_of(name, home):
    return {
        (r["dataset"], r["row"]): r
        for r in json.loads(cbmlab("leaderboard", name, "--home", home, "--format", "json").stdout)
    }


@pytest.fixture
def study(tmp_path, tiny_encoder):
    write_dataset(tmp_path)
    content = {
        "name": "tints",
        "encoder": tiny_encoder,
        "datasets": {"d": {"source": "images", "concepts": "bank.json"}},
        "methods": {"ps-cbm": {"steps": 100}, "majority": {}},
        "trials": 2,
        "seeds": 2,
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(content))
    return tmp_path / "study.yaml"


def test_plan_counts_the_work_and_writes_nothing(study, home):
    result = CliRunner().invoke(app, ["plan", str(study), "--home", str(home.root)])
    assert "d: 96 images to pack" in result.stdout
    assert (
        f"96 images and 8 texts to encode, {(96 * 32 + 96 * 24) * 2 / 1000:.3g} kB (embedding, pooled)" in result.stdout
    )
    assert "d: 3 trials and 4 confirmation fits" in result.stdout
    assert not home.root.exists()
    assert "96 images in 3 shards" in CliRunner().invoke(app, ["pack", str(study), "--home", str(home.root)]).stdout
    assert "d: 0 images to pack" in CliRunner().invoke(app, ["plan", str(study), "--home", str(home.root)]).stdout


def test_plan_counts_only_the_shots_that_will_be_used(study, home):
    arguments = ["plan", str(study), "--home", str(home.root), "--set", "shots=1", "--set", "class_counts=2"]
    # Two classes of 6 + 6 held-out images, and one shot of each for the search and each of two seeds.
    assert 24 + 2 <= int(re.search(r"(\d+) images and", CliRunner().invoke(app, arguments).stdout)[1]) <= 24 + 6


def test_a_study_that_the_disk_cannot_hold_is_refused_before_anything_is_packed(study, home, monkeypatch):
    monkeypatch.setattr("orchestration.planning.disk.free_bytes", lambda home: 100_000)
    planned = re.search(
        r"The home needs (\S+ kB) more", CliRunner().invoke(app, ["plan", str(study), "--home", str(home.root)]).stdout
    )[1]
    result = CliRunner().invoke(app, ["run", str(study), "--home", str(home.root)])
    assert (result.exit_code, home.names("shards")) == (2, [])
    assert f"needs {planned} more in {home.root}, whose disk has 100 kB free" in result.stderr
    CliRunner().invoke(app, ["pack", str(study), "--home", str(home.root)])
    packed = sum(path.stat().st_size for path in home.path("shards").iterdir())
    assert float(planned.split()[0]) * 1000 == pytest.approx(packed, rel=0.15)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("methods.coat-cbm.patch_grid=4", "it has only 4 × 4 patches"),
        ("trails=3", "Did you mean 'trials'?"),
        ("encoder=ViT-L14/openai", "Did you mean 'ViT-L-14/openai'?"),
        ("scorer=local-dir:nowhere", "must hold open_clip_config.json"),
        ("resources.trial_cpus=100000", "Ask for no more"),
        ("datasets.d.source=nowhere", "datasets.d.source: "),
        ("datasets.d.concepts=null", "Give a concept bank for 'ps-cbm'"),
        ("datasets.e={}", "datasets.e.source is missing"),
        ("class_counts=[5]", "only 4 classes"),
    ],
)
def test_a_mistake_is_one_line_and_status_2_before_anything_starts(study, home, override, message):
    result = CliRunner().invoke(app, ["run", str(study), "--home", str(home.root), "--set", override])
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert not home.root.exists()


@with_mlflow
def test_a_failed_row_is_named_after_the_table_and_gives_status_1(study, home):
    arguments = ["run", str(study), "--home", str(home.root), "--set", "methods.ps-cbm=false", "--set", "seeds=1"]
    result = CliRunner().invoke(app, [*arguments, "--set", TOO_STRICT])
    assert result.exit_code == 1
    assert "majority is the only black box with a result" in result.stdout
    assert result.stderr.endswith("error: there is no result for too-strict on d. The notes above say why.\n")

    client = MlflowClient(tracking_uri(home))
    experiment = client.get_experiment_by_name("tints")
    assert "1 row failed: 'too-strict'" in experiment.tags["mlflow.note.content"]
    (run,) = client.search_runs([experiment.experiment_id], "tags.kind = 'leaderboard' and status = 'FAILED'")
    assert run.data.tags["mlflow.note.content"].startswith("too-strict failed. Note: no trial gave a model")
    assert "confidence_threshold" in run.data.tags["reason"]
    assert CliRunner().invoke(app, arguments).exit_code == 0


@pytest.mark.slow
def test_a_run_stays_on_loopback_and_prints_only_its_own_lines(study, tmp_path, on_ray):
    home, addresses, family = tmp_path / "my home", set(), set()
    process = psutil.Popen(
        [*COMMAND, "run", study, "--home", home], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while process.poll() is None:
        try:
            family |= {process, *process.children(recursive=True)}
            for member in filter(psutil.Process.is_running, family):
                addresses |= {end.ip for link in member.net_connections() for end in (link.laddr, link.raddr) if end}
        except psutil.Error:
            pass  # It ended as we looked.
        time.sleep(0.3)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    assert {line.split()[0] for line in errors.splitlines()} == {
        "Loading",
        "Packing",
        "Starting",
        "Encoding",
        "Searching",
    }
    assert output.strip().startswith("d: 4 classes")
    assert shlex.split(output.splitlines()[-1])[-3:] == ["ui", "--home", str(home)]

    rows = rows_of("tints", home)
    assert rows["d", "ps-cbm"].keys() >= set(CONTRACT.split())
    assert rows["d", "ps-cbm"]["model"] == rows["d", "ps-cbm"]["runs"][0]["model"]
    again = cbmlab("run", study, "--home", home)
    assert (again.stdout, again.stderr) == (output, "")
    missing = CliRunner().invoke(app, ["leaderboard", "tint", "--home", str(home)])
    assert (missing.exit_code, "Did you mean 'tints'?" in missing.stderr) == (2, True)


@pytest.mark.slow
def test_a_python_program_gets_its_environment_back(study, home, on_ray):
    script = """
import json, os, sys, orchestration
before = dict(os.environ)
orchestration.run(sys.argv[1], sys.argv[2])
print(json.dumps([before, dict(os.environ), "ray" in sys.modules]))
"""
    unset = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "AWS_"))}
    done = subprocess.check_output([sys.executable, "-c", script, study, home.root], env=unset)
    before, after, used_ray = json.loads(done)
    assert (after, used_ray) == (before, True)


@pytest.mark.slow
def test_ctrl_c_keeps_finished_trials_and_leaves_no_process(study, home, on_ray):
    arguments = ["run", study, "--home", home.root, "--set", "trials=30"]
    process = psutil.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs, such as a CI run, deaf to Ctrl-C, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(home.names("trials")) < 3 and process.poll() is None:
        time.sleep(0.05)
    family = process.children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert "the same command goes on" in process.communicate(timeout=120)[1]
    left = psutil.wait_procs(family, timeout=20)[1]
    assert [member for member in left if member.status() != psutil.STATUS_ZOMBIE] == []
    kept = {name: home.path(name).read_bytes() for name in home.names("trials")}
    cbmlab(*arguments, "--set", "resources.runner=in-process")
    assert rows_of("tints", home.root)["d", "ps-cbm"]["trials"] == 30
    assert {name: home.path(name).read_bytes() for name in kept} == kept


@pytest.fixture(scope="module")
def lite_home(tmp_path_factory):
    return tmp_path_factory.mktemp("lite-home")


@pytest.mark.slow
def test_the_demo_runs_and_a_browser_finds_its_results_in_a_rebuilt_ui(lite_home, tmp_path, on_ray):
    cbmlab("demo", "--home", lite_home, "--set", "trials=2", "--set", "seeds=1", "--set", TOO_STRICT, status=1)
    rows = rows_of("demo", lite_home)
    for method in ("ps-cbm", "coat-cbm", "linear-probe"):
        assert rows["digits", method]["accuracy"] > 0.9
        assert rows["generated-scenes", method]["accuracy"] > 0.7

    (lite_home / "mlflow.db").unlink()
    with serving([*COMMAND, "ui", "--home", lite_home]) as (address, link), browsing(address) as page:
        find_the_verdict(page, address, tmp_path)
        read_as_a_user(page, link, rows, tmp_path)
        find_the_failure(page, link, "too-strict / digits", rows["digits", "too-strict"], tmp_path)
        # As from the far end of a forwarded port, where the home's files cannot be read.
        client = MlflowClient(address)
        runs = client.search_runs(["1"], "tags.kind = 'leaderboard' and tags.row = 'ps-cbm'")
        assert {run.info.artifact_uri.partition(":")[0] for run in runs} == {"mlflow-artifacts"}
        model = mlflow.pyfunc.load_model(client.download_artifacts(runs[0].info.run_id, "model", str(tmp_path)))
        assert len(model.predict([tmp_path / "0-verdict.png"])) == 1


@pytest.mark.slow
def test_a_cut_down_cifar10_study_comes_near_the_reference(reference, lite_home, tmp_path):
    with tarfile.open(reference / "data/cifar10.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    banks = reference.resolve() / "data/banks"
    dataset = {
        "source": "cifar10",
        "concepts": str(banks / "CIFAR10_concepts_gpt-4o_final.json"),
        "classes": str(banks / "CIFAR10_classes.txt"),
    }
    methods = {
        "ps-cbm": {},
        "coat-cbm": {"epochs": 6},
        "linear-probe": {},
        "zero-shot": {"templates": {"value": ["{}"]}},
    }
    content = {
        "name": "c",
        "encoder": "lite",
        "datasets": {"cifar10": dataset},
        "methods": methods,
        "trials": 2,
        "seeds": 1,
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(content))
    cbmlab("run", tmp_path / "study.yaml", "--home", lite_home)
    rows = rows_of("c", lite_home)
    # From independent implementations on the same images and encoder.
    for method, expected in {"ps-cbm": 0.753, "coat-cbm": 0.745, "linear-probe": 0.751}.items():
        assert rows["cifar10", method]["accuracy"] >= expected - 0.03
    assert rows["cifar10", "zero-shot"]["accuracy"] == pytest.approx(0.41, abs=0.01)
