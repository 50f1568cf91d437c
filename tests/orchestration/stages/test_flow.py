"""Whole studies in this process, with real shards, a tiny encoder and SQLite MLflow."""

import shutil
from pathlib import Path

import mlflow
import pytest
import torch
from generated import SPARSE, TINTS, write_dataset
from mirrors import with_mlflow
from mlflow import MlflowClient
from pandas import DataFrame
from sound_homes import MIXED

import orchestration
from cbm.errors import InputError
from cbm.evaluation import anec
from cbm.evaluation.outcomes import evaluate
from cbm.rows.reading import room
from orchestration.planning.study_files import load_study
from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from orchestration.search.run_state import study_lock
from orchestration.stages.flow import described_plan, encode_study
from orchestration.tracking.store import tracking_uri
from workloads.datasets.manifests import read_manifest
from workloads.datasets.sampling import draw
from workloads.features.stored_rows import StoredRows
from workloads.storage.home import Home
from workloads.trial import run_trial
from workloads.trials.saved_models import read_model

SIZES = {"train": 30, "val": 15, "test": 25}
METHODS = {
    "ps-cbm": {"steps": 150, "learning_rate": 0.01} | SPARSE,
    "coat-cbm": {"query_dim": [8, 16], "epochs": 12, "batch_size": 20, "head_learning_rate": 0.05},
    "linear-probe": {"inverse_penalty": {"low": 1e-3, "high": 10, "log": True}},
    "zero-shot": {},
    "majority": {},
}


