"""A saved model in MLflow's form, to load with `mlflow.pyfunc` or to serve. It holds no pickle and no code."""

import base64
import inspect
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbm.errors import InputError, Unavailable
from workloads import load_model
from workloads.encoders.info import LITE, LOCAL
from workloads.storage import Home, Place, place, scan
from workloads.storage.checksums import checked_json, parse_checked
from workloads.trials.saved_models import ModelInfo

if TYPE_CHECKING:
    from pandas import DataFrame

_HOME_HINT = "home.json"
_OPTIONS = ("plugin", "home", "encoder")
"""What `model_config` may give, as `workloads.load_model` takes them."""


@contextmanager
def as_mlflow_model(model: Place, home: Place) -> Iterator[Path]:
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cbmlab")
        data.mkdir()
        for name in scan(model).keys() - {"test.safetensors"}:
            (data / name).write_bytes((model / name).read_bytes())
        write_home_hint(data, home)
        more = {"pip_requirements": [_requirement()], "model_config": dict.fromkeys(_OPTIONS, "")}
        mlflow.pyfunc.save_model(Path(folder, "model"), __name__, str(data), **more)
        yield Path(folder, "model")


def write_home_hint(folder: Path, home: Place) -> None:
    (folder / _HOME_HINT).write_text(checked_json({"home": str(home)}, "model"), encoding="utf-8")


def _requirement() -> str:
    """cbmlab by where it was installed from, since an index might hold a stranger's package of that name."""
    package = distribution("cbmlab")
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if (project := Path(__file__).parents[1]).joinpath("pyproject.toml").is_file():
        return f"cbmlab @ {project.as_uri()}"
    if not origin:
        return f"cbmlab=={package.version}"
    url, source = re.sub("://[^/]*:[^/]*@", "://", origin["url"]), origin.get("vcs_info")
    return f"cbmlab @ {source['vcs']}+{url}@{source['commit_id']}" if source else f"cbmlab @ {url}"


class _Served:
    def __init__(self, folder: Path, options: Mapping[str, str]) -> None:
        given: dict[str, Any] = {name: options.get(name) or None for name in _OPTIONS}
        self._classifier = load_model(folder, **given | {"home": given["home"] or _home_with_encoder(folder)})

    def predict(self, model_input: Any, params: Any = None) -> "DataFrame":
        """Classify images, given as `Classifier.predict` takes them or as a DataFrame of one such column.

        In a server, each is an image's bytes, or those in base64. A request must not name the server's files.
        """
        from mlflow import MlflowException
        from pandas import DataFrame

        try:
            if isinstance(model_input, DataFrame):
                if model_input.shape[1] != 1:
                    raise InputError(f"the table has {model_input.shape[1]} columns. Give one, of paths or bytes.")
                model_input = model_input.iloc[:, 0].tolist()
            return DataFrame(self._classifier.predict(_sent_images(model_input) if _in_a_server() else model_input))
        except InputError as error:
            if _in_a_server():  # It hides the message of any other kind of error.
                raise MlflowException.invalid_parameter_value(str(error)) from None
            raise


def _home_with_encoder(folder: Path) -> str | None:
    """The home that the model was fitted in, if that may hold its encoder and can be reached."""
    if Home(folder).read("model.json", ModelInfo).encoder.name.startswith((LITE, LOCAL)):
        home = parse_checked(folder / _HOME_HINT, (folder / _HOME_HINT).read_bytes(), "model")["home"]
        with suppress(InputError, Unavailable, OSError):  # The encoder's fingerprint is checked wherever it is from.
            return home if place(home).is_dir() else None
    return None


def _in_a_server() -> bool:
    """Whether this call answers a request to MLflow's scoring server, or to MLServer. Neither tells its model."""
    callers = {(one.frame.f_globals.get("__name__"), one.function) for one in inspect.stack(0)}
    return ("mlflow.pyfunc.scoring_server", "invocations") in callers or "MLSERVER_MODEL_URI" in os.environ


def _sent_images(given: Any) -> list[bytes]:
    given = next(iter(given.values())) if isinstance(given, dict) and len(given) == 1 else given
    items = given.ravel().tolist() if hasattr(given, "ravel") else given if isinstance(given, list) else [given]
    try:
        return [
            item if isinstance(item, bytes) else base64.b64decode("".join(item.split()), validate=True)
            for item in items
        ]
    except (ValueError, AttributeError) as error:
        raise InputError("send each image's bytes in base64. A server opens no path.") from error


def _load_pyfunc(data_path: str, model_config: Mapping[str, str] | None = None) -> _Served:
    """Load a stored model. MLflow calls this by name, so stored models depend on its name and its module's."""
    return _Served(Path(data_path), model_config or {})
