"""Fields and settings that were added after a release, which must leave the keys of earlier results unchanged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

LATE_SETTINGS: dict[str, dict[str, Any]] = {
    "ps-cbm": {"keep": "best", "preconditioned": False},
    "coat-cbm": {
        "features": "tokens",
        "start": "encoder",
        "global_share": 0.0,
        "logit_spread": 0.7,
        "attention_warmup": 0,
        "whitening": None,
        "bfloat16": False,
    },
    "lm4cv": {"whitening": None},
    "dot-cbm": {"whitening": None},
    "dcbm": {"region_images": 50, "whitening": None},
    "grounded-cbm": {"labelled_images": 0, "wording": "fixed"},
}
"""The settings that each method has gained since its release, with the value that gives the earlier behaviour.

They are listed apart from the methods, so that a study of any age can be read without importing torch.
"""


@dataclass(frozen=True)
class Late:
    """Marks a field of a stored value as added later: `prompts: Annotated[str | None, Late(None)]`.

    `before` is the value, as JSON, that gives the behaviour from before the field. It need not be the default,
    and it never changes.
    """

    before: Any


def for_key(late: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that go into a storage key: all but those that equal their entry in `late`."""
    return {name: value for name, value in values.items() if name not in late or value != late[name]}


def key_fields(value: BaseModel) -> dict[str, Any]:
    """A model's fields for a storage key, without the late ones that hold their `before` value, at any depth."""
    marks = ((name, mark) for name, field in type(value).model_fields.items() for mark in field.metadata)
    late = {name: mark.before for name, mark in marks if isinstance(mark, Late)}
    nested = {name: key_fields(part) for name, part in value if isinstance(part, BaseModel)}
    return for_key(late, value.model_dump() | nested)
