"""A search space: for each setting of a method, the values that it may take."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

Settings = dict[str, Any]


class Choice(BaseModel):
    """A list of distinct values to choose from. A single one is a fixed setting."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    values: tuple[Any, ...]

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    @property
    def extremes(self) -> Sequence[Any]:
        return self.values


class Range(BaseModel):
    """Numbers from `low` to `high`, both included. They are whole if the bounds are."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    low: int | float
    high: int | float
    log: bool = False
    quantile: bool = False
    """Whether the setting takes each number as `{quantile: number}`."""

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    def setting(self, number: float) -> Any:
        return {"quantile": number} if self.quantile else number

    def number(self, setting: Any) -> Any:
        if not self.quantile:
            return setting
        return setting.get("quantile") if isinstance(setting, dict) else None

    def __contains__(self, value: Any) -> bool:
        number = self.number(value)
        return isinstance(number, int | float) and self.low <= number <= self.high

    @property
    def extremes(self) -> Sequence[Any]:
        return self.setting(self.low), self.setting(self.high)


Dimension = Choice | Range
Space = dict[str, Dimension]


def contains(space: Space, settings: Mapping[str, Any]) -> bool:
    return space.keys() == settings.keys() and all(settings[name] in space[name] for name in space)


def searched(space: Space) -> list[str]:
    """The settings that can take more than one value."""
    return [name for name, dimension in space.items() if len(dimension.extremes) > 1]


def size(space: Space) -> float:
    """The number of points, which is infinite with any range of real numbers."""
    if any(isinstance(dimension, Range) and not dimension.whole for dimension in space.values()):
        return math.inf
    return math.prod(len(_values(dimension)) for dimension in space.values())


def points(space: Space) -> Iterator[Settings]:
    """Every point of a finite space."""
    for values in itertools.product(*map(_values, space.values())):
        yield dict(zip(space, values, strict=True))


def examples(space: Space, varied: Sequence[str]) -> Iterator[Settings]:
    """One point for each combination of the `varied` settings, each of which has finitely many values."""
    first = {name: dimension.extremes[0] for name, dimension in space.items()}
    return (first | point for point in points({name: space[name] for name in varied}))


def _values(dimension: Dimension) -> Sequence[Any]:
    return dimension.values if isinstance(dimension, Choice) else range(int(dimension.low), int(dimension.high) + 1)


def spell(value: Any) -> str:
    """A setting's value, formatted for display."""
    if isinstance(value, dict):
        return f"quantile {value['quantile']}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
