"""`cbmlab ui` as a client at the far end of a forwarded port meets it."""

import json
import sys
from pathlib import Path
from urllib.request import urlopen

import mlflow
import pytest
from mlflow import MlflowClient
from servers import answers, free_port, running
from sound_homes import copied

import orchestration
from orchestration.tracking.store import tracking_uri
from workloads import load_model
from workloads.storage import Home

ROWS = "tags.kind = 'leaderboard' and tags.row = 'linear-probe'"


@pytest.mark.slow
def test_a_moved_home_serves_every_artifact_and_keeps_what_its_user_added(sound, tmp_path, monkeypatch):
    before = copied(sound, tmp_path)
    orchestration.run(sound[0], before.root)
    client = MlflowClient(tracking_uri(before))
    row, own = client.search_runs(["1"], ROWS)[0].info.run_id, client.create_run("1").info.run_id
    added = {"mlflow.note.content": "Mine.", "seen": "yes"}
    for name, value in added.items():
        client.set_tag(row, name, value)
    home, port = Home(before.root.rename(tmp_path / "moved é")), free_port()
    # It reads like one of the server's own answers, and must still arrive as it was written.
    artifact = {"artifact_uri": home.path("mlflow-artifacts/a").as_uri()}
    (folder := next(home.root.glob("mlflow-artifacts/*")) / own / "artifacts").mkdir(parents=True)
    (folder / "mine.json").write_text(json.dumps(artifact))

    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "orchestration", "ui", "--home", home.root, "--port", port]
    with running(command, lambda: answers(f"{address}/health")):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        client = MlflowClient()
        assert {run.info.artifact_uri.partition(":")[0] for run in client.search_runs(["1"])} == {"mlflow-artifacts"}
        found = client.get_run(row)
        assert found.info.artifact_uri.startswith("mlflow-artifacts:/")
        assert found.data.tags.items() >= added.items()
        assert mlflow.artifacts.load_dict(f"runs:/{own}/mine.json") == artifact
        with urlopen(f"{address}/get-artifact?run_id={own}&path=mine.json") as shown:  # As the UI's page asks.
            assert json.load(shown) == artifact
        image = Path(sound[0]["datasets"]["d"]["source"], "test/red/000.png")
        served = mlflow.pyfunc.load_model(f"runs:/{row}/model").predict([image])
    assert served["class"][0] == load_model(found.data.tags["model"], home=home.root).predict(image)[0]["class"]
