"""Sending a worker's error as JSON. Raising it there would destroy the actor, and look like a lost worker."""

import json
import traceback

from cbm.errors import Damaged, InputError, Unavailable, WorkerLost

_KINDS: dict[str, type[Exception]] = {kind.__name__: kind for kind in (Damaged, InputError, WorkerLost, Unavailable)}


def error_to_json(error: Exception) -> str:
    for name, kind in _KINDS.items():
        if isinstance(error, kind):
            return json.dumps([name, *error.args])
    return json.dumps(["bug", "".join(traceback.format_exception(error))])


def error_from_json(message: str, work: object) -> Exception:
    name, *arguments = json.loads(message)
    return _KINDS[name](*arguments) if name in _KINDS else RuntimeError(f"{work} failed on its worker:\n{arguments[0]}")
