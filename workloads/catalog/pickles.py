"""Reading other people's pickles without letting them import anything."""

import pickle
from collections.abc import Mapping
from typing import Any

from cbm.errors import InputError
from workloads.storage import Place


def read_pickle(path: Place, allowed: Mapping[str, Any] | None = None) -> Any:
    """Load a pickle that may import only the "module.name" keys of `allowed`, which gives the object for each."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in (allowed or {}):
                raise pickle.UnpicklingError(f"it asks to import {f'{module}.{name}'!a}")
            return (allowed or {})[f"{module}.{name}"]

    try:
        with path.open("rb") as file:
            return Unpickler(file, encoding="latin1").load()  # CIFAR's were written by Python 2.
    except Exception as error:  # A damaged pickle can raise anything.
        cause = " ".join(str(error).split())
        raise InputError(f"{path.name} cannot be read as plain data ({cause}). Get the publisher's file.") from error
