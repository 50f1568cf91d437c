"""Marking fields that were added after a release, so that the keys of results stored before them do not change."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class Late:
    """Marks a field as added later: `keep: Annotated[Literal["best", "last"], Late("best")]`.

    `before` is the value, as JSON, that gives the behaviour from before the field. It need not be the default,
    and it never changes.
    """

    before: Any


@cache
def late_values(kind: type[BaseModel]) -> dict[str, Any]:
    """Each late field's value from before it was added."""
    marks = ((name, mark) for name, field in kind.model_fields.items() for mark in field.metadata)
    return {name: mark.before for name, mark in marks if isinstance(mark, Late)}


def for_key(kind: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that go into a storage key: all but the late fields that hold their `before` value."""
    late = late_values(kind)
    return {name: value for name, value in values.items() if name not in late or value != late[name]}


def key_fields(value: BaseModel) -> dict[str, Any]:
    """A model's fields for a storage key: `for_key` applied to it and to each model nested in it."""
    nested = {name: key_fields(part) for name, part in value if isinstance(part, BaseModel)}
    return for_key(type(value), value.model_dump() | nested)
