"""Living with a home: its status, deleting, collecting garbage, moving it, and estimates from its rates."""

import errno
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import mlflow
import pytest
from generated import write_dataset, write_detector, write_images, write_labels
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from mirrors import with_mlflow
from scripted import histories_of
from typer.testing import CliRunner

import orchestration
from orchestration.cli import app
from orchestration.housekeeping.studies import collect_garbage, delete_study, statuses
from orchestration.planning.study_files import load_study
from orchestration.runtime import cluster
from orchestration.runtime.runner import Runner
from orchestration.search.run_state import working_in
from orchestration.stages import pack
from orchestration.stages.flow import encode_study, pack_study
from orchestration.tracking.store import tracking_uri
from workloads.storage import Home
from workloads.storage.disk import private_folder
from workloads.trials.checkpoints import StoredCheckpoints

WORK = ("shards", "features", "trials", "confirmations", "models", "exams")


@pytest.fixture(scope="module")
def studies(tmp_path_factory, tiny_encoder):
    """Studies that share images, features and trials in every way. Two have one name."""
    folder = tmp_path_factory.mktemp("studies")
    one, other = write_dataset(folder / "one") | write_labels(folder / "one"), write_dataset(folder / "other", seed=1)
    shifted = other | {"extra_tests": {"x": str(write_images(folder / "x", {"": 2}, seed=2))}}
    shared = {"encoder": tiny_encoder, "trials": 1, "seeds": 1}
    return [
        shared | {"name": "a", "datasets": {"d": one}, "methods": {"linear-probe": {}, "grounded-cbm": {}}},
        shared | {"name": "b", "datasets": {"d": one}, "methods": {"linear-probe": {}}, "trials": 2},
        shared | {"name": "c", "datasets": {"e": shifted}, "methods": {"pcbm": {}}, "shots": 2},
        shared | {"name": "a", "datasets": {"d": other}, "methods": {"linear-probe": {}}},
    ]


def stamps(home, folders=WORK):
    files = (file for folder in folders for file in home.path(folder).rglob("*") if file.is_file())
    return {file: file.stat().st_mtime_ns for file in files}


def cbmlab(home, *arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--home", str(home.root)])


STEPS = st.sampled_from([*(("run", n) for n in range(4)), *(("delete", name) for name in "abc"), ("gc", None)])


@settings(max_examples=8, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, min_size=4, max_size=8))
@example([("run", 0), ("run", 1), ("run", 2), ("delete", "b"), ("gc", None), ("run", 1), ("run", 3)])
def test_after_any_runs_deletes_and_gcs_every_study_has_nothing_to_do(studies, tmp_path_factory, steps):
    home, alive = Home(tmp_path_factory.mktemp("home")), {}
    for verb, which in [*steps, ("gc", None)]:
        if verb == "run":
            orchestration.run(alive.update({studies[which]["name"]: studies[which]}) or studies[which], home.root)
        elif verb == "gc":
            collect_garbage(home, remove=True)
        elif alive.pop(which, None):
            delete_study(home, which)
    before = stamps(home)
    assert {(one.name, one.state) for one in statuses(home)} == {(name, "finished") for name in alive}
    for name, study in alive.items():
        rows, (dataset,) = orchestration.run(study, home.root), study["datasets"].values()
        for row, accuracy in zip(rows["row"], rows["accuracy"], strict=True):
            seen = orchestration.open_study(name, home.root).model(row).predict(f"{dataset['source']}/test")
            assert sum(one["class"] == Path(one["image"]).parent.name for one in seen) / 24 == accuracy
    assert stamps(home) == before
    assert len(home.names("models")) <= sum(len(study["methods"]) for study in alive.values())
    assert any("/values/" in str(file) for file in before) == (studies[0] in alive.values())


@with_mlflow
def test_gc_lists_before_it_removes_and_spares_answers_and_running_jobs(studies, home):
    orchestration.run(studies[0], home.root)
    home.write_bytes("answers/paid.json", b"{}")
    (listed,) = json.loads(cbmlab(home, "status", "--format", "json").stdout)
    assert (listed["name"], listed["state"]) == ("a", "finished")
    assert listed["bytes"] >= sum(file.stat().st_size for file in stamps(home, ["shards", "models", "trials"]))
    assert "Did you mean 'a'" in cbmlab(home, "delete", "A").stderr
    assert cbmlab(home, "delete", "a").exit_code == 0
    assert mlflow.MlflowClient(tracking_uri(home)).get_experiment_by_name("a") is None
    before = stamps(home)
    assert "shards/" in cbmlab(home, "gc").stdout
    with working_in(home):
        assert "a job is running" in cbmlab(home, "gc", "--yes").stderr
    assert stamps(home) == before
    assert "Removed" in cbmlab(home, "gc", "--yes").stdout
    assert all("/text/" in str(file) for file in stamps(home, [*WORK, "mlflow-artifacts"]))
    assert home.exists("answers/paid.json")
    assert {*orchestration.run(studies[0], home.root)["status"]} == {"complete"}


