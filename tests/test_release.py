"""A home and a script of the first release, which is taken from git, with today's code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from generated import write_dataset, write_detector
from mlflow import MlflowClient
from typer.testing import CliRunner

from orchestration.cli import app

pytestmark = pytest.mark.slow
RELEASE, ROOT = "88480049e8046ecbedd15908aeb166f92c293fe4", Path(__file__).parents[1]
SPARSITY = {"low": 1e-4, "high": 1e-2, "log": True}
"""The default space of that release. Today's is wider, and would be searched anew."""
UNCHANGED = {
    "ps-cbm": {"steps": 30, "sparsity": SPARSITY},
    "linear-probe": {"inverse_penalty": [0.1, 10]},
    "zero-shot": {},
    "majority": {},
    "pcbm": {},
    "pcbm-h": {},
    "res-cbm": {"epochs": 2, "residuals": 1, "discovery_epochs": 1},
    "lf-cbm": {"steps": 100, "batch_size": 50, "activation_threshold": -1, "interpretability_threshold": -1}
    | {"sparsity": SPARSITY},
}
REVISED = {
    **{name: {"epochs": 2} for name in ("coat-cbm", "labo", "lm4cv", "hybrid-cbm", "v2c-cbm", "dot-cbm", "dcbm")},
    "dn-cbm": {"epochs": 2, "autoencoder_epochs": 2},
    "vlg-cbm": {"epochs": 2, "box_threshold": 0},
    "lora-lp": {"epochs": 1},
}
SCRIPT = """
import json, sys
import mlflow, ray, orchestration, orchestration.served_model, workloads
from cbm.interface import Method
from orchestration.cli import app, main

for name in sys.argv[1:]:
    orchestration.run(f"{name}.yaml", home="home")
app(["leaderboard", "unchanged", "revised", "--home", "home", "--format", "json"], standalone_mode=False)
mlflow.set_tracking_uri("sqlite:///home/mlflow.db")
runs = mlflow.search_runs(search_all_experiments=True, filter_string="tags.kind = 'leaderboard'").set_index("tags.row")
answers = {row: workloads.load_model(model).predict("images/test") for row, model in runs["tags.model"].items()}
served = mlflow.pyfunc.load_model(runs["tags.model_uri"]["coat-cbm"])
answers["served"] = served.predict("images/test").to_dict("records")
told = workloads.load_model(runs["tags.model"]["ps-cbm"]).explain("images/test/red/000.png")
json.dump([orchestration.__file__, answers, told], open("answers.json", "w"))
"""


def run_script(folder, code, *studies):
    """The leaderboard's rows by name, each model's predictions, and an explanation."""
    variables = os.environ | {"PYTHONPATH": str(code)}
    done = subprocess.run([sys.executable, "-c", SCRIPT, *studies], cwd=folder, env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    source, answers, told = json.loads((folder / "answers.json").read_text())
    assert Path(source).is_relative_to(code)
    return {row["row"]: row for row in json.loads(done.stdout)}, answers, told


def stored_work(home):
    folders = ("shards", "features", "trials", "confirmations", "models", "studies/*/d-*")
    return {path: path.stat().st_mtime_ns for folder in folders for path in home.glob(f"{folder}/**/[!.]*.*")}


def fit_runs(home):
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    runs = client.search_runs([found.experiment_id for found in client.search_experiments()], "tags.kind != 'summary'")
    return {run.info.run_id: (run.info.status, run.data.metrics) for run in runs}


def test_its_home_opens_whole_its_script_runs_and_no_work_is_repeated(tmp_path, tiny_encoder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks the git history of release {RELEASE}")
    (tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", tmp_path / "release"], input=archive.stdout, check=True)
    shared = {"encoder": tiny_encoder, "datasets": {"d": write_dataset(tmp_path)}, "seeds": 1, "metrics": ["anec"]}
    detectors = {"detector": write_detector(tmp_path / "o", "owl"), "proposer": write_detector(tmp_path / "p", "detr")}
    studies = {
        "unchanged": shared | {"methods": UNCHANGED, "trials": 2},
        "revised": shared | detectors | {"methods": REVISED, "trials": 1, "metrics": []},
    }
    for name, study in studies.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"name": name} | study))
    rows, answers, told = run_script(tmp_path, tmp_path / "release", *studies)
    home = tmp_path / "home"
    work, runs = stored_work(home), fit_runs(home)
    assert [row["status"] for row in rows.values()] == ["complete"] * 18

    rows_today, answers_today, told_today = run_script(tmp_path, ROOT, "unchanged")
    assert (stored_work(home), fit_runs(home), answers_today) == (work, runs, answers)
    assert told_today == told
    for name, row in rows.items():
        # Later versions add settings, fields and notes, and a run says where any split came from.
        assert rows_today[name]["split"] == ("the source's own, from its folders" if name in UNCHANGED else None)
        today = rows_today[name] | {
            "split": row["split"],
            "note": row["note"],
            "params": {key: rows_today[name]["params"][key] for key in row["params"]},
        }
        assert [(key, today[key]) for key in today if key in row] == list(row.items())

    planned = CliRunner().invoke(app, ["plan", str(tmp_path / "revised.yaml"), "--home", str(home)]).stdout
    assert all(f"{model}: 0 images" in planned for model in (tiny_encoder, *detectors.values()))
