"""A user's own methods and metrics, with the files of the worked example."""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import mlflow
import pytest
from generated import SPARSE, write_dataset, write_labels
from mirrors import with_report
from typer.testing import CliRunner

import orchestration
from cbm.errors import InputError
from cbm.evaluation.metric_table import METRICS
from cbm.methods import METHODS
from cbm.testing import check_method
from orchestration.cli import app
from orchestration.planning.study_files import load_study
from orchestration.results.columns import column, result_fields, shown
from orchestration.results.leaderboard import stored_leaderboard
from orchestration.stages.flow import described_plan
from orchestration.tracking.store import tracking_uri
from search_spaces import plugins
from search_spaces.plugin_code import file_code
from workloads import load_model
from workloads.storage import Home

EXAMPLES = Path(__file__).parents[3] / "examples"
SOURCE = (EXAMPLES / "my_method.py").read_text()


def edited(old, new):
    assert old in SOURCE
    return SOURCE.replace(old, new)


def fits(home):
    return {file.stem: json.loads(file.read_text())["started"] for file in home.root.glob("*ions/*.json")} | {
        file.stem: file.stat().st_mtime_ns for file in home.root.glob("trials/*.json")
    }


@pytest.fixture(scope="module")
@with_report
def finished(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("plugins")
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    methods = {
        "mine": {"method": f"{folder}/my_method.py:METHOD", "control": {"each": ["none", "shuffled"]}} | SPARSE,
        "majority": {},
    }
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": write_dataset(folder) | write_labels(folder)}}
    study |= {"methods": methods, "trials": 3, "seeds": 2}
    return study, Home(folder / "home"), orchestration.run(study, home=folder / "home").set_index("row"), folder


@pytest.fixture
def copied(finished, tmp_path, monkeypatch):
    """The study and a copy of its home, in a process that has named no plug-in yet."""
    shutil.copytree(finished[1].root, tmp_path / "home", ignore=shutil.ignore_patterns("mlflow*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_NAMED", {})
    return json.loads(json.dumps(finished[0])), Home(tmp_path / "home")


def test_a_plug_in_gets_a_search_controls_truth_the_report_and_an_mlflow_model(finished, monkeypatch):
    _, home, rows, folder = finished
    row = rows.loc["mine"]
    assert (row["role"], row["trials"], row["searched"], row["concepts_checked"]) == (
        "bottleneck",
        3,
        ["pull", "sparsity"],
        8,
    )
    assert row["over_control"]["over"] == "mine control=shuffled"
    assert "Inside mine" in next(home.root.glob("studies/*/report.html")).read_text()
    (run,) = mlflow.MlflowClient(tracking_uri(home)).search_runs(
        ["1"], "tags.kind = 'leaderboard' and tags.row = 'mine'"
    )
    monkeypatch.setattr(plugins, "_NAMED", {})
    with pytest.raises(InputError, match="runs no code that only a home names"):
        mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    served = mlflow.pyfunc.load_model(
        f"{run.info.artifact_uri}/model", model_config={"plugin": f"{folder}/my_method.py"}
    )
    images = sorted((folder / "images/test").rglob("*.png"))
    right = served.predict([image.read_bytes() for image in images])["class"] == [image.parent.name for image in images]
    assert right.mean() == row["runs"][0]["accuracy"]


def test_moving_the_file_reruns_nothing_and_an_edit_reruns_its_row_alone(copied):
    study, home = copied
    before = fits(home)
    Path("elsewhere.py").write_bytes(SOURCE.replace("\n", "\r\n").encode())
    study["methods"]["mine"] = {"method": "./elsewhere.py:METHOD"} | SPARSE
    orchestration.run(study, home=home.root)
    assert fits(home) == before
    Path("elsewhere.py").write_text(edited("default=0.5", "default=0.6"))
    orchestration.run(study, home=home.root)
    assert fits(home).items() > before.items()
    assert [name.partition("-")[0] for name in fits(home).keys() - before.keys()] == ["plugin"] * 5


def test_results_are_read_without_the_code_and_a_model_loads_only_from_code_that_is_named(finished, copied, caplog):
    (_, home), (_, _, rows, folder) = copied, finished
    opened, image = orchestration.open_study("s", home.root), str(folder / "images/test/red/000.png")
    model = opened.leaderboard().set_index("row").loc["mine", "model"]
    assert (opened.predictions("mine").eval("`class` == predicted")).mean() == pytest.approx(
        rows.loc["mine", "accuracy"]
    )
    for load in (lambda: load_model(model), lambda: opened.concept_scores("mine"), lambda: opened.model("mine")):
        with pytest.raises(InputError, match=r"my_method\.py:METHOD.*--plugin"):
            load()
    for name in ("changed.py", "my_method.py"):
        Path(name).write_text(SOURCE + "open('ran', 'w').close()\n")
    told = CliRunner().invoke(app, ["explain", model, image, "--plugin", "changed.py"])
    assert (told.exit_code != 0, told.stdout) == (True, "")
    assert "has changed since this model was fitted" in told.stderr
    with pytest.raises(InputError, match=r"has changed since.*To refit the model, run its study again"):
        orchestration.open_study("s", home.root, plugins=["changed.py", "my_method.py"]).model("mine")
    assert not Path("ran").exists()
    with pytest.raises(InputError, match="--plugin"):  # It may be another row's method.
        orchestration.open_study("s", home.root, plugins="changed.py").model("mine")
    caplog.clear()
    assert orchestration.open_study("s", home.root, plugins=str(folder / "my_method.py")).concept_scores(
        "mine"
    ).shape == (24, 8)
    assert not caplog.text


def test_only_an_older_models_source_gets_the_names_that_are_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_NAMED", {})
    (file := tmp_path / "m.py").write_text(
        "from dataclasses import replace\n"
        "from cbm.methods import ps_cbm\n"
        "from cbm.recall import balanced_accuracy\n"
        "METHOD = replace(ps_cbm.METHOD, members=None, check=balanced_accuracy)\n"
    )
    as_released = {"spec": "./m.py:METHOD", "digest": file_code(file, "METHOD").digest, "name": "METHOD"}
    method = plugins.method_for(plugins.Plugin(**as_released), file)
    assert method.model is METHODS["ps-cbm"].model
    with pytest.raises(InputError, match="has been removed"):
        method.check(None, None)
    with pytest.raises(InputError, match=r"No module named 'cbm\.recall'"):
        plugins.method_for(plugins.Plugin(**as_released, interface=2), file)


def test_an_entry_point_and_a_module_are_the_same_plug_in_and_an_installed_one_loads_unasked(copied, monkeypatch):
    study, home = copied
    site = Path("site/theirs-1.dist-info")
    site.mkdir(parents=True)
    (site / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (site / "entry_points.txt").write_text("[cbmlab.methods]\npulled = theirs.method:METHOD\n")
    Path("site/theirs").mkdir()
    Path("site/theirs/method.py").write_text("from .inner import METHOD\n")
    Path("site/theirs/inner.py").write_text(SOURCE)
    monkeypatch.syspath_prepend("site")
    rows = orchestration.run(study | {"methods": {"pulled": {}}, "trials": 1}, home=home.root)
    before = fits(home)
    orchestration.run(study | {"methods": {"x": {"method": "theirs.method:METHOD"}}, "trials": 1}, home=home.root)
    assert fits(home) == before
    monkeypatch.setattr(plugins, "_NAMED", {})
    assert len(load_model(rows["model"][0]).concepts) == 8
    monkeypatch.setattr(plugins, "_NAMED", {})
    Path("site/theirs/inner.py").write_text(edited("default=0.5", "default=0.6"))
    with pytest.raises(InputError, match="the source of pulled has changed"):
        load_model(rows["model"][0])


def test_the_modules_beside_a_file_are_part_of_its_source_and_stay_apart_from_anothers(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"VALUE = {ord(name)}\n")
        (tmp_path / name / "m.py").write_text("def value(outcome):\n    import helper\n    return helper.VALUE\n")
    found = [plugins.load_plugin("m.py:value", "metric", tmp_path / name) for name in ("a", "b")]
    shutil.rmtree(tmp_path)
    assert [plugins.metric_named(one.digest)(None) for one in (*found, found[0])] == [97, 98, 97]
    plugins.load_plugin(f"{EXAMPLES}/my_metrics.py:top_two", "metric", tmp_path)
    assert "helper" not in sys.modules


def test_an_exception_fails_its_trial_with_the_traceback_and_the_next_run_tries_again(copied, monkeypatch, caplog):
    study, home = copied
    Path("m.py").write_text(edited("    images, labels,", "    import os; os.environ['NEEDED']\n    images, labels,"))
    study |= {"methods": {"mine": {"method": "m.py:METHOD"}, "linear-probe": {}}, "trials": 1}
    rows = orchestration.run(study, home=home.root).set_index("row")
    assert rows["status"].to_dict() == {"mine": "failed", "linear-probe": "complete"}
    assert "KeyError: 'NEEDED'" in rows.loc["mine", "note"]
    assert all("os.environ['NEEDED']" in text for text in (rows.loc["mine", "traceback"], caplog.text))
    monkeypatch.setenv("NEEDED", "1")
    assert {*orchestration.run(study, home=home.root)["status"]} == {"complete"}


@pytest.mark.parametrize(
    ("source", "spec", "cause"),
    [
        (SOURCE, "gone.py:METHOD", "gone.py cannot be read"),
        (SOURCE, "m.py:METOD", "has no 'METOD'. Did you mean 'METHOD'"),
        (SOURCE, "m.py", "should end in the name of the method"),
        (SOURCE, "no.such:METHOD", "no Python module 'no.such'"),
        (SOURCE, "m.py:fit", "should be a cbm.Method"),
        ("def (", "m.py:METHOD", "m.py, line 1"),
        ("\nimport nothing_here", "m.py:METHOD", "ModuleNotFoundError at .*m.py, line 2"),
        (edited("Field(default=0.5, ", "Field("), "m.py:METHOD", "'pull' needs a default"),
        (edited("settings: Settings, task", "task"), "m.py:METHOD", "`fit` should be a function of"),
        (edited('space={"pull"', 'space={"pul"'), "m.py:METHOD", "names 'pul', which its config lacks"),
        (edited('"high": 1}', '"high": 2}'), "m.py:METHOD", "methods.mine.pull is 2"),
        (edited("uses_bank=True,", ""), "m.py:METHOD", "give uses_bank=True"),
    ],
    ids=range(12),
)
def test_plan_refuses_a_plug_in_that_cannot_work(copied, source, spec, cause):
    study, home = copied
    Path("m.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        described_plan(load_study(study | {"methods": {"mine": {"method": spec}}}), home)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("", "", None),
        ('self.register_buffer("vectors", ', 'setattr(self, "vectors", ', "predicts otherwise once saved"),
        ("    return model\n", "    return None\n", "returned a NoneType"),
        ("settings.pull))", "settings.pull) + 1e-3 * torch.rand(1))", "one `task.seed`"),
        ("return normalize(features, dim=1)", "return normalize(features - features.mean(0), dim=1)", "in its batch"),
        ("    return model\n", "    model.head.weight.data.zero_()\n    return model\n", "learn the planted classes"),
    ],
)
def test_the_contract_suite_names_what_a_method_breaks(old, new, cause):
    exec(edited(old, new), module := {"__name__": __name__})
    if cause is None:
        assert check_method(module["METHOD"]) is None
        assert len(SOURCE.splitlines()) < 60
        return
    with pytest.raises(AssertionError, match=cause):
        check_method(module["METHOD"])


def test_a_plug_in_that_reports_its_accuracy_is_pruned(copied):
    study, home = copied
    curve = "    for step in range(5):\n        task.report(step, {'val/accuracy': float(settings.pull < 0.8)})\n"
    Path("m.py").write_text(edited("    images, labels,", curve + "    images, labels,"))
    methods = {"mine": {"method": "m.py:METHOD", "sparsity": 0.01, "pull": [0.5, 0.1, 0.2, 0.3, 0.9, 0.95, 1.0]}}
    orchestration.run(study | {"methods": methods, "trials": 7}, home=home.root)
    trials = orchestration.open_study("s", home.root).trials()
    assert 0.8 < trials.query("status == 'pruned'")["params.pull"].min() <= 1


def test_a_metric_that_is_added_later_is_measured_on_the_saved_models(copied):
    study, home = copied
    Path("m.py").write_text(
        "def right(o): return (o.logits.argmax(1) == o.labels).double().mean()\n"
        "def width(o): return o.concept_scores.shape[1]\n"
    )
    before = fits(home)
    rows = orchestration.run(study | {"metrics": ["./m.py:right", "./m.py:width"]}, home=home.root).set_index("row")
    assert fits(home) == before
    assert rows["right"].tolist() == pytest.approx(rows["accuracy"].tolist())
    assert (rows.loc["mine", "width"], rows["width"].isna()["majority"]) == (8, True)
    assert "measuring width ended in an exception (AttributeError" in rows.loc["majority", "note"]
    assert " right " in CliRunner().invoke(app, ["leaderboard", "s", "--home", str(home.root)]).stdout


@pytest.mark.parametrize("objective", ["size", "./m.py:size"])
def test_a_plug_in_metric_can_be_the_objective_in_either_direction(copied, objective):
    study, home = copied
    study |= {"methods": {"linear-probe": {"inverse_penalty": [0.01, 1.0, 100.0]}}, "objective": objective}
    for better, chosen in (("higher", 100), ("lower", 0.01)):
        Path("m.py").write_text(f"def size(outcome): return outcome.logits.std()\nsize.better = {better!r}\n")
        rows = orchestration.run(study | {"metrics": ["./m.py:size"] * (objective == "size")}, home=home.root)
        assert rows["params"][0]["inverse_penalty"] == chosen


def test_a_stored_metric_keeps_its_figures_after_a_built_in_one_has_taken_its_name(copied):
    study, home = copied
    Path("m.py").write_text("def macro_f1(outcome): return 12.5\n")
    orchestration.open_study("s", home.root).predictions("majority", seed=0)[["image", "predicted"]].to_csv(
        "theirs.csv", index=False
    )
    study |= {"methods": {"majority": {}, "theirs": {"predictions": "theirs.csv"}}, "metrics": ["./m.py:macro_f1"]}
    with patch.dict(METRICS, {name: one for name, one in METRICS.items() if name != "macro_f1"}, clear=True):
        orchestration.run(study, home=home.root)
    rows = {row.row: (row.status, row["macro_f1"]) for row in stored_leaderboard(home, "s")}
    assert rows == {"majority": ("complete", 12.5), "theirs": ("complete", None)}
    (field,) = [name for name in result_fields(stored_leaderboard(home, "s")) if name == "macro_f1"]
    assert (column(field).heading, shown(12.5, field)) == ("macro_f1", "12.50")


@pytest.mark.parametrize("name", ["accuracy", "rank"])
def test_a_metric_cannot_take_a_fields_name(copied, name):
    Path("m.py").write_text(f"def {name}(outcome): return 1\n")
    with pytest.raises(InputError, match="Rename the function"):
        orchestration.run(copied[0] | {"metrics": [f"m.py:{name}"]}, home=copied[1].root)
