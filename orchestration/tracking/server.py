"""MLflow's server as `cbmlab ui` starts it, through the entry point `mlflow.app`.

The store gives each run's artifacts a `file:` address, the only kind that a script can follow without a server. A
client at the far end of a forwarded port cannot read those files, so the server's answers give it `mlflow-artifacts:`
addresses, which it fetches from the server.
"""

import os
import re
import warnings
from pathlib import Path
from typing import Any


def create_app() -> Any:
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")  # MLflow itself imports it.
    from mlflow.server import app as api
    from mlflow.server.fastapi_app import app

    folder = Path(os.environ["MLFLOW_ARTIFACTS_DESTINATION"]).as_uri()
    stored = re.compile(rf'("(?:artifact_uri|artifactUri)":\s*"){re.escape(folder)}/')

    @api.after_request
    def with_served_addresses(response: Any) -> Any:
        if response.is_json and not response.is_streamed:  # An artifact is streamed, and must arrive unchanged.
            response.set_data(stored.sub(r"\1mlflow-artifacts:/", response.get_data(as_text=True)))
        return response

    return app
