"""A saved model in MLflow's form, for `mlflow.pyfunc.load_model`. It holds no pickle and no code."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pandas import DataFrame

from cbm.errors import InputError
from workloads import load_model
from workloads.storage import Place, place, scan
from workloads.storage.checksums import checked_json, parse_checked

_HOME_HINT = "home.json"


@contextmanager
def as_mlflow_model(model: Place, home: Place) -> Iterator[Path]:
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cbmlab")
        data.mkdir()
        for name in scan(model).keys() - {"test.safetensors"}:
            (data / name).write_bytes((model / name).read_bytes())
        (data / _HOME_HINT).write_text(checked_json({"home": str(home)}, "model"), encoding="utf-8")
        # cbmlab is not listed as a requirement, since an index might hold a stranger's package of that name.
        mlflow.pyfunc.save_model(Path(folder, "model"), __name__, str(data), pip_requirements=[])
        yield Path(folder, "model")


class _Served:
    def __init__(self, folder: Path) -> None:
        home = parse_checked(folder / _HOME_HINT, (folder / _HOME_HINT).read_bytes(), "model")["home"]
        self._classifier = load_model(folder, home=home if place(home).is_dir() else None)

    def predict(self, model_input: Any, params: Any = None) -> DataFrame:
        """Classify images, given as `Classifier.predict` takes them or as a DataFrame of one such column."""
        if isinstance(model_input, DataFrame):
            if model_input.shape[1] != 1:
                raise InputError(f"the table has {model_input.shape[1]} columns. Give one, of paths or bytes.")
            model_input = model_input.iloc[:, 0].tolist()
        return DataFrame(self._classifier.predict(model_input))


def _load_pyfunc(data_path: str) -> _Served:
    """Load a stored model. MLflow calls this by name, so stored models depend on its name and its module's."""
    return _Served(Path(data_path))
