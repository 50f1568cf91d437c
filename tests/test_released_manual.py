"""The examples in the latest release's manual, which is taken from git, with today's code on generated images.

Commands that need a download, a paid server or a browser are only parsed, and their studies loaded. Those of other
programs, such as `aws` and `ray`, are left to the tests of the cluster.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import pytest
import torch
import typer.main
import yaml
from generated import write_images
from typer.testing import CliRunner

import orchestration
from orchestration.cli import app
from orchestration.planning.study_files import load_study
from orchestration.tracking.store import tracking_uri
from workloads.storage import Home

pytestmark = pytest.mark.slow
ROOT, RELEASE = Path(__file__).parents[1], "35e0522eff4c997e92b6d2baf3a81276a5ac39ae"
FOR_CONTRIBUTORS = "architecture.md"
"""Its examples are lines of the source, and not a user's."""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks the git history of release {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=(folder := tmp_path_factory.mktemp("release")), check=True)
    return folder


def examples(release, language, pages="*.md"):
    files = sorted(file for folder in (release, release / "docs") for file in folder.glob(pages))
    texts = (file.read_text() for file in files if file.name != FOR_CONTRIBUTORS)
    return [block for text in texts for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]


@pytest.fixture(scope="module")
def birds(release, tiny_encoder):
    """The README's study and its rows, with the files that the examples name. They lie in the folder `examples`."""
    folder, tints = release / "examples", write_images(release / "tints", {"": 20})
    for name, tint in (("robin", "red"), ("wren", "green")):
        shutil.copytree(tints / tint, folder / "birds" / name)
    shutil.copytree(tints / "red", folder / "photos")
    for name in ("one.jpg", "robin.jpg"):
        shutil.copy(tints / "red/000.png", folder / name)
    (folder / "birds.json").write_text(examples(release, "json", "README.md")[0])
    study = yaml.safe_load(examples(release, "yaml", "README.md")[0]) | {"encoder": tiny_encoder, "trials": 1}
    study["methods"] |= {"mine": {"method": "./my_method.py:METHOD"}, "coat-cbm": {"query_dim": 8, "epochs": 2}}
    study["methods"]["ps-cbm"] = {"confidence_threshold": -1, "merge_threshold": 1}
    (folder / "birds.yaml").write_text(json.dumps(study := study | {"seeds": 2}))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CBMLAB_HOME", str(folder / "home"))
        for name in ("birds-more", "old-study"):
            orchestration.run(study | {"name": name, "methods": {"majority": {}}})
        yield study, orchestration.run(study).set_index("row")


def test_each_part_of_a_study_file_is_still_a_study(release, birds):
    study = birds[0] | {"methods": birds[0]["methods"] | {"coat-cbm": {"query_dim": {"each": [512, 1024]}}}}
    for block in (blocks := examples(release, "yaml")):
        keys = yaml.safe_load(block)
        others = (f"{key}: {json.dumps(study[key])}\n" for key in study.keys() - keys.keys())
        Path("part.yaml").write_text("".join(others) + block)
        assert load_study("part.yaml").model_fields_set >= keys.keys(), block
    assert len(blocks) == 14


def test_each_command_runs(release, birds):
    lines = "".join(examples(release, "sh")).replace("\\\n", "")
    commands = [shlex.split(line, comments=True) for line in re.findall(r"(?m)(?:^|-- )cbmlab ([^>\n]*)", lines)]
    for words in commands:
        if words[0] in ("run", "plan") and (words[1] != "birds.yaml" or "--set" in words):
            assert load_study(words[1], words[3::2]).datasets and {*words[2::2]} <= {"--set"}, words
        elif words[0] == "ui" or words[:2] == ["concepts", "generate"]:
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context("cbmlab", words)
        else:
            done = CliRunner().invoke(app, words)
            assert done.exit_code == 0, (words, done.output)
    assert len(commands) == 33
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert {*re.findall(r"(?m)^ *make ([\w-]+)", lines)} <= {*targets}


def test_each_script_runs(release, birds, monkeypatch):
    monkeypatch.syspath_prepend(release / "examples")
    monkeypatch.delitem(sys.modules, "my_method", raising=False)
    store = tracking_uri(Home.locate(None))
    wanted = "tags.kind = 'leaderboard' and tags.row = 'ps-cbm'"
    client = mlflow.MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("birds").experiment_id], wanted)
    labels, embeddings = torch.arange(40) % 2, torch.eye(2).repeat(20, 1) + 0.1 * torch.rand(40, 2)
    names = {"image_embeddings": embeddings, "scores": embeddings, "labels": labels, "FOLDER": birds[1].model["ps-cbm"]}
    names |= {"text_embeddings": torch.eye(2), "owners": torch.arange(2), "Path": Path}
    exec(Path("my_method.py").read_text(), names)
    try:
        for block in (blocks := examples(release, "python")):
            # The changelog's upgrade step: a model that is loaded through MLflow no longer opens a text as a path.
            block = block.replace('predict(["one.jpg", "photos/"])', 'predict([Path("one.jpg"), Path("photos/")])')
            exec(block.replace("sqlite:////path/to/home/mlflow.db", store).replace("RUN_ID", run.info.run_id), names)
    finally:
        mlflow.set_tracking_uri(None)
    assert (len(blocks), len(names["table"]), names["layer"].converged) == (11, 5, True)


def test_the_worked_example_of_plug_ins_runs(birds, tiny_encoder):
    done = CliRunner().invoke(app, ["run", "study.yaml", "--set", f"encoder={tiny_encoder}", "--set", "trials=1"])
    assert done.exit_code == 0, done.output
    assert "mine - ps-cbm: " in subprocess.check_output([sys.executable, "read_results.py"], text=True)
    assert Path("by_class.png").exists()
