"""MLflow's server for `cbmlab ui`, which hands out the home's artifacts itself.

The store has them as files, so that a script on this machine needs no server. A client at the far end of a forwarded
port cannot read those, so it is given their addresses on this server instead.
"""

import os
import warnings
from pathlib import Path
from typing import Any

ARTIFACTS = "CBMLAB_MLFLOW_ARTIFACTS"
"""The variable that tells the server's process the folder."""


def create_app() -> Any:
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")  # It is MLflow's to mend.
    from mlflow.entities import RunInfo
    from mlflow.server.fastapi_app import app

    folder, as_stored = f"{Path(os.environ[ARTIFACTS]).as_uri()}/", RunInfo.to_proto

    def as_served(info: RunInfo) -> Any:
        message = as_stored(info)
        if message.artifact_uri.startswith(folder):
            message.artifact_uri = f"mlflow-artifacts:/{message.artifact_uri.removeprefix(folder)}"
        return message

    RunInfo.to_proto = as_served  # type: ignore[method-assign, assignment]
    return app
