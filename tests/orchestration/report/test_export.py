"""What a colleague and a paper get from a study: its export, its served model, and notes on spoiled data."""

import base64
import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from generated import SPARSE, write_checkpoint, write_dataset
from mirrors import with_report
from mlflow.pyfunc import scoring_server
from PIL import Image
from servers import program
from typer.testing import CliRunner

import orchestration
from orchestration.cli import app
from orchestration.report.public_paths import PublicPaths
from orchestration.results.formats import as_markdown
from orchestration.results.leaderboard import stored_leaderboard
from orchestration.tracking.store import tracking_uri
from search_spaces.ready import ready_studies
from search_spaces.study_file.yaml_text import parse_yaml
from workloads.storage import Home, place

ROW = "1e3 _%é猫"


@pytest.fixture(scope="module")
@with_report
def finished(tmp_path_factory, tiny_encoder):
    """A study whose test split has two exact repeats and a near one, and classes that are far from even."""
    folder = tmp_path_factory.mktemp("export")
    dataset, images = write_dataset(folder, {"train": 12, "val": 6, "test": 8}), folder / "images"
    for number in (0, 1):
        shutil.copy(images / f"train/red/00{number}.png", images / f"test/red/00{number}.png")
    Image.fromarray(np.asarray(Image.open(images / "train/blue/003.png")) | 1).save(images / "test/blue/000.png")
    for file in sorted(images.glob("test/grey/*"))[2:]:
        file.unlink()
    methods = {
        ROW: {"method": "ps-cbm", "steps": 30, "merge_threshold": {"quantile": 0.3}} | SPARSE,
        "linear-probe": {},
    }
    study = {
        "name": "s",
        "encoder": tiny_encoder,
        "datasets": {"d": dataset},
        "methods": methods,
        "trials": 3,
        "seeds": 2,
    }
    return Home(folder / "home"), orchestration.run(study, home=folder / "home").set_index("row"), images


