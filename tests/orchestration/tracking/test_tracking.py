import socket
from collections import Counter

import pytest
from mirrors import with_mlflow
from mlflow import MlflowClient
from mlflow.entities import ViewType
from scripted import complete, histories_of, play
from sound_homes import copied

import orchestration
from cbm.errors import InputError
from orchestration.tracking.store import tracking_uri
from orchestration.tracking.tracker import Tracker
from workloads.storage.home import Home

COAT = {"coat-cbm": {"query_dim": 8, "temperature": 0.1, "cco_weight": [0.0, 0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.8]}}


def outcome(job):
    weight = job.settings["cco_weight"]
    if weight == 0:
        return {"status": "failed", "reason": "it diverged"}
    top = 0.8 + weight / 10 if weight >= 0.5 else 0.3
    curve = [(epoch, {"val/accuracy": top - abs(epoch - 4) / 100}) for epoch in range(1, 7)]
    return complete(job, top, concepts=8, test=top - 0.1, curve=curve)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One store for all, since making one takes seconds. Its path needs escaping in a URL."""
    return Home(tmp_path_factory.mktemp("tracking") / "a 50%41 home?")


def mirrored(home, histories, summaries=False):
    Tracker(home, histories[0].study).mirror(histories)
    client = MlflowClient(tracking_uri(home))
    experiment = client.get_experiment_by_name(histories[0].study.name).experiment_id
    return client, client.search_runs([experiment], f"tags.kind {'=' if summaries else '!='} 'summary'")


def of_kind(runs, kind):
    return [run for run in runs if run.data.tags["kind"] == kind]


def test_every_fit_is_a_run_with_its_true_status_under_its_cell(cells, home):
    histories = cells(COAT, name="statuses", pruning="median")
    play(histories, outcome)
    client, runs = mirrored(home, histories)
    assert home.exists("mlflow.db")
    (cell,) = of_kind(runs, "leaderboard")
    assert (cell.info.status, cell.data.params["cco_weight"]) == ("FINISHED", "0.8")
    assert cell.data.metrics["test/accuracy"] == pytest.approx(0.78)
    assert len(of_kind(runs, "confirmation")) == 2
    statuses = Counter((run.data.tags["status"], run.info.status) for run in of_kind(runs, "trial"))
    assert statuses.keys() == {("complete", "FINISHED"), ("pruned", "KILLED"), ("failed", "FAILED")}
    assert statuses.total() == 8
    for run in runs:
        assert run.data.tags.keys() >= {"encoder", "data_fingerprint", "cbmlab_version", "seed"}
        assert run is cell or run.data.tags["mlflow.parentRunId"] == cell.info.run_id
    for run in of_kind(runs, "trial"):
        assert (run.info.status == "FINISHED") != ("reason" in run.data.tags)
        assert ("val/accuracy" in run.data.metrics) == (run.info.status != "FAILED")
        if run.info.status == "KILLED":
            assert run.data.metrics["val/accuracy"] == pytest.approx(0.29)
        assert run.data.tags["chosen"] == str(run.data.params["cco_weight"] == "0.8").lower()
        assert "test/accuracy" not in run.data.metrics
        points = len(client.get_metric_history(run.info.run_id, "curve/val/accuracy"))
        assert points == {"FINISHED": 6, "KILLED": 3, "FAILED": 0}[run.info.status]
    assert {run.info.run_id for run in mirrored(home, histories)[1]} == {run.info.run_id for run in runs}


def test_a_confirmation_that_is_fitted_again_replaces_its_run(cells, home):
    for score in (0.25, 0.75):
        histories = cells({"zero-shot": {"templates": {"value": ["again {}"]}}}, name="refitted", seeds=1)
        play(histories, lambda job, score=score: complete(job, 0.5, test=score))
        runs = mirrored(home, histories)[1]
        assert [run.data.metrics["seed/test/accuracy"] for run in of_kind(runs, "confirmation")] == [score]
        assert [run.data.metrics["test/accuracy"] for run in runs if "test/accuracy" in run.data.metrics] == [score]
        home.at(histories[0].confirmation_jobs()[0].record_file).remove()


def test_an_extended_study_has_one_leaderboard_run_with_the_new_result(cells, home):
    for budget, chosen in ((1, "0.5"), (8, "0.8")):
        histories = cells(COAT, name="extended", trials=budget)
        play(histories, outcome)
        _, runs = mirrored(home, histories)
        (cell,) = of_kind(runs, "leaderboard")
        assert (cell.data.params["cco_weight"], cell.data.metrics["trials"]) == (chosen, budget)
        assert [run.data.tags.get("mlflow.parentRunId") for run in runs].count(cell.info.run_id) == budget + 2
        assert len(runs) == budget + 3


def test_a_write_that_was_cut_short_is_finished_and_not_doubled(cells, home, monkeypatch):
    histories = cells(COAT, name="cut short", trials=2)
    play(histories, outcome)
    tracker, terminate = Tracker(home, histories[0].study), MlflowClient.set_terminated
    calls = iter([terminate, terminate])
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_terminated", lambda *arguments: next(calls)(*arguments))
        tracker.follow(histories)
    _, runs = mirrored(home, histories)
    assert len(runs) == 5
    assert "RUNNING" not in {run.info.status for run in runs}


def test_a_deleted_experiment_comes_back_and_a_stopped_cell_is_not_left_running(cells, home):
    histories = cells(COAT, name="deleted")
    client, (run,) = mirrored(home, histories)
    assert run.info.status == "KILLED"
    client.delete_experiment(run.info.experiment_id)
    play(histories, outcome)
    assert len(mirrored(home, histories)[1]) == 11


def test_a_server_that_is_down_is_named_without_its_password(dataset, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        (history,) = histories_of(Home(tmp_path), dataset, COAT)
        with pytest.raises(InputError, match=r"'http://127\.0\.0\.1:\d+', where MLflow does not answer"):
            Tracker(history.home, history.study)


def test_trials_that_no_longer_count_are_marked(cells, home):
    for budget in (3, 1):
        histories = cells(COAT, name="lowered", trials=budget)
        play(histories, outcome)
        _, runs = mirrored(home, histories)
    assert sorted(run.data.tags["counted"] for run in of_kind(runs, "trial")) == ["false", "false", "true"]


def test_homes_that_share_a_store_leave_each_others_runs_alone(cells, home, dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    mirrored(home, cells(COAT, name="shared"))
    _, runs = mirrored(Home(tmp_path), histories_of(Home(tmp_path), dataset, {"majority": {}}, name="shared"))
    assert {run.data.tags["row"] for run in runs} == {"coat-cbm", "majority"}


def test_one_summary_run_holds_the_present_table_and_report(cells, home):
    for budget, accuracy in ((1, "75.0"), (8, "78.0"), (8, "78.0")):
        histories = cells(COAT, name="summary", trials=budget)
        play(histories, outcome)
        client, (run,) = mirrored(home, histories, summaries=True)
        assert f"| coat-cbm | \u2060\xa0\xa0**{accuracy}\xa0±\xa00.0** |" in run.data.tags["mlflow.note.content"]
        assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["report.html"]
    assert len(client.search_runs([run.info.experiment_id], "tags.kind = 'summary'", ViewType.ALL)) == 2


@with_mlflow
def test_imported_predictions_are_one_finished_run_with_their_accuracy(sound, tmp_path):
    study, home = sound[0], copied(sound, tmp_path)
    orchestration.open_study("s", home.root).predictions("linear-probe").to_csv(tmp_path / "theirs.csv", index=False)
    methods = study["methods"] | {"theirs": {"predictions": str(tmp_path / "theirs.csv")}}
    for _ in range(2):
        row = orchestration.run(study | {"methods": methods}, home.root).set_index("row").loc["theirs"]
    (run,) = MlflowClient(tracking_uri(home)).search_runs(["1"], "tags.row = 'theirs'", ViewType.ALL)
    assert (run.info.status, run.data.metrics["test/accuracy"]) == ("FINISHED", row["accuracy"])
    assert (run.data.tags["kind"], run.data.tags["status"]) == ("leaderboard", row["status"])
