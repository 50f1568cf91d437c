"""Studies in which `grounded-cbm` learns from concept labels, and in which a table joins the bank to the labels."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from generated import write_dataset, write_labels
from mirrors import with_report
from safetensors.numpy import load_file
from typer.testing import CliRunner

import orchestration
from cbm.errors import InputError
from orchestration.cli import app
from orchestration.report.charts import looks_of
from orchestration.report.truth_charts import truth_against_labels
from orchestration.results.leaderboard import stored_leaderboard
from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from workloads.storage import Home

NONE, FEW, ALL = (f"grounded-cbm labelled_images={amount}" for amount in (0, 5, "all"))
METHODS = {"grounded-cbm": {"labelled_images": {"each": [0, 5, "all"]}}, "supervised-cbm": {"epochs": 2}}


@pytest.fixture(scope="module")
@with_report
def finished(tmp_path_factory, tiny_encoder):
    """A study whose labels call one of the bank's concepts by another name."""
    folder = tmp_path_factory.mktemp("taught")
    dataset = write_dataset(folder, {"train": 6, "val": 2, "test": 4})
    dataset["concept_labels"] = write_labels(folder)["concept_labels"]
    labels = pd.read_csv(dataset["concept_labels"], index_col=0).rename(columns={"a warm tint": "a tint, warm"})
    labels.to_csv(dataset["concept_labels"])
    study = {"name": "s", "encoder": tiny_encoder, "methods": METHODS, "trials": 1, "seeds": 1}
    orchestration.run(study | {"datasets": {"d": dataset}}, folder / "home")
    return study, dataset, labels, Home(folder / "home")


def rerun(finished, folder, keys, **more):
    """The study's rows in a copy of its home with these keys of the dataset, and the rows that were fitted anew."""
    study, dataset, _, home = finished
    shutil.copytree(home.root, folder / "home")
    rows = orchestration.run(study | {"datasets": {"d": dataset | keys}} | more, folder / "home").set_index("row")
    stored = {model.name for model in home.path("models").iterdir()}
    return rows, {name for name, model in rows["model"].items() if model.rpartition("/")[2] not in stored}


def test_each_row_says_how_many_labels_it_had_and_the_report_draws_them(finished):
    home = finished[3]
    rows = {row.row: row for row in stored_leaderboard(home, "s")}
    assert not rows[NONE].given_concept_labels
    assert "it was given 35 concept labels, on 5 training images" in rows[FEW].note
    assert "it was given 168 concept labels, on 24 training images" in rows[ALL].note
    histories = {history.cell.row: history for history in read_histories(home, stored_study(home, "s"))}
    (chart,) = truth_against_labels([*rows.values()], histories, looks_of([*rows.values()]))
    places = [(NONE, 0), (FEW, 35), (ALL, 168), ("supervised-cbm", 0), ("supervised-cbm", 168)]
    drawn = [(one["series"], one["x"], one["y"]) for one in chart.data if one["panel"] == "Concept AUROC"]
    assert drawn == [(name, count, rows[name]["concept_auroc"]) for name, count in places]


def test_a_table_of_names_checks_and_teaches_more_concepts_and_refits_no_other_row(finished, tmp_path):
    (tmp_path / "names.csv").write_text('concept,label\na warm tint,"a tint, warm"\n')
    rows, refitted = rerun(finished, tmp_path, {"concept_names": str(tmp_path / "names.csv")})
    assert refitted == {FEW, ALL}
    assert "it was given 40 concept labels" in rows.loc[FEW, "note"]
    before = {row.row: row["concepts_checked"] for row in stored_leaderboard(finished[3], "s")}
    assert (before[NONE], rows.loc[NONE, "concepts_checked"]) == (7, 8)


def test_the_labels_of_validation_and_test_images_teach_nothing(finished, tmp_path):
    labels = finished[2].copy()
    held_out = ~labels.index.str.startswith("train/")
    labels[held_out] = 1 - labels
    labels.loc[held_out, "a warm tint"] = 1
    labels.to_csv(tmp_path / "other.csv")
    assert rerun(finished, tmp_path, {"concept_labels": str(tmp_path / "other.csv")})[1] == {"supervised-cbm"}


def test_without_labels_the_default_is_the_fit_that_was_given_none_and_a_number_is_refused(finished, tmp_path):
    rows, refitted = rerun(finished, tmp_path / "a", {"concept_labels": None}, methods={"grounded-cbm": {}})
    assert (refitted, rows["given_concept_labels"].tolist()) == (set(), [False])
    with pytest.raises(InputError, match="labelled_images asks for labels"):
        rerun(finished, tmp_path / "b", {"concept_labels": None})


def test_match_proposes_the_table_that_a_study_names_and_never_overwrites_it(finished, tmp_path):
    study, dataset, _, home = finished
    table = tmp_path / "names.csv"
    (tmp_path / "s.json").write_text(json.dumps(study | {"datasets": {"d": dataset | {"concept_names": table.name}}}))
    command = ["concepts", "match", str(tmp_path / "s.json"), "--output", str(table), "--home", str(home.root)]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert pd.read_csv(table)["concept"].tolist() == ["a warm tint"]
    table.write_text("mine")
    assert "should be a new file" in CliRunner().invoke(app, command).stderr
    assert table.read_text() == "mine"


def test_a_model_weighs_answers_by_the_labels_of_the_last_run_and_a_run_repairs_that(finished, tmp_path):
    study, dataset, _, home = finished
    shutil.copytree(home.root, tmp_path / "home")
    study = study | {"methods": {"grounded-cbm": {"labelled_images": 0}}}

    def run(**keys):
        return Path(orchestration.run(study | {"datasets": {"d": dataset | keys}}, tmp_path / "home")["model"][0])

    def rates(model):
        return load_file(model / "answers.safetensors")["rates_CM"].tolist()

    model = run()
    taught, fitted = rates(model), (model / "model.json").stat().st_mtime_ns
    assert rates(run(concept_labels=None)) != taught
    assert rates(run()) == taught
    (model / "answers.safetensors").write_bytes(b"cut")
    assert rates(run()) == taught
    assert (model / "model.json").stat().st_mtime_ns == fitted


def test_answers_that_give_one_label_both_values_teach_nothing(finished, tmp_path):
    first, second = finished[2].index[finished[2].index.str.startswith("train/")][:2]
    said = [(first, "balmy", 1), (first, "sunny", 0), (second, "balmy", 1), (second, "sunny", 1)]
    pd.DataFrame(said, columns=["image", "concept", "value"]).to_csv(tmp_path / "answers.csv", index=False)
    (tmp_path / "names.csv").write_text('concept,label\nbalmy,"a tint, warm"\nsunny,"a tint, warm"\n')
    keys = {"answers": str(tmp_path / "answers.csv"), "concept_names": str(tmp_path / "names.csv")}
    rows, _ = rerun(finished, tmp_path, keys, methods={"grounded-cbm": {"labelled_images": 0}})
    assert "both a yes and a no are left out, which concerns 1 of" in " ".join(rows["data_notes"].iloc[0])
