"""A saved model in MLflow's form, to load with `mlflow.pyfunc` or to serve. It holds no pickle and no code."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cbm.errors import InputError, Unavailable, without_secrets
from workloads import load_model
from workloads.encoders.info import LITE, LOCAL
from workloads.storage import Home, Place, place, scan
from workloads.storage.checksums import checked_json, parse_checked
from workloads.storage.disk import private_folder
from workloads.trials.saved_models import ModelInfo

if TYPE_CHECKING:
    from pandas import DataFrame

_HOME_HINT = "home.json"
_OPTIONS = ("plugin", "home", "encoder")
"""What `model_config` may give, as `workloads.load_model` takes them."""


@contextmanager
def as_mlflow_model(model: Place, home: Place) -> Iterator[Path]:
    import mlflow.pyfunc

    with private_folder() as folder:
        data = folder / "cbmlab"
        data.mkdir()
        for name in scan(model).keys() - {"test.safetensors"}:
            (data / name).write_bytes((model / name).read_bytes())
        write_home_hint(data, home)
        more = {"pip_requirements": [_requirement()], "model_config": dict.fromkeys(_OPTIONS, "")}
        mlflow.pyfunc.save_model(folder / "model", __name__, str(data), **more)
        yield folder / "model"


def write_home_hint(folder: Path, home: Place) -> None:
    (folder / _HOME_HINT).write_text(checked_json({"home": str(home)}, "model"), encoding="utf-8")


def _requirement() -> str:
    """A requirement that says where cbmlab was installed from. An index might hold another package of that name."""
    package = distribution("cbmlab")
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if (project := Path(__file__).parents[1]).joinpath("pyproject.toml").is_file():
        return f"cbmlab @ {project.as_uri()}"
    if not origin:
        return f"cbmlab=={package.version}"
    url, source = without_secrets(origin["url"]), origin.get("vcs_info")
    return f"cbmlab @ {source['vcs']}+{url}@{source['commit_id']}" if source else f"cbmlab @ {url}"


class _Served:
    def __init__(self, folder: Path, options: Mapping[str, str]) -> None:
        given: dict[str, Any] = {name: options.get(name) or None for name in _OPTIONS}
        self._classifier = load_model(folder, **given | {"home": given["home"] or _home_with_encoder(folder)})

    def predict(self, model_input: Any, params: Any = None) -> "DataFrame":
        """Classify images, given as `Classifier.predict` takes them or as a DataFrame of one such column.

        A text is an image's bytes in base64, and never a path. Only a `Path`, which no request can hold, is opened.
        """
        from mlflow import MlflowException
        from pandas import DataFrame

        try:
            if isinstance(model_input, DataFrame):
                if model_input.shape[1] != 1:
                    raise InputError(f"the table has {model_input.shape[1]} columns. Give one, of images.")
                model_input = model_input.iloc[:, 0].tolist()
            return DataFrame(self._classifier.predict(_sent_images(model_input)))
        except InputError as error:  # A server hides the message of any other kind of error.
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _home_with_encoder(folder: Path) -> str | None:
    """The home that the model was fitted in, if that may hold its encoder and can be reached."""
    if Home(folder).read("model.json", ModelInfo).encoder.name.startswith((LITE, LOCAL)):
        home = parse_checked(folder / _HOME_HINT, (folder / _HOME_HINT).read_bytes(), "model")["home"]
        with suppress(InputError, Unavailable, OSError):  # The encoder's fingerprint is checked wherever it is from.
            return home if place(home).is_dir() else None
    return None


def _sent_images(given: Any) -> Any:
    """The images, with each text among them turned into the bytes that it encodes."""
    given = next(iter(given.values())) if isinstance(given, dict) and len(given) == 1 else given
    if isinstance(given, np.ndarray):
        if given.dtype == np.uint8:
            return given
        given = given.ravel().tolist()
    items = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    try:
        return [
            base64.b64decode("".join(item.split()), validate=True) if isinstance(item, str) else item for item in items
        ]
    except ValueError as error:
        raise InputError(
            "a text must hold an image's bytes in base64, and is never opened as a path. "
            "In Python, give a file or folder as a pathlib.Path."
        ) from error


def _load_pyfunc(data_path: str, model_config: Mapping[str, str] | None = None) -> _Served:
    """Load a stored model. MLflow calls this by name, so stored models depend on its name and its module's."""
    return _Served(Path(data_path), model_config or {})
