"""Whether a search's best setting lies at the edge of its space, where a better one may lie beyond."""

import math
from typing import Any, Literal

from pydantic import ValidationError

from cbm.config import Config
from search_spaces.dimensions import Dimension, Range, Settings, Space

Edge = Literal["low", "high"]

_MARGIN = 0.1
_FEWEST_CHOICES = 3
"""The shortest list that can have an edge. In a list of two, every value is an end."""


def edges(config: type[Config], space: Space, best: Settings) -> dict[str, Edge]:
    """The settings that are in the outer tenth of their range, or are the least or greatest of a list of numbers.

    An end that the setting cannot pass, such as a count of 0, is no edge.
    """
    found: dict[str, Edge] = {}
    for name, dimension in space.items():
        if (span := _as_range(dimension)) is None:
            continue
        scale = math.log if span.log else float
        place = (scale(span.number(best[name])) - scale(span.low)) / (scale(span.high) - scale(span.low))
        margin = _MARGIN if isinstance(dimension, Range) else 0
        if place <= margin and _accepts(config, name, span.setting(_next(span.low, -1))):
            found[name] = "low"
        if place >= 1 - margin and _accepts(config, name, span.setting(_next(span.high, 1))):
            found[name] = "high"
    return found


def _as_range(dimension: Dimension) -> Range | None:
    """The dimension as a range: itself, or the span of a list of three or more numbers or quantiles. Else None."""
    if isinstance(dimension, Range):
        return dimension
    quantile = all(isinstance(value, dict) for value in dimension.values)
    numbers = [value["quantile"] if quantile else value for value in dimension.values]
    if len(numbers) < _FEWEST_CHOICES or any(type(number) not in (int, float) for number in numbers):
        return None
    return Range(low=min(numbers), high=max(numbers), quantile=quantile)


def _next(number: float, direction: int) -> float:
    return number + direction if isinstance(number, int) else math.nextafter(number, direction * math.inf)


def _accepts(config: type[Config], name: str, value: Any) -> bool:
    if name not in config.model_fields:  # A plug-in's code is not at hand. Few settings pass 0, or 1 from below.
        return value not in (-1, math.nextafter(0, -1), math.nextafter(1, 2))
    try:
        config.model_validate({name: value})
    except ValidationError:
        return False
    return True
