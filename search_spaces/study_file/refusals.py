"""Turning pydantic's validation errors into one line with the key, the value and the remedy."""

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from cbm.errors import InputError, suggestion, without_secrets
from search_spaces.study_file.sections import Secret

_MARKS = ("[key]", "[path]", "[recipe]")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 120, 3


def refusal(key: str, value: Any, remedy: str) -> InputError:
    shown = "empty" if value is None else without_secrets(_BRIEF.repr(value))
    return InputError(f"{key} is {shown}. {remedy}")


def remedy_of(error: ValidationError) -> str:
    # Of a union's complaints, the one about the value says more than those about its type.
    found = min(error.errors(), key=lambda found: found["type"].endswith("_type"))
    return sentence(found["msg"])


def first_refusal(error: ValidationError, model: type[BaseModel]) -> InputError:
    # A misspelt key also shows up as a missing one, and the spelling is the better clue.
    found = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in found["loc"] if not isinstance(part, int) and part not in _MARKS)
    if found["type"] == "extra_forbidden":
        known = _fields(model, found["loc"][:-1])
        return InputError(f"{key} is not a known key. {suggestion(str(found['loc'][-1]), known)}")
    if isinstance(found.get("ctx", {}).get("error"), Secret):
        return InputError(f"{key} is refused. {sentence(found['msg'])}")
    if found["type"] == "missing":
        return InputError(f"{key} is missing. Add it to the study.")
    if found["type"] in ("model_type", "dict_type"):
        return refusal(key, found["input"], "It should hold keys and values, or be {}.")
    if found["type"] == "string_type" and isinstance(found["input"], int | float):
        return refusal(key, found["input"], "It should be text. Put it in quotes.")
    return refusal(key, found["input"], sentence(found["msg"]))


def _fields(model: type[BaseModel], path: Sequence[int | str]) -> list[str]:
    """The keys of the section at `path`. In a mapping of sections, the entry's name is one step of the path."""
    steps = iter(step for step in path if step not in _MARKS)
    for step in steps:
        annotation = model.model_fields[str(step)].annotation
        if get_origin(annotation) is dict:
            next(steps)
        model = next(_sections(annotation))
    return list(model.model_fields)


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections(inner)


def sentence(message: str) -> str:
    message = message.removeprefix("Value error, ").replace("Input should", "It should")
    message = message.replace(" after validation", "").replace("Dictionary should", "It should")
    return message[0].upper() + message[1:].rstrip(".") + "." * (not message.endswith("?"))
