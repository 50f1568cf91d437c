"""Saved models as people use them. Everything here runs as plain calls, with no Ray."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from generated import BANK as PLAIN
from generated import write_checkpoint, write_dataset
from mirrors import without_mlflow
from PIL import Image
from typer.testing import CliRunner

import workloads
from cbm.errors import InputError
from orchestration.cli import app
from orchestration.planning.study_files import load_study
from orchestration.report import report_file, update_report
from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from orchestration.stages.flow import run_study
from workloads.storage.home import Home
from workloads.trials.saved_models import ModelInfo

ODD = "<b>$\\frac$ & [red]"
BANK = {name: [f"{text} {ODD}" for text in texts] for name, texts in PLAIN.items()}
LEAF = BANK["green"][0]
METHODS = {
    "ps-cbm": {"steps": 150, "learning_rate": 0.01, "merge_threshold": 1, "confidence_threshold": -1},
    "coat-cbm": {"query_dim": 8, "epochs": 20, "batch_size": 8, "learning_rate": 0.02, "head_learning_rate": 0.05}
    | {"concept_loss": "bce", "cco_weight": 5},
    "linear-probe": {},
    "zero-shot": {},
    "majority": {},
}


@pytest.fixture(scope="module")
@without_mlflow
def fitted(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("models")
    dataset, home = write_dataset(folder, {"train": 30, "val": 15, "test": 25}), Home(folder / "home")
    (folder / "bank.json").write_text(json.dumps(BANK))
    keys = {"encoder": tiny_encoder, "datasets": {"d": dataset}, "methods": METHODS, "trials": 1, "seeds": 1}
    study = load_study({"name": "s", **keys})
    rows = {row.row: row for row in run_study(study, home)}
    return rows, folder / "images/test", read_histories(home, stored_study(home, "s"))


def cbmlab(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("name", METHODS)
def test_predict_reproduces_the_recorded_test_accuracy(fitted, name):
    rows, images, _ = fitted
    found = json.loads(cbmlab("predict", rows[name]["model"], images, "--format", "json").stdout)
    assert len(found) == 100
    assert np.mean([one["image"].split("/")[-2] == one["class"] for one in found]) == rows[name]["accuracy"]


def test_every_form_of_an_image_gives_one_answer(fitted):
    rows, images, _ = fitted
    model, file = workloads.load_model(rows["ps-cbm"]["model"]), images / "blue/001.png"
    forms = [file, str(file), file.read_bytes(), Image.open(file), np.array(Image.open(file))]
    found = [*model.predict(forms), *(model.predict(form)[0] for form in forms)]
    assert [one["probability"] for one in found] == pytest.approx([found[0]["probability"]] * 10, abs=1e-3)


@pytest.mark.parametrize("name", ["ps-cbm", "coat-cbm"])
def test_an_explanation_adds_up_to_the_logit_of_the_answer(fitted, name, tmp_path):
    rows, images, _ = fitted
    model = workloads.load_model(rows[name]["model"], device="cpu")
    file = next(one["image"] for one in model.predict(images / "red") if one["class"] == "red")
    ((seen,), (answer,)) = model._see(file), model.predict(file)
    arguments = ["explain", rows[name]["model"], file, "--top", 2]
    (told,) = json.loads(cbmlab(*arguments, "--format", "json").stdout)
    assert (told["class"], len(told["concepts"])) == (answer["class"], 2)
    logits, head = model._model.head(seen.scores_M), model._model.head
    total = sum(part["contribution"] for part in told["concepts"]) + told["others"] + told["bias"]
    assert [total, told["logit"]] == pytest.approx([float(logits.max())] * 2, abs=1e-3)
    parts = head.weight[logits.argmax()] * (seen.scores_M - model._levels.mean_M)
    largest = parts[parts.abs().argsort(descending=True)[:2]].tolist()
    assert [part["contribution"] for part in told["concepts"]] == pytest.approx(largest, abs=1e-3)
    printed = cbmlab(*arguments[:-1], 9, "--picture", tmp_path / "why.svg").stdout
    assert ODD in printed
    assert "the sum of the others" in printed
    picture = (tmp_path / "why.svg").read_text()
    assert "&lt;b&gt;$\\frac$" in picture
    # The image, and with attention a map for each concept and their colour scale.
    assert picture.count("<image") == 1 + (len(model.concepts) + 1 if name == "coat-cbm" else 0)


@pytest.mark.parametrize("name", ["ps-cbm", "coat-cbm"])
def test_overwriting_concepts_changes_the_prediction(fitted, name):
    rows, images, _ = fitted
    model = workloads.load_model(rows[name]["model"], device="cpu")
    on, off = [c for c in model.concepts if c in BANK["green"]], [c for c in model.concepts if c not in BANK["green"]]
    scores = torch.where(torch.tensor([c in on for c in model.concepts]), model._levels.on_M, model._levels.off_M)
    answer = model.classes[int(model._model.head(scores).argmax())]
    assert answer != "red"
    assert {one["class"] for one in model.predict(images / "red", on=on, off=off, overwrite=True)} == {answer}
    (told,) = model.explain(images / "red/000.png", on=on[0], top=99, overwrite=True)
    assert all(part["set"] == (part["concept"] == on[0]) for part in told["concepts"])
    flags = [part for flag, names in (("--on", on), ("--off", off)) for c in names for part in (flag, c)]
    first = cbmlab("explain", rows[name]["model"], images / "red/000.png", *flags, "--overwrite").stdout.splitlines()[0]
    assert re.search(
        rf": {answer} \(.*; without the change, {model.predict(images / 'red/000.png')[0]['class']} ", first
    )


@pytest.mark.parametrize("name", ["ps-cbm", "coat-cbm"])
def test_an_answer_is_evidence_that_leaves_the_scores_alone_and_is_not_asked_for_again(fitted, name):
    rows, images, _ = fitted
    model, image = workloads.load_model(rows[name]["model"], device="cpu"), images / "red/000.png"
    (plain,) = model.explain(image, top=99, ask=99)
    bits = [one["bits"] for one in plain["questions"]]
    assert len(bits) == len({*model.concepts})
    assert bits == sorted(bits, reverse=True)
    owners = model._model.membership_CM
    own = model.concepts[int((owners[model.classes.index(plain["class"])] & (owners.sum(0) == 1)).nonzero()[0])]
    (yes,), (no,) = (model.explain(image, top=99, ask=99, **{answer: own}) for answer in ("on", "off"))
    assert yes["concepts"] == plain["concepts"]
    assert yes["before"] == {"class": plain["class"], "probability": plain["probability"]}
    assert yes["answers"][0]["contribution"] == pytest.approx(yes["logit"] - plain["logit"])
    assert yes["logit"] > plain["logit"]
    assert no["class"] != plain["class"] or no["logit"] < plain["logit"]
    assert own not in [one["concept"] for one in yes["questions"]]
    assert model.predict(image, off=own)[0]["probability"] == pytest.approx(no["probability"])
    printed = cbmlab("explain", rows[name]["model"], image, "--off", own, "--ask", 1).stdout
    assert "(answered no)" in printed
    assert printed.count("Do you see") == 1


def test_a_model_that_has_not_learned_to_weigh_answers_says_so_and_overwrites(fitted, tmp_path, caplog):
    rows, images, _ = fitted
    older = shutil.copytree(rows["ps-cbm"]["model"], tmp_path / "older", ignore=shutil.ignore_patterns("answers.*"))
    model = workloads.load_model(older, home=Path(rows["ps-cbm"]["model"]).parents[1], device="cpu")
    options = {"images": images / "red/000.png", "off": model.concepts[0]}
    assert model.explain(**options) == model.explain(**options, overwrite=True)
    assert "Run its study again" in caplog.text


@pytest.mark.parametrize(
    ("command", "row", "more", "message"),
    [
        ("predict", "ps-cbm", ["nowhere.png"], "no image or folder 'nowhere.png'"),
        ("predict", "ps-cbm", [__file__], "cannot be decoded"),
        ("predict", "ps-cbm", ["--on", LEAF.replace("leaf", "leef")], "Did you mean 'like a leaf "),
        ("predict", "ps-cbm", ["--on", LEAF, "--off", LEAF], "both on and off"),
        ("predict", "zero-shot", ["--on", LEAF], "does not predict through concepts"),
        ("explain", "linear-probe", [], "does not predict through concepts"),
        ("explain", "ps-cbm", ["--picture", "why.png"], "at most 16 images"),
        ("predict", None, [], "is not a saved model"),
    ],
)
def test_a_mistake_gets_one_line(fitted, command, row, more, message):
    rows, images, _ = fitted
    result = cbmlab(command, rows[row]["model"] if row else images, images / "red", *more)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_copied_model_works_with_its_own_weights_and_no_others(fitted, tmp_path, tiny_encoder):
    rows, images, _ = fitted
    copy = shutil.copytree(rows["ps-cbm"]["model"], tmp_path / "copy")
    moved = f"local-dir:{shutil.copytree(tiny_encoder.removeprefix('local-dir:'), tmp_path / 'moved')}"
    expected = workloads.load_model(rows["ps-cbm"]["model"]).predict(images / "red")
    assert workloads.load_model(copy, encoder=moved).predict(images / "red") == expected
    with pytest.raises(InputError, match="not the one that this model was fitted on"):
        workloads.load_model(copy, encoder=write_checkpoint(tmp_path / "other", "vit", seed=1)).predict(images)


def test_a_model_of_a_later_revision_is_refused(fitted, home):
    shutil.copytree(fitted[0]["majority"]["model"], home.path("models/m"))
    info = home.read("models/m/model.json", ModelInfo)
    home.write("models/m/model.json", info.model_copy(update={"revision": info.revision + 1}))
    with pytest.raises(InputError, match=r"at revision \d+, which this cbmlab lacks"):
        workloads.load_model(home.path("models/m"))


def test_only_trained_weights_count_as_parameters(fitted):
    assert [fitted[0][name]["parameters"] for name in ("zero-shot", "linear-probe")] == [0, 4 * (32 + 1)]


def test_the_report_explains_test_images_and_keeps_concepts_as_text(fitted):
    rows, _, histories = fitted
    update_report(histories, list(rows.values()))
    page = report_file(histories[0].home, histories[0].study.folder).read_text(encoding="utf-8")
    assert page.count('class="card right"') == 6
    assert page.count('class="card wrong"') == sum(
        min(3, round(100 * (1 - rows[name]["accuracy"]))) for name in ("ps-cbm", "coat-cbm")
    )
    assert ODD not in page
    assert all(title in page for title in ("Correcting concepts", "Concepts and classes of coat-cbm"))