def cbmlab(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def exported(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    done = cbmlab("export", "s", folder, "--home", finished[0].root)
    assert done.exit_code == 0, done.output
    return folder


def test_the_exported_study_gives_the_same_rows_in_a_new_home(finished, exported, tmp_path):
    again = orchestration.run(exported / "study.yaml", home=tmp_path).set_index("row")
    assert again[["accuracy", "params", "fingerprint"]].equals(finished[1][["accuracy", "params", "fingerprint"]])


def test_the_export_holds_predictions_splits_figures_with_their_data_and_provenance(finished, exported):
    home, rows, _ = finished
    seen = pd.read_csv(exported / "predictions.csv")
    assert (seen["predicted"] == seen["class"]).groupby(seen["row"]).mean().to_dict() == pytest.approx(
        rows["accuracy"].to_dict()
    )
    assert pd.read_csv(exported / "splits.csv")["split"].value_counts().to_dict() == rows["images"].iloc[0]
    figures = list(exported.glob("figures/*.pdf"))
    assert len(figures) > 5
    assert all(len(pd.read_csv(next(exported.glob(f"figures/{file.name[:3]}*.csv")))) for file in figures)
    facts = json.loads((exported / "provenance.json").read_text())
    assert [*facts["weights"].values()] == [rows["encoder_fingerprint"].iloc[0]]
    assert (facts["hardware"][0]["device"], "torch" in facts["versions"]) == ("cpu", True)
    assert "is not empty" in cbmlab("export", "s", exported, "--home", home.root).stderr


PLUGIN = """
from dataclasses import replace

from cbm.methods import METHODS

probe = METHODS["linear-probe"]


class Config(probe.config):
    table: str = ""


def fit(config, *given, **more):
    if config.table.endswith("lost.csv"):
        open(config.table)
    return probe.fit(config, *given, **more)


MINE = replace(probe, config=Config, fit=fit)
"""


def test_an_export_holds_no_absolute_path_and_runs_once_its_inputs_are_in_place(tmp_path, tiny_encoder):
    own, paper = tmp_path / "private", tmp_path / "public/paper"
    dataset = write_dataset(own)
    (own / "images/val").rename(own / "spare")  # Validation then comes from a list beside the source.
    listed = sorted(str(file.relative_to(own / "images")) for file in own.glob("images/train/*/*.png"))
    (own / "val.txt").write_text("\n".join(listed[::3]))
    (own / "train.txt").write_text("\n".join(sorted({*listed} - {*listed[::3]})))
    (own / "test.txt").write_text("\n".join(str(f.relative_to(own / "images")) for f in own.glob("images/test/*/*")))
    (own / "images/train/red/notes.pdf").write_text("no image")
    (own / "mine.py").write_text(PLUGIN)
    encoders = [f"local-dir:{shutil.copytree(tiny_encoder.removeprefix('local-dir:'), own / 'vit')}"]
    encoders.append(write_checkpoint(own / "resnet", "resnet"))
    tables = [str(own / f"{name}.csv") for name in ("a", "b", "c", "lost")]
    study = {"name": "s", "encoder": {"each": encoders}, "datasets": {"d": dataset}, "trials": 4, "seeds": 1}
    study["methods"] = {f"{own}/mine.py:MINE": {"table": tables, "inverse_penalty": 1}}
    rows = orchestration.run(study, own / "home")
    assert all(str(own) in str(rows[field][0]) for field in ("row", "encoder", "model", "note", "traceback", "params"))

    done = cbmlab("export", "s", paper, "--home", own / "home")
    assert done.exit_code == 0, done.output
    for file in (file for file in paper.rglob("*") if file.is_file()):
        text = f"{file.relative_to(paper)} {file.read_bytes().decode(errors='ignore') * (file.suffix != '.pdf')}"
        assert not re.search(f"private|pytest-|{re.escape(str(Path(orchestration.__file__).parents[1]))}/", text), file
    (first, _) = json.loads((paper / "leaderboard.json").read_text())
    assert (first["encoder"], own / "home" / first["model"]) == ("local-dir:inputs/vit", Path(rows["model"][0]))
    assert "inputs/a.csv" in next(paper.glob("figures/*search*.csv")).read_text()

    (paper / "inputs").mkdir()
    for stand_in, path in re.findall(r"has (\S+) for (.+)", done.stdout):
        (paper / stand_in).symlink_to(path)
    again = orchestration.run(paper / "study.yaml", own / "home")
    assert again[["accuracy", "fingerprint"]].equals(rows[["accuracy", "fingerprint"]])


@pytest.mark.parametrize(
    ("folder", "text", "expected"),
    [
        ("/home/u/study/paper", "/home/u/study/my birds/train", "../my birds/train"),
        ("/home/paper", "/home/u/study/my birds", "inputs/source/my birds"),
        ("/paper", "/data/a/bank.json and /data/b/bank.json.", "inputs/bank.json and inputs/1/bank.json."),
        ("/paper", "/data/a/bank.json.old", "bank.json.old"),
        ("/paper", "s3://lab/u/pool/x.png, s3://lab/home/models/m", "inputs/pool/x.png, models/m"),
        ("/paper", 'File "/home/u v/lib/x.py", line 3', 'File "x.py", line 3'),
        ("/paper", "/m/01g317, RN50/openai, https://example.org/home/v1", None),
    ],
)
def test_paths_are_replaced_and_other_text_is_not(monkeypatch, folder, text, expected):
    monkeypatch.setenv("HOME", "/home/u")
    one = {"source": "/home/u/study/my birds", "concepts": "/data/a/bank.json", "columns": {"missing": ["/m/01g317"]}}
    given = {"datasets": {"one": one, "two": {"concepts": "/data/b/bank.json", "pool": "s3://lab/u/pool"}}}
    assert PublicPaths(given, Home(place("s3://lab/home")), Path(folder))(text) == (expected or text)


def test_the_tables_compile_as_they_are(exported, tmp_path):
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", exported / "tables.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert (done.returncode, "Overfull" in done.stdout) == (0, False), done.stdout


def test_repeats_and_uneven_classes_stay_with_the_result(finished):
    home, rows, _ = finished
    seen, row = orchestration.open_study("s", home.root).predictions(ROW), rows.loc[ROW]
    rest = seen[~seen["image"].isin(["test/red/000.png", "test/red/001.png", "test/blue/000.png"])]
    assert row["repeats"] == {"exact": 2, "near": 1}
    assert row["accuracy_without_repeats"] == pytest.approx((rest["predicted"] == rest["class"]).mean())
    table = as_markdown(stored_leaderboard(home, "s"))
    assert all(part in table for part in ("No repeats %", "Balanced %", "2 as exact copies, and 1 as near"))


def test_the_report_opens_with_the_verdict_and_defines_its_terms_before_it_uses_them(finished):
    page = next(finished[0].root.glob("studies/*/report.html")).read_text()
    opening, _, rest = page.partition("</h1>")[2].partition("<table")
    assert re.match(r'\s*<p class="verdict">d: 1e3 _%é猫 is the only bottleneck with a result, at \d', opening)
    assert all(f"<dt>{term}</dt>" in opening for term in ("CEA %", "Bottleneck", "Control", "±", "≈", "NOT"))
    shown = ("48 for training, 24 for validation and 26 for test", "Accuracy by class", "top images", "Also stands for")
    assert all(part in rest for part in shown)
    assert ("Why not" in rest) == ("Wrong: it is" in rest)


@pytest.fixture
def row_run(finished, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(finished[0]))
    return mlflow.MlflowClient().search_runs(["1"], "tags.kind = 'leaderboard' and tags.method = 'ps-cbm'")[0]


def test_a_rows_run_has_lines_that_work_when_pasted_and_the_command_needs_no_ray(
    finished, row_run, tmp_path, monkeypatch, capsys
):
    shutil.copy(finished[2] / "test/red/003.png", tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    python, shell = re.findall(r"```\w+\n(.*?)\n```", row_run.data.tags["mlflow.note.content"], re.DOTALL)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    try:
        exec(python, {})
    finally:
        mlflow.set_tracking_uri(None)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = subprocess.run(["sh", "-c", shell], capture_output=True, text=True, check=True)
    assert capsys.readouterr().out.split()[-2] == done.stdout.split()[1] in ("red", "green", "blue", "grey")
    assert {"torch", "ray", "mlflow", "optuna"} & {line.split()[-1] for line in done.stderr.splitlines()} == {"torch"}


def test_a_rows_run_has_numbers_for_settings_and_only_it_has_a_test_score(row_run):
    assert (row_run.data.params["merge_threshold_quantile"], row_run.data.tags["rank"]) == ("0.3", "1")
    client = mlflow.MlflowClient()
    assert {run.data.tags["kind"] for run in client.search_runs(["1"], "metrics.`test/accuracy` >= 0")} == {
        "leaderboard"
    }
    assert len(client.search_runs(["1"], "tags.chosen = 'true'")) == 2
    assert "is the only bottleneck" in client.get_experiment("1").tags["mlflow.note.content"]


def test_a_served_model_takes_an_images_bytes_and_opens_no_path(finished, row_run):
    model, image = mlflow.pyfunc.load_model(row_run.data.tags["model_uri"]), finished[2] / "test/red/003.png"
    sent = base64.b64encode(image.read_bytes()).decode()

    def ask(**body):
        return json.loads(scoring_server.invocations(json.dumps(body), "application/json", model, None).response)

    (expected,) = model.predict([image])["probability"]
    for body in ({"inputs": [sent]}, {"dataframe_records": [{"image": sent}]}):
        assert ask(**body)["predictions"][0]["probability"] == pytest.approx(expected)
    with pytest.raises(mlflow.MlflowException, match="never opened as a path"):
        ask(inputs=[str(image)])
    # As a server of the user's own would pass a request on.
    path = str(image)
    for given in (path, [path], (path,), {"a": path}, {path: 1, "b": 2}, np.array([path]), pd.DataFrame([path])):
        with pytest.raises(mlflow.MlflowException, match="never opened as a path"):
            model.predict(given)
    for given in (sent, image, image.read_bytes(), np.asarray(Image.open(image)), pd.DataFrame([image])):
        assert model.predict(given)["probability"].tolist() == [expected]
    requirements = Path(row_run.info.artifact_uri.removeprefix("file://"), "model/requirements.txt").read_text()
    assert re.search(r"(?m)^cbmlab ?@", requirements)


def test_a_folder_as_tracking_address_is_told_what_to_use(finished, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "./mlruns")
    assert "sqlite:///mlflow.db" in cbmlab("ui", "--home", finished[0].root).stderr


def test_the_schema_takes_every_ready_study_and_refuses_a_misspelt_key(exported):
    checker = jsonschema.Draft202012Validator(json.loads(cbmlab("schema").stdout))
    for name, text in [*ready_studies().items(), ("exported", (exported / "study.yaml").read_text())]:
        checker.validate(parse_yaml(text, name))
    demo = yaml.safe_load(ready_studies()["demo"])
    wrong = ({"trails": 3}, {"methods": {"ps-cbm": {"sparsty": 1}}}, {"datasets": {"d": {"sorce": "x"}}}, {"shots": 0})
    assert not any(checker.is_valid(demo | keys) for keys in wrong)


def test_methods_lists_each_setting_with_its_default_space_and_meaning():
    assert re.search(r"(?m)^grounded-cbm +bottleneck", cbmlab("methods").stdout)
    told = cbmlab("methods", "ps-cbm").stdout
    assert "max_exclusive: 5    searched over {high: 8, low: 0}\n    integer from 0\n    K: how many" in told
    assert "Did you mean 'ps-cbm'" in cbmlab("methods", "pscbm").stderr
