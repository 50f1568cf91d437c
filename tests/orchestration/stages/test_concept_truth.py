"""Studies with concept labels, points and extra test sets."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from generated import SPARSE, write_dataset, write_images, write_labels
from mirrors import with_report
from mlflow import MlflowClient
from sklearn.metrics import roc_auc_score

import orchestration
from cbm.errors import InputError
from orchestration.results.formats import as_markdown
from orchestration.results.leaderboard import stored_leaderboard
from orchestration.results.table_notes import verdicts
from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from orchestration.tracking.store import tracking_uri
from workloads import load_model
from workloads.storage import Home
from workloads.storage.checksums import checked_json

METHODS = {
    "grounded-cbm": {"labelled_images": 0, "control": {"each": ["none", "random-words"]}},
    "supervised-cbm": {"epochs": 10},
    "ps-cbm": {"steps": 50, "merge_threshold": {"quantile": 0.3}} | SPARSE,
    "linear-probe": {},
}


@pytest.fixture(scope="module")
@with_report
def finished(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("truth")
    dataset = write_dataset(folder) | write_labels(folder)
    shutil.rmtree(write_images(folder / "shift", {"": 5}, seed=7) / "blue")
    (folder / "shift/red").rename(folder / "shift/RED")
    study = {"name": "s", "encoder": tiny_encoder, "methods": METHODS, "trials": 2, "seeds": 2}
    study["datasets"] = {"d": dataset | {"extra_tests": {"shift (é)": str(folder / "shift")}}}
    rows = orchestration.run(study, home=folder / "home")
    return study, Home(folder / "home"), rows.set_index("row"), folder


@pytest.fixture
def copied(finished, tmp_path):
    study, home, _, _ = finished
    shutil.copytree(home.root, tmp_path / "home", ignore=shutil.ignore_patterns("mlflow*"))
    return json.loads(json.dumps(study)), Home(tmp_path / "home")


def records(home, folder):
    return {file.name: json.loads(file.read_text())["started"] for file in home.path(folder).glob("*.json")}


def test_a_rows_figures_are_those_of_its_saved_models_on_the_files(finished):
    _, _, rows, folder = finished
    labels, row, aurocs, shifted = pd.read_csv(folder / "labels.csv", index_col=0), rows.loc["grounded-cbm"], [], []
    labels = labels[labels.index.str.startswith("test/")]
    for model in (load_model(run["model"]) for run in row["runs"]):
        seen = model.explain([folder / "images" / name for name in labels.index], top=100)
        scores = pd.DataFrame([{part["concept"]: part["score"] for part in one["concepts"]} for one in seen])
        aurocs.append(roc_auc_score(labels, scores[labels.columns]))
        shifted += [one["class"] == Path(one["image"]).parent.name.lower() for one in model.predict(folder / "shift")]
    assert row["concept_auroc"] == pytest.approx(sum(aurocs) / 2, abs=1e-3)
    assert row["intervals"]["concept_auroc"][0] < row["concept_auroc"] < row["intervals"]["concept_auroc"][1]
    assert row["extra_tests"] == {"shift (é)": pytest.approx(sum(shifted) / 30)}
    assert row["concepts_checked"] == 8
    assert rows["pointing"].notna().to_dict() == rows["pointing_baseline"].notna().to_dict()
    assert rows.index[rows["pointing"].notna()].tolist() == ["grounded-cbm"]


def test_truth_stands_beside_accuracy_in_the_table_the_report_and_mlflow(finished):
    _, home, rows, _ = finished
    table, report = (
        as_markdown(stored_leaderboard(home, "s")),
        next(home.root.glob("studies/*/report.html")).read_text(),
    )
    assert (
        "| Test % | AUROC | In class | AP | Checked | Leakage % | Pointing % | Fixed guess % | shift (é) % |" in table
    )
    assert "| shift (é) % | Over control |" in table
    assert "given the concept labels" in rows.loc["supervised-cbm", "note"]
    assert "each of their members" in rows.loc["ps-cbm", "note"]
    own, control = rows.loc["grounded-cbm"], rows.loc["grounded-cbm control=random-words"]
    assert own["over_control"]["by"] == pytest.approx(own["accuracy"] - control["accuracy"])
    assert control["concepts_checked"] == 0
    assert all(part in report for part in ("Truth against accuracy", "Each concept of ps-cbm", "own label"))
    assert "The concepts are unchecked" not in report
    client = MlflowClient(tracking_uri(home))
    (run,) = client.search_runs(["1"], "tags.kind = 'leaderboard' and tags.row = 'grounded-cbm'")
    assert run.data.metrics["test/concept_auroc"] == own["concept_auroc"]
    assert run.data.metrics["test/over_control"] == own["over_control"]["by"]
    assert [value for name, value in run.data.metrics.items() if name.startswith("extra/")] == [
        *own["extra_tests"].values()
    ]


def test_without_labels_the_report_says_that_the_concepts_are_unchecked(sound):
    assert "The concepts are unchecked" in next(sound[1].root.glob("studies/*/report.html")).read_text()


@pytest.mark.parametrize("objective", ["accuracy", ["within_class_auroc", "pointing"]])
def test_changing_test_labels_changes_no_trial_and_no_model(copied, tmp_path, objective):
    study, home = copied
    before = orchestration.run(study | {"objective": objective}, home=home.root).set_index("row")
    fits, labels = (
        (records(home, "trials"), records(home, "confirmations")),
        pd.read_csv(study["datasets"]["d"]["concept_labels"], index_col=0),
    )
    labels[labels.index.str.startswith("test/")] = 1 - labels
    labels.to_csv(tmp_path / "flipped.csv")
    study["datasets"]["d"]["concept_labels"] = str(tmp_path / "flipped.csv")
    after = orchestration.run(study | {"objective": objective}, home=home.root).set_index("row")
    assert (records(home, "trials"), records(home, "confirmations")) == fits
    assert after["concept_auroc"].dropna().to_dict() == pytest.approx((1 - before["concept_auroc"].dropna()).to_dict())


def test_a_search_can_aim_at_truth_on_validation(copied):
    study, home = copied
    methods = {"grounded-cbm": {"membership_weight": [0.0, 4.0, 40.0], "sparsity": 0.001}, "linear-probe": {}}
    rows = orchestration.run(study | {"objective": "concept_auroc", "methods": methods, "trials": 3}, home=home.root)
    trials = read_histories(home, stored_study(home, "s"))[0].complete
    aurocs = {trial.settings["membership_weight"]: trial.metrics["val/concept_auroc"] for trial in trials}
    assert len({*aurocs.values()}) == 3
    assert rows["params"][0]["membership_weight"] == max(aurocs, key=aurocs.get)
    assert rows["objective"].tolist() == [["concept_auroc"], ["accuracy"]]


def test_a_model_that_was_saved_without_its_members_is_checked_against_them_with_no_refit(finished, copied):
    study, home = copied
    shutil.rmtree(home.path("exams"))
    for file in home.root.glob("models/ps-cbm*/model.json"):
        kept = {
            key: value
            for key, value in json.loads(file.read_text()).items()
            if key not in ("members", "format", "checksum")
        }
        file.write_text(checked_json(kept, "model"))
    fits, rows = records(home, "confirmations"), orchestration.run(study, home=home.root).set_index("row")
    assert records(home, "confirmations") == fits
    assert rows.loc["ps-cbm", "concept_auroc"] == finished[2].loc["ps-cbm", "concept_auroc"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"methods": {"supervised-cbm": {}}}, "needs labels on training images"),
        ({"objective": "pointing"}, "has no concept_points"),
    ],
)
def test_what_needs_labels_is_refused_without_them(home, dataset, tiny_encoder, keys, cause):
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": dataset}, "methods": {"ps-cbm": {}}}
    with pytest.raises(InputError, match=cause):
        orchestration.run(study | keys, home=home.root)


def test_an_extra_test_set_with_another_class_is_refused(tmp_path, home, dataset, tiny_encoder):
    (write_images(tmp_path / "more", {"test": 1}) / "test/grey").rename(tmp_path / "more/test/gray")
    datasets = {"d": dataset | {"extra_tests": {"more": str(tmp_path / "more")}}}
    with pytest.raises(InputError, match=r"extra_tests\.more: the dataset has no class 'gray'\. Did you mean 'grey'"):
        orchestration.run(
            {"name": "s", "encoder": tiny_encoder, "datasets": datasets, "methods": {"majority": {}}}, home.root
        )


def test_training_images_in_an_extra_test_set_are_not_scored(tmp_path, home, dataset, tiny_encoder):
    more = write_images(tmp_path / "more", {"": 2}, seed=7)
    shutil.copy(Path(dataset["source"], "train/red/000.png"), more / "red/old.png")
    datasets = {"d": dataset | {"extra_tests": {"m": str(more)}}}
    study = {"name": "s", "encoder": tiny_encoder, "datasets": datasets, "methods": {"majority": {}}, "seeds": 1}
    (notes,) = orchestration.run(study, home.root)["data_notes"]
    assert "Test set m: 1 of its images are in training or validation, and are not scored." in notes
    assert stored_leaderboard(home, "s")[0].extra_tests == {"m": 2 / 8}
    datasets["d"]["extra_tests"] = {"m": str(Path(dataset["source"], "train"))}
    with pytest.raises(InputError, match=r"extra_tests\.m holds only training and validation images"):
        orchestration.run(study, home.root)


def test_the_verdict_names_a_row_that_was_given_labels_apart_and_none_with_few_concepts(finished):
    rows = {row.row: row for row in stored_leaderboard(finished[1], "s")}
    assert [name for name, row in rows.items() if row.given_concept_labels] == ["supervised-cbm"]
    for name, figures in {"supervised-cbm": (0.8, 8), "grounded-cbm": (0.7, 8), "ps-cbm": (0.9, 3)}.items():
        rows[name].means |= dict(zip(("concept_auroc", "concepts_checked"), figures, strict=True))
    (told,) = verdicts([*rows.values()])
    assert "at least 4 concepts checked, supervised-cbm, which was given concept labels, has the highest" in told
    assert "that were given no concept labels, grounded-cbm has the highest concept AUROC: 0.700" in told