@pytest.fixture(scope="module")
@with_mlflow
def finished(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("flow")
    datasets = {"split": write_dataset(folder / "a", SIZES), "unsplit": write_dataset(folder / "b", {"": 70}, seed=1)}
    study = {
        "name": "tints",
        "encoder": tiny_encoder,
        "datasets": datasets,
        "methods": METHODS,
        "trials": 3,
        "seeds": 2,
    }
    return study, Home(folder / "home"), orchestration.run(study, home=folder / "home")


def histories(home, name="tints"):
    return read_histories(home, stored_study(home, name))


def stamps(home, *folders):
    return {path: path.stat().st_mtime_ns for name in folders for path in home.path(name).rglob("*") if path.is_file()}


def test_images_go_in_and_a_confirmed_leaderboard_comes_out(finished):
    _, home, table = finished
    rows = table.set_index(["dataset", "row"])
    assert len(rows) == 10
    for dataset in ("split", "unsplit"):
        assert rows.accuracy[dataset, "majority"] == 0.25
        assert all(rows.accuracy[dataset, method] > 0.6 for method in ("ps-cbm", "coat-cbm", "linear-probe"))
        assert 0 < rows.cea[dataset, "coat-cbm"] < rows.accuracy[dataset, "coat-cbm"]
        assert rows.concepts[dataset, "coat-cbm"] == 8
        assert [rows.trials[dataset, method] for method in METHODS] == [3, 3, 3, 2, 1]
    client = MlflowClient(tracking_uri(home))
    runs = client.search_runs([client.get_experiment_by_name("tints").experiment_id])
    assert len(runs) == 1 + 10 + 24 + 20
    logged = {
        (run.data.tags["dataset"], run.data.tags["row"]): run.data.metrics["test/accuracy"]
        for run in runs
        if run.data.tags["kind"] == "leaderboard"
    }
    assert logged == rows.accuracy.to_dict()
    assert all(lead["low"] <= lead["by"] <= lead["high"] for lead in table.lead.dropna())
    assert table.lead.count() == 2


def test_the_winner_loads_through_mlflow_and_runs_on_images(finished):
    study, home, table = finished
    client = MlflowClient(tracking_uri(home))
    wanted = "tags.kind = 'leaderboard' and tags.dataset = 'split' and tags.row = 'coat-cbm'"
    (run,) = client.search_runs([client.get_experiment_by_name("tints").experiment_id], wanted)
    files = sorted(Path(study["datasets"]["split"]["source"]).glob("test/*/*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
        model = mlflow.pyfunc.load_model(run.data.tags["model_uri"])
    recorded = table.set_index(["dataset", "row"]).runs["split", "coat-cbm"][0]["accuracy"]
    for given in (files, DataFrame({"image": [file.read_bytes() for file in files]})):
        assert (model.predict(given)["class"] == [file.parent.name for file in files]).mean() == recorded


def test_a_saved_model_gives_its_recorded_test_accuracy(finished):
    _, home, _ = finished
    for history in histories(home):
        setup, record = history.cell.setup, history.confirmations()[1]
        info, model = read_model(home, record.model)
        manifest = read_manifest(home, setup.manifest)
        rows = draw(manifest, setup.sampling, record.seed).test
        features = (
            StoredRows(home, info.encoder.info, info.input, manifest, rows) if info.input else torch.zeros(len(rows), 0)
        )
        right = model.logits(features).argmax(1).numpy() == manifest.labels[rows]
        assert right.mean() == record.metrics["test/accuracy"]


def test_a_fit_that_runs_out_of_memory_starts_again_with_nothing_resident(finished, tmp_path, monkeypatch):
    _, home, _ = finished
    history = next(history for history in histories(home) if history.cell.row == "coat-cbm")
    job, expected = history.confirmation_jobs()[0], history.confirmations()[0]
    copy, rooms, points = Home(shutil.copytree(home.root, tmp_path / "copy")), [], []

    def cramped(model, split, name):
        rooms.append(room(torch.device("cpu")))
        if rooms[-1]:
            raise torch.OutOfMemoryError
        return evaluate(model, split, name)

    monkeypatch.setattr("workloads.trial.evaluate", cramped)
    copy.at(job.record_file).remove()
    record = run_trial(copy, job, expected.device, points.append)
    assert rooms[0] > 0 == rooms[1]
    assert [step for step, _ in points] == [step for step, _ in expected.curve]
    assert record.metrics["test/accuracy"] == expected.metrics["test/accuracy"]


def test_anec_is_added_to_confirmed_models_without_fitting_them_again(finished, monkeypatch):
    monkeypatch.setattr(anec, "_SPARSITIES", anec._SPARSITIES[::10])  # The whole path is tested with the metrics.
    study, home, table = finished
    models = stamps(home, "models")
    asked = study | {"name": "anec", "datasets": {"split": study["datasets"]["split"]}, "metrics": ["anec"]}
    rows = orchestration.run(asked | {"seeds": 1, "trials": 3}, home=home.root).set_index("row")
    assert stamps(home, "models") == models
    assert set(rows.anec_avg.dropna().index) == set(rows.nec.dropna().index) == {"ps-cbm", "coat-cbm"}
    assert rows.anec_5.min() > 0.6
    assert set(rows.clip_score.dropna().index) == {"ps-cbm", "coat-cbm", "zero-shot"}
    assert orchestration.run(study, home=home.root).equals(table)


def test_a_rerun_does_nothing_and_an_extension_only_what_is_new(finished, monkeypatch):
    study, home, table = finished
    before = stamps(home, "shards", "features", "trials", "confirmations", "models")
    with monkeypatch.context() as patch:
        patch.setattr("orchestration.runtime.runner.Runner.start", None)
        assert orchestration.run(study, home=home.root).equals(table)
    assert "  split: 0 trials and 0 confirmation fits to run" in described_plan(load_study(study), home)[0]

    extended = {
        **study,
        "name": "more",
        "trials": 4,
        "methods": {**METHODS, "v": {"method": "linear-probe", "features": "embedding"}},
    }
    assert orchestration.run(extended, home=home.root).trials.sum() == 2 * (4 * 4 + 2 + 1)
    after = stamps(home, "shards", "features", "trials", "confirmations", "models")
    assert after.items() >= before.items()
    old, new = ({r.key: r for h in histories(home, name) for r in h.counted} for name in ("tints", "more"))
    assert (old.keys() <= new.keys(), len(new) - len(old)) == (True, 2 * (3 + 4))
    # A pruned trial leaves no record that studies could share.
    records = {home.path(f"trials/{key}.json") for key, record in new.items() if record.status != "pruned"}
    written = {path for path in after.keys() - before.keys() if path.is_relative_to(home.path("trials"))}
    assert written == records - before.keys()
    assert stamps(home, "shards", "features").keys() <= before.keys()


def test_changing_the_test_labels_changes_no_trial_and_no_chosen_setting(tmp_path, tiny_encoder):
    dataset = write_dataset(tmp_path / "true", SIZES)
    wrong = shutil.copytree(tmp_path / "true/images", tmp_path / "wrong", ignore=shutil.ignore_patterns("test"))
    names = list(TINTS)
    for name, other in zip(names, names[1:] + names[:1], strict=True):
        shutil.copytree(tmp_path / "true/images/test" / name, wrong / "test" / other)

    def run(source, home):
        study = {"name": "tints", "encoder": tiny_encoder, "methods": METHODS, "trials": 7, "seeds": 1}
        study |= {"datasets": {"d": {**dataset, "source": source}}}
        table = orchestration.run(study, home=home).set_index("row").sort_index()
        trials = [
            (record.key, record.status, record.settings, record.curve, record.facts, record.metrics.get("val/accuracy"))
            for history in histories(Home(home))
            for record in history.counted
        ]
        return table, trials

    # Two homes, so that the second search is run afresh and not read from the first's records.
    (true, true_trials), (false, false_trials) = run(dataset["source"], tmp_path / "h1"), run(wrong, tmp_path / "h2")
    assert len(true_trials) == 24
    assert false_trials == true_trials
    assert false.params.tolist() == true.params.tolist()
    assert all(false.accuracy[method] < 0.3 < 0.6 < true.accuracy[method] for method in ("ps-cbm", "coat-cbm"))


def test_only_needed_inputs_are_stored_and_a_bad_image_stops_the_run_by_name(tmp_path, home, tiny_encoder):
    dataset = write_dataset(tmp_path)
    study = {"name": "tints", "encoder": tiny_encoder, "datasets": {"d": dataset}, "methods": {"ps-cbm": {}}}
    (encoder,) = encode_study(load_study(study), home).encoders.values()
    stored = {folder.name: len(list(folder.iterdir())) for folder in home.path(f"features/{encoder.info.id}").iterdir()}
    assert stored == {"pooled": 3, "embedding": 3, "text": 1}
    before = stamps(home, "features")
    (tmp_path / "images/val/red/002.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"'val/red/002\.png' cannot be decoded.*shard val-.*key \w+"):
        orchestration.run(study, home=home.root)
    assert stamps(home, "features") == before


def test_failed_and_pruned_trials_end_as_such(finished):
    study, home, _ = finished
    study = {**study, "name": "mixed", "datasets": {"split": study["datasets"]["split"]}, "methods": MIXED}
    table = orchestration.run(study | {"trials": 12}, home=home.root)
    assert table.set_index("row").status.to_dict() == {"lm4cv": "complete", "ps-cbm": "failed"}
    ps, lm4cv = histories(home, "mixed")
    assert [record.reason[:18] for record in ps.counted] == ["no concept is kept"] * 12
    pruned = [record for record in lm4cv.counted if record.status == "pruned"]
    assert len(lm4cv.counted) == 12
    assert 1e-300 in {record.settings["learning_rate"] for record in pruned}
    assert not any(home.exists(f"trials/{record.key}.json") for record in pruned)


def test_a_second_run_of_a_running_study_is_refused(finished):
    study, home, _ = finished
    with study_lock(home, "tints"), pytest.raises(InputError, match="already running"):
        orchestration.run(study, home=home.root)
