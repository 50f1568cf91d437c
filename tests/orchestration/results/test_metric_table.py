"""A metric is one entry of one table."""

from pathlib import Path

import pytest
from mirrors import with_report
from mlflow import MlflowClient
from sound_homes import copied
from typer.testing import CliRunner

from cbm.errors import InputError
from cbm.evaluation.metric_table import METRICS, Metric
from orchestration.cli import app
from orchestration.planning.study_files import load_study
from orchestration.results.formats import FORMATS
from orchestration.stages.flow import run_study
from orchestration.tracking.store import tracking_uri


@with_report
def test_a_new_entry_is_measured_on_saved_models_and_shown_everywhere(sound, tmp_path, monkeypatch):
    study, home = sound[0] | {"metrics": ["errors"]}, copied(sound, tmp_path)
    with pytest.raises(InputError, match=r"metrics is 'errors'\. There is no such metric"):
        load_study(study)
    errors = Metric(
        "Errors", "The images missed", lambda out: float((out.predictions_N != out.split.labels_N).sum()), scale=1
    )
    monkeypatch.setitem(METRICS, "errors", errors)
    monkeypatch.setattr("workloads.trials.trial._fit", None)
    rows = run_study(load_study(study), home)
    expected = {row.row: round(24 * (1 - row["accuracy"])) for row in rows}
    assert {row.row: row.as_dict()["errors"] for row in rows} == expected
    assert any(expected.values())
    assert "| Errors |" in FORMATS["markdown"](rows)
    assert "<dt>Errors</dt><dd>: The images missed." in next(home.root.glob("studies/*/report.html")).read_text("utf-8")
    client = MlflowClient(tracking_uri(home))
    runs = client.search_runs([client.get_experiment_by_name("s").experiment_id], "tags.kind = 'leaderboard'")
    assert {run.data.tags["row"]: run.data.metrics["test/errors"] for run in runs} == expected


def test_the_manual_holds_the_table():
    manual = (Path(__file__).parents[3] / "docs/metrics.md").read_text(encoding="utf-8")
    printed = CliRunner().invoke(app, ["metrics"]).stdout
    assert printed.count("\n") == 2 + len(METRICS)
    assert printed in manual, "put what `cbmlab metrics` prints into the manual"
