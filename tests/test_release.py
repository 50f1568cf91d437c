"""A home, a script and a plug-in of each release, which is taken from git, with today's code."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
from generated import write_dataset, write_detector, write_labels
from mlflow import MlflowClient
from PIL import Image
from typer.testing import CliRunner

import orchestration
from cbm.errors import InputError
from cbm.methods import METHODS
from orchestration.cli import app
from orchestration.planning.study_files import load_study
from orchestration.search.cells import stored_study
from orchestration.stages.flow import pack_study
from search_spaces.older_plugins import released_import
from workloads.datasets.manifests import read_manifest
from workloads.datasets.sampling import sides_of
from workloads.storage import Home
from workloads.trial import run_trial

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
FIRST, SECOND = "88480049e8046ecbedd15908aeb166f92c293fe4", "35e0522eff4c997e92b6d2baf3a81276a5ac39ae"
SPARSITY = {"sparsity": {"low": 1e-4, "high": 1e-2, "log": True}}
"""The first release's default space. Today's is wider, and would be searched anew."""
ROWS = {
    "ps-cbm": {"steps": 30} | SPARSITY,
    "linear-probe": {"inverse_penalty": [0.1, 10]},
    **{name: {} for name in ("zero-shot", "majority", "pcbm", "pcbm-h")},
    "res-cbm": {"epochs": 2, "residuals": 1, "discovery_epochs": 1},
    "lf-cbm": {"steps": 100, "batch_size": 50, "activation_threshold": -1, "interpretability_threshold": -1} | SPARSITY,
    **{name: {"epochs": 2} for name in ("coat-cbm", "labo", "lm4cv", "hybrid-cbm", "v2c-cbm", "dot-cbm", "dcbm")},
    "dn-cbm": {"epochs": 2, "autoencoder_epochs": 2},
    "vlg-cbm": {"epochs": 2, "box_threshold": 0},
    "lora-lp": {"epochs": 1},
}
ADDED = {FIRST: {}, SECOND: {"grounded-cbm": {}, "supervised-cbm": {"epochs": 2}}}
REVISED = {SECOND: {"coat-cbm", "pcbm", "pcbm-h"}}
"""The methods whose revision has risen since each release."""
REVISED[FIRST] = REVISED[SECOND] | {
    "labo",
    "lm4cv",
    "hybrid-cbm",
    "v2c-cbm",
    "dot-cbm",
    "dcbm",
    "dn-cbm",
    "vlg-cbm",
    "lora-lp",
}
SCRIPT = """
import json, pathlib, sys
import mlflow, ray, orchestration, orchestration.served_model, workloads
from cbm.interface import Method
from orchestration.cli import app, main

for name in sys.argv[1:]:
    orchestration.run(f"{name}.yaml", home="home")
app(["leaderboard", "unchanged", "revised", "scans", "--home", "home", "--format", "json"], standalone_mode=False)
mlflow.set_tracking_uri("sqlite:///home/mlflow.db")
runs = mlflow.search_runs(search_all_experiments=True, filter_string="tags.kind = 'leaderboard'").set_index("tags.row")
answers = {
    row: workloads.load_model(model).predict("scans" if row == "scans" else "images/test")
    for row, model in runs["tags.model"].items()
}
served = mlflow.pyfunc.load_model(runs["tags.model_uri"]["coat-cbm"])
answers["served"] = served.predict(pathlib.Path("images/test")).to_dict("records")
told = workloads.load_model(runs["tags.model"]["ps-cbm"]).explain("images/test/red/000.png")
json.dump([orchestration.__file__, answers, told], open("answers.json", "w"))
"""


PLUGIN = """
import cbm
import cbm.heads
import pooling
from cbm.configs.ps_cbm import PsCbmConfig
from cbm.interface import Method, tokens
from cbm.training import Step, descending


class Pooled(cbm.Model):
    bottleneck = True

    def __init__(self, width, classes, concepts):
        super().__init__(len(concepts), classes, concepts)

    def scores(self, features):
        return pooling.pooled(features)[:, : len(self.concepts)]


def step(optimizer, loss) -> Step | None:
    return descending(optimizer, loss)