def image_work(home):
    return {file: stamp for file, stamp in stamps(home, ["shards", "features"]).items() if "/text/" not in str(file)}


def test_gc_keeps_all_that_pack_and_encode_made_until_the_study_is_deleted(studies, home, tmp_path):
    detecting = {"detector": write_detector(tmp_path / "owl", "owl"), "methods": {"vlg-cbm": {}, "coat-cbm": {}}}
    pack_study(load_study(studies[3]), home)
    encode_study(load_study(studies[0]), home)
    encode_study(load_study(studies[2] | detecting | {"name": "a"}), home)
    before = image_work(home)
    assert collect_garbage(home, remove=True) == {}
    (status,) = statuses(home)
    assert (status.name, status.state) == ("a", "prepared")
    assert status.bytes >= sum(file.stat().st_size for file in before) > 0
    orchestration.run(studies[1] | {"name": "a", "trials": 1}, home.root)
    collect_garbage(home, remove=True)
    assert image_work(home).items() >= before.items()
    delete_study(home, "a")
    collect_garbage(home, remove=True)
    assert image_work(home) == {}


def test_gc_keeps_the_features_of_an_encode_that_was_stopped(studies, home, monkeypatch):
    def stopping(*given, work=Runner._encode):
        work(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(Runner, "_encode", stopping)
    with pytest.raises(KeyboardInterrupt):
        encode_study(load_study(studies[1]), home)
    assert stamps(home, ["features"])
    assert collect_garbage(home, remove=True) == {}


def test_gc_keeps_what_an_earlier_version_encoded_and_frees_what_its_studies_used(studies, home):
    encode_study(load_study(studies[3]), home)
    encoded = image_work(home)
    orchestration.run(studies[1], home.root)
    for unknown_to_it in (*home.root.glob("studies/a-*"), home.path("migrations")):
        shutil.rmtree(unknown_to_it)
    delete_study(home, "b")
    assert "cbmlab delete before-upgrade" in cbmlab(home, "gc", "--yes").stderr
    assert image_work(home) == encoded
    delete_study(home, "before-upgrade")
    collect_garbage(home, remove=True)
    assert image_work(home) == {}


def test_files_of_the_users_own_in_the_home_stay(studies, home):
    own = ["banks/birds.json", "models/mine/weights.pt", "predictions/theirs.csv", "downloads/birds.zip", ".tmp/notes"]
    own += ["features/mine.npy", "studies/birds.yaml", "sources/birds/0.png", "shards/train-000.tar"]
    own += ["jobs/train.sbatch", ".tmp_files/notes", "src/.tmpbackup", "cache/encode/mine.npy"]
    for name in own:
        home.write_bytes(name, b"mine")
    pack_study(load_study(studies[1]), home)
    delete_study(home, "b")
    assert "shards" in collect_garbage(home, remove=True)
    assert [name for name in own if not home.exists(name)] == []


@pytest.mark.parametrize(("where", "doing"), [((pack, "pack"), "Packing d: 0/96"), ((Runner, "_encode"), "Encoding")])
def test_a_study_says_how_far_it_is_while_it_runs_and_keeps_its_work_once_stopped(
    studies, home, monkeypatch, where, doing
):
    seen, work = {}, getattr(*where)

    def stopping(*given):
        seen.update(status=statuses(home)[0], board=cbmlab(home, "leaderboard", "b"))
        seen["rows"] = len(orchestration.open_study("b", home.root).leaderboard())
        work(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(*where, stopping)
    with suppress(KeyboardInterrupt):
        orchestration.run(studies[1], home.root)
    assert (seen["status"].state, seen["board"].exit_code, seen["rows"]) == ("running", 0, doing == "Encoding")
    assert doing in seen["board"].stdout
    before = stamps(home)
    collect_garbage(home, remove=True)
    assert (statuses(home)[0].state, stamps(home)) == ("interrupted", before)


@with_mlflow
def test_a_moved_home_keeps_its_mlflow_models_and_a_deleted_model_is_made_again(studies, tmp_path, monkeypatch):
    orchestration.run(studies[1], tmp_path / "before")
    home = Home((tmp_path / "before").rename(tmp_path / "after"))
    for deleted in (False, True):
        if deleted:
            shutil.rmtree(home.path("models"))
        (row,) = orchestration.run(studies[1], home.root).to_dict("records")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
        (run,) = mlflow.MlflowClient().search_runs(["1"], "tags.kind = 'leaderboard'")
        image = f"{studies[1]['datasets']['d']['source']}/test/red/000.png"
        served = mlflow.pyfunc.load_model(run.data.tags["model_uri"]).predict([Path(image)])["class"][0]
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        assert cbmlab(home, "predict", "b/linear-probe", image).stdout.split("\t")[1] == served
        assert run.data.tags["model"] == row["model"]
    assert not (tmp_path / "before").exists()


def test_a_home_that_cannot_be_written_says_so(studies, home, tmp_path, monkeypatch):
    def refuse(*given, **more):
        raise OSError(errno.EROFS, "Read-only file system")

    (tmp_path / "s.yaml").write_text(json.dumps(studies[1]))
    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(os, "access", lambda *given: False)
    told = cbmlab(home, "run", tmp_path / "s.yaml")
    assert (told.exit_code, "is read-only" in told.stderr) == (2, True)


def test_plan_estimates_the_time_from_measured_rates_and_names_what_has_none(studies, home, tmp_path):
    (file := tmp_path / "s.yaml").write_text(json.dumps(studies[3] | {"methods": {"linear-probe": {}, "majority": {}}}))
    assert "has measured no rate for 'local-dir:" in cbmlab(home, "plan", file).stdout
    orchestration.run(studies[1], home.root)
    planned = json.loads(cbmlab(home, "plan", file, "--format", "json", "--set", "datasets.d.annotations=x").stdout)
    assert (planned["time"]["seconds"].keys(), planned["time"]["unmeasured"]) == ({"encoding", "fits"}, ["majority"])
    dataset = planned["datasets"]["d"]
    assert (dataset["prompts"], dataset["splits"]) == (
        ["blue", "green", "grey", "red"],
        {"train": 48, "val": 24, "test": 24},
    )
    assert dataset["warnings"] == ["datasets.d.annotations has no effect, since no row of the study reads it."]


def test_a_fit_that_resumes_saves_no_checkpoint_before_it_has_taken_a_step(home):
    checkpoints = StoredCheckpoints(home, "key", 0)
    assert [checkpoints.due(), checkpoints.due(), checkpoints.load("last"), checkpoints.due()] == [
        False,
        True,
        None,
        False,
    ]


def test_a_killed_runs_temporary_folder_is_removed_and_a_long_one_is_kept_from_ray(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / ".cbmlab.killed.partial").mkdir()
    (tmp_path / ".cbmlab.killed.partial.lock").touch()
    with private_folder() as first, private_folder() as second:
        assert {path for path in tmp_path.iterdir() if path.is_dir()} == {first, second}
    assert not any(tmp_path.iterdir())
    assert cluster._session_folder() == "/tmp"


def test_a_drawn_split_is_kept_when_an_image_is_added_also_after_gc(studies, home, tmp_path):
    dataset = write_dataset(tmp_path, {"": 15})
    study = studies[1] | {"datasets": {"d": dataset}, "trials": 1}
    orchestration.run(study, home.root)
    before = orchestration.open_study("b", home.root).images().set_index("path")["split"]
    delete_study(home, "b")
    collect_garbage(home, remove=True)
    shutil.copy(write_images(tmp_path / "more", {"": 1}, seed=3) / "red/000.png", tmp_path / "images/red/0.png")
    (row,) = orchestration.run(study, home.root).to_dict("records")
    after = orchestration.open_study("b", home.root).images().set_index("path")["split"]
    assert after.drop("red/0.png").to_dict() == before.to_dict()
    assert (row["status"], "drawn" in row["split"]) == ("complete", True)


def test_results_with_prompts_that_are_no_longer_made_are_not_reused(cells, home, tmp_path):
    dataset = write_dataset(tmp_path, {"": 5})
    for number, name in enumerate(("red", "green", "blue", "grey"), 1):
        (tmp_path / "images" / name).rename(tmp_path / f"images/{number}_fingers")
    found = histories_of(home, {"source": dataset["source"]}, {"zero-shot": {}, "linear-probe": {}})
    assert [history.cell.search.prompts is None for history in found] == [False, True]
    assert cells({"zero-shot": {}})[0].cell.search.prompts is None
