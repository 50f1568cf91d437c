"""The MLflow UI, brought up to date from the home."""

import os
import socket
import sys

from cbm.errors import Busy, InputError, without_secrets
from orchestration.progress import say
from orchestration.search.cells import stored_studies
from orchestration.search.history import read_histories
from orchestration.search.run_state import study_lock
from orchestration.tracking.store import is_server, tracking_uri
from orchestration.tracking.tracker import Tracker
from workloads.storage import Home

_HOST = "127.0.0.1"


def open_ui(home: Home, port: int) -> None:
    """Update MLflow and print each study's links. Then serve the UI on loopback, unless a tracking server is set."""
    studies = stored_studies(home)
    if not studies:
        raise InputError(f"{home.root} holds no study. Run one first, such as `cbmlab demo`, or give its --home.")
    uri, lines = tracking_uri(home), []
    server = without_secrets(uri).rstrip("/") if is_server(uri) else f"http://{_HOST}:{port}"
    for study in studies:
        try:
            # Without a shared store, only a run on this machine writes to the same MLflow.
            with study_lock(home if os.environ.get("MLFLOW_TRACKING_URI") else home.local, study.name):
                tracker = Tracker(home, study)
                tracker.mirror(read_histories(home, study))
        except Busy:
            say(f"{study.name} is running, and keeps MLflow up to date itself.")
            tracker = Tracker(home, study)
        lines += [f"{study.name}, {kind}: {server}/{page}" for kind, page in tracker.pages().items()]
    links = "\n".join([*lines, f"All studies: {server}/#/experiments?workflowType=machine_learning"])
    if is_server(uri):
        print(links)
        return
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(f"--port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another.") from error
    say("Starting the MLflow UI, which takes a few seconds. Ctrl-C stops it.")
    print(links, flush=True)
    # The store goes through the environment, where other users cannot read its password.
    environment = {
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": uri,
        "MLFLOW_ARTIFACTS_DESTINATION": str(home.on_disk("mlflow-artifacts")),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    command += ["--app-name", "cbmlab", "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, command, environment)