def fit(config, task):
    model = Pooled(0, len(task.classes), task.bank.concepts)
    cbm.heads.fit_sparse_head(model, task, lambda problem: problem.solve(config.sparsity))
    return model


METHOD = Method(
    PsCbmConfig,
    Pooled,
    lambda config, classes, bank: cbm.Needs(tokens(2)),
    fit,
    uses_bank=True,
    uses_pool=True,
    detects=None,
    members=lambda config, task: [[text] for text in task.bank.concepts],
)
"""
POOLING = """
def pooled(features):
    from cbm.interface import grid_of

    return features[:, -grid_of("tokens-2") ** 2 :].mean(1)
"""
PLUGIN_SCRIPT = """
import json, orchestration

orchestration.run("study.yaml", home="home")
study = orchestration.open_study("s", "home")
found = study.model("mine").explain("images/test"), study.concept_scores("mine").values.tolist()
json.dump([study.leaderboard()["macro_f1"][0], *found], open("answers.json", "w"))
"""


def unpacked(release, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", release], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks the git history of release {release}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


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


def write_scans(root):
    """A source with no split, of 12-bit images of which half are very dark. Each is there twice."""
    chance = np.random.RandomState(0)
    for name, highest in {"dark": 250, "light": 4000}.items():
        (root / name).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(chance.randint(highest, size=(20, 24), dtype=np.uint16)).save(root / name / f"{number}.png")
            shutil.copy(root / name / f"{number}.png", root / name / f"{number}-copy.png")
    return {"source": str(root)}


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda release: release[:7])
def test_its_home_opens_whole_its_script_runs_and_no_work_is_repeated(tmp_path, tiny_encoder, release):
    unpacked(release, tmp_path / "release")
    dataset = write_dataset(tmp_path) | (write_labels(tmp_path) if release == SECOND else {})
    shared = {"encoder": tiny_encoder, "seeds": 1, "trials": 1}
    detectors = {"detector": write_detector(tmp_path / "o", "owl"), "proposer": write_detector(tmp_path / "p", "detr")}
    revised = {name: ROWS[name] for name in sorted(REVISED[release])}
    unchanged = {name: settings for name, settings in (ROWS | ADDED[release]).items() if name not in revised}
    studies = {
        "unchanged": detectors | {"datasets": {"d": dataset}, "methods": unchanged, "trials": 2, "metrics": ["anec"]},
        "revised": detectors | {"datasets": {"d": dataset}, "methods": revised},
        "scans": {"datasets": {"s": write_scans(tmp_path / "scans")}, "methods": {"scans": {"method": "linear-probe"}}},
    }
    for name, study in studies.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"name": name} | shared | study))
    rows, answers, told = run_script(tmp_path, tmp_path / "release", *studies)
    home = Home(tmp_path / "home")
    work, runs = stored_work(home.root), fit_runs(home.root)
    assert {name: row["status"] for name, row in rows.items()} == dict.fromkeys(
        [*unchanged, *revised, "scans"], "complete"
    )

    # The changelog's steps for keeping stored rows.
    unchanged["ps-cbm"] = ROWS["ps-cbm"] | {"preconditioned": False}
    if "grounded-cbm" in unchanged:
        unchanged["grounded-cbm"] = {"labelled_images": 0}
    (tmp_path / "unchanged.yaml").write_text(json.dumps({"name": "unchanged"} | shared | studies["unchanged"]))

    # Only the first study is run again. The others' records and models are read as they were stored.
    rows_today, answers_today, told_today = run_script(tmp_path, ROOT, "unchanged")
    work_today, runs_today = stored_work(home.root), fit_runs(home.root)
    assert work.items() <= work_today.items()
    assert {path.name for path in work_today.keys() - work.keys()} == {"answers.safetensors"}
    assert (runs_today.keys(), answers_today) == (runs.keys(), answers)
    gained = {name for run in runs for name in runs_today[run][1].keys() - runs[run][1].keys()}
    assert {name for name in gained if "leakage" not in name and "answer" not in name} == set()
    assert ("seed/test/leakage" in gained) == (release == SECOND)
    for run, (status, metrics) in runs.items():
        assert runs_today[run][0] == status and metrics.items() <= runs_today[run][1].items()
    assert told_today == told
    for name, row in rows.items():
        # Later versions add settings, fields and notes, and a run says where any split came from.
        assert rows_today[name]["split"] == (
            "the source's own, from its folders" if name in unchanged else row["split"]
        )
        today = rows_today[name] | {
            "split": row["split"],
            "note": row["note"],
            "params": {key: rows_today[name]["params"][key] for key in row["params"]},
        }
        assert [(key, today[key]) for key in today if key in row] == list(row.items())

    planned = CliRunner().invoke(app, ["plan", str(tmp_path / "revised.yaml"), "--home", str(home.root)]).stdout
    used = (tiny_encoder, *(detectors.values() if release == FIRST else ()))
    assert all(f"{model}: 0 images" in planned for model in used)

    # The scans keep their split, copies and all, and none of their wrongly scaled shards.
    old = read_manifest(home, stored_study(home, "scans").cells[0].setup.manifest)
    new = pack_study(load_study(tmp_path / "scans.yaml"), home).manifests["s"]
    assert sides_of(new, 0).tolist() == sides_of(old, 0).tolist()
    assert (new.depth, {*new.shards} & {*old.shards}) == (12, set())

    assert all(cell.setup.revision < METHODS[cell.row].revision for cell in stored_study(home, "revised").cells)


def test_a_plug_in_that_uses_names_that_are_gone_opens_its_models_and_fits_no_more(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN)
    Path("pooling.py").write_text(POOLING)
    Path("metrics.py").write_text("def macro_f1(outcome): return 12.5\n")
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": write_dataset(tmp_path)}, "seeds": 1, "trials": 1}
    study |= {"methods": {"mine": {"method": "./mine.py:METHOD"}}, "metrics": ["./metrics.py:macro_f1"]}
    Path("study.yaml").write_text(json.dumps(study))
    variables = os.environ | {"PYTHONPATH": str(unpacked(SECOND, tmp_path / "release"))}
    done = subprocess.run([sys.executable, "-c", PLUGIN_SCRIPT], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    metric, told, scores = json.loads(Path("answers.json").read_text())
    home = Home(tmp_path / "home")
    work = stored_work(home.root)

    opened = orchestration.open_study("s", "home", plugins="mine.py")
    assert opened.leaderboard()["macro_f1"][0] == metric == 12.5
    assert opened.model("mine").explain("images/test") == told
    assert opened.concept_scores("mine").values.tolist() == scores
    (run,) = MlflowClient(f"sqlite:///{home.root}/mlflow.db").search_runs(["1"], "tags.kind = 'leaderboard'")
    served = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model", model_config={"plugin": "mine.py"})
    assert served.predict(Path("images/test"))["probability"].tolist() == [one["probability"] for one in told]

    (cell,) = stored_study(home, "s").cells
    with pytest.raises(InputError, match="To fit it, run its study"):
        run_trial(home, cell.job(cell.first | {"sparsity": 0.5}, cell.search))
    with pytest.raises(InputError, match=r"No module named 'cbm\.heads'"):
        load_study(study | {"metrics": []})
    Path("pooling.py").write_text(POOLING.replace("mean", "amax"))
    with pytest.raises(InputError, match="has changed since this model was fitted"):
        opened.model("mine")
    assert stored_work(home.root) == work


def test_a_stored_plug_in_can_import_each_name_that_the_release_defined_in_cbm(tmp_path):
    names = []
    for file in (unpacked(SECOND, tmp_path / "release") / "cbm").rglob("*.py"):
        module = ".".join(file.relative_to(tmp_path / "release").with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.append((module, node.name))
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                stored = (part for part in ast.walk(node) if isinstance(part, ast.Name) and part.col_offset == 0)
                names += [(module, part.id) for part in stored]
    names = [(module, name) for module, name in names if not name.startswith("_")]
    assert {("cbm.heads", "moments"), ("cbm.inputs", "PIXELS")} < {*names}
    assert [
        (module, name) for module, name in names if not hasattr(released_import(module, fromlist=[name]), name)
    ] == []


def test_the_changelog_names_each_method_whose_results_have_changed():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert [name for name in sorted(REVISED[FIRST]) if f"`{name}`" not in changelog] == []
