"""Opening MLflow's store, which is the one that MLFLOW_TRACKING_URI names, or else a SQLite file in the home."""

import json
import logging
import os
import re
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from cbm.errors import Damaged, InputError, without_secrets
from orchestration.served_model import write_home_hint
from workloads.storage import Home, Value, named
from workloads.storage.disk import private_folder, reporting_disk_faults
from workloads.storage.s3_client import keep_boto_local

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # The default backs off for minutes, during which no trial would be handed out.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_SQLITE = "sqlite:///"
_COLUMNS = ("test/accuracy", "test/concept_auroc", "test/cea", "val/accuracy", "concepts")
_VIEW = {"selectedColumns": ["tags.`rank`", "tags.`row`", *(f"metrics.`{metric}`" for metric in _COLUMNS)]}


def experiment_page(experiment: str) -> str:
    """The link to an experiment's runs with their main metrics. Without it a new browser opens MLflow's traces."""
    return f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey=cbmlab"


def run_page(experiment: str, run: str) -> str:
    return f"#/experiments/{experiment}/runs/{run}?workflowType=machine_learning"


def report_page(experiment: str, run: str) -> str:
    return f"#/experiments/{experiment}/runs/{run}/artifacts/report.html?workflowType=machine_learning"


def tracking_uri(home: Home) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(home.on_disk("mlflow.db"))


def _sqlite_uri(file: Path) -> str:
    # In a URL, these two characters of a path would start an escape and a query.
    return _SQLITE + str(file).replace("%", "%25").replace("?", "%3F")


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


class _Identity(Value):
    FORMAT = "home"
    id: str


def home_id(home: Home) -> str:
    """The home's random id. It tags the home's runs, so that homes which share a server leave each other's alone."""
    if not home.exists("home.json"):
        with home.at(".identity.lock").lock():
            if not home.exists("home.json"):
                home.write("home.json", _Identity(id=uuid.uuid4().hex))
    return home.read("home.json", _Identity).id


def open_experiment(home: Home, name: str) -> tuple["MlflowClient", str]:
    """A client of the home's MLflow, and the id of the study's experiment, which is created or restored if need be."""
    for variable, value in _DEFAULTS.items():  # MLflow reads them on import, as does a server that is started later.
        os.environ.setdefault(variable, value)
    keep_boto_local()
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.WARNING)
    logging.getLogger("mlflow.store.db.utils").addFilter(_has_no_traceback)
    uri = tracking_uri(home)
    own = not os.environ.get("MLFLOW_TRACKING_URI")
    if not is_server(uri) and not re.match(r"(?!file:)[\w+]+://", uri):
        raise InputError(
            f"MLFLOW_TRACKING_URI is the folder {uri!r}, but MLflow no longer keeps runs in folders. Set it to a "
            "server's address or to a database such as sqlite:///mlflow.db, or unset it to log to the home."
        )
    # Databricks names an experiment by its place in the workspace.
    title = f"/Shared/cbmlab {name.replace('/', ' ')}" if uri.startswith("databricks") and name[0] != "/" else name
    try:
        # Processes that create one SQLite store at the same time leave it broken for good.
        with home.local.at(".mlflow.lock").lock(), reporting_disk_faults(home.on_disk("")):
            if own and home.on_disk("mlflow.db").exists():
                _check_store(home.on_disk("mlflow.db"))
                _follow_move(home)
            if uri.startswith(_SQLITE):
                _create_store(uri)
            client = MlflowClient(uri)
            experiment = client.get_experiment_by_name(title)
    except Exception as error:
        if own or isinstance(error, InputError):
            raise
        cause = f"it needs the package {error.name}" if isinstance(error, ImportError) else type(error).__name__
        raise InputError(
            f"MLFLOW_TRACKING_URI is {without_secrets(uri)!r}, where MLflow does not answer "
            f"({cause}). Start the server, or unset it to log to the home."
        ) from None
    if experiment is None:
        # MLflow would otherwise keep artifacts under whichever folder happens to be current.
        folder = (home.local if own else home).path(f"mlflow-artifacts/{named(name, name)}")
        artifacts = None if is_server(uri) else folder.as_uri() if isinstance(folder, Path) else str(folder)
        tags = {"mlflow.experimentKind": "custom_model_development", "mlflow.sharedViewState.cbmlab": json.dumps(_VIEW)}
        return client, client.create_experiment(title, artifacts, tags)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id


def _create_store(uri: str) -> None:
    """Make a SQLite store if there is none, whole or not at all. MLflow can never open one whose making was stopped."""
    from mlflow import MlflowClient

    if not (file := Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))).exists():
        Path(f"{file}-journal").unlink(missing_ok=True)  # SQLite would apply a deleted store's journal to the new one.
        with private_folder(file.absolute().parent) as folder:
            MlflowClient(_sqlite_uri(folder / file.name))
            (folder / file.name).rename(file)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """A log filter that drops tracebacks. MLflow logs a database's error at length, then raises it for us to report."""
    return not record.exc_info


def _follow_move(home: Home) -> None:
    """Point the store's artifacts at the home's present place.

    MLflow stores absolute addresses, and has no call that changes them. Logging the runs anew would change their ids,
    which users' scripts and registered models hold, and would not mend the runs that users have logged themselves.
    """
    here = f"{home.on_disk('mlflow-artifacts').as_uri()}/"
    with closing(sqlite3.connect(home.on_disk("mlflow.db"), timeout=60)) as store, store:
        if not store.execute("select 1 from sqlite_master where name = 'runs'").fetchone():
            return
        found = (
            re.fullmatch("(file:.*/mlflow-artifacts/)[^/]+", at)
            for (at,) in store.execute("select artifact_location from experiments")
        )
        for before in (earlier := {match[1] for match in found if match} - {here}):
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                store.execute(f"update {table} set {column} = replace({column}, ?, ?)", (before, here))
    for folder in home.on_disk("mlflow-artifacts").glob("*/*/artifacts/model/data/cbmlab") if earlier else ():
        write_home_hint(folder, home.root)


def _check_store(file: Path) -> None:
    """Raise Damaged if the SQLite store is corrupt. MLflow would try it again and again, for minutes."""
    try:
        with closing(sqlite3.connect(file, timeout=60)) as store:
            (finding,) = store.execute("pragma quick_check(1)").fetchone()
    except sqlite3.OperationalError:  # The store is locked or cannot be opened, which is no damage.
        raise
    except sqlite3.DatabaseError as error:
        finding = str(error)
    if finding != "ok":
        raise Damaged(file, " ".join(finding.split()))
