"""Whether a search's best setting lies at the edge of its space, where a better one may lie beyond."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import ValidationError

from cbm.config import Config
from search_spaces.dimensions import Dimension, Range, Settings, Space

Edge = Literal["low", "high"]
Ends = tuple[tuple[str, Edge], ...]

_MARGIN, _NEAR = 0.1, 0.25
"""The shares of a range that are at its edge, and near its edge."""
_TREND = 1.645
"""The standard deviations of a one-sided test at 5%."""
_FEWEST_CHOICES = 3
"""The shortest list that can have an edge. In a list of two, every value is an end."""


def open_ends(config: type[Config], space: Space) -> Ends:
    """The ends of a space that a setting could pass. An end such as a count of 0 is not among them."""
    directions: dict[Edge, int] = {"low": -1, "high": 1}
    return tuple(
        (name, end)
        for name, dimension in space.items()
        if (span := _as_range(dimension))
        for end, direction in directions.items()
        if _accepts(config, name, span.setting(_next(getattr(span, end), direction)))
    )


def edges(method: str, space: Space, ends: Ends | None, best: Settings) -> dict[str, Edge]:
    """The open ends at which the best setting lies: in the outer tenth of a range, or at the end of a list of numbers.

    `ends` is what the study stored of `open_ends`. For an older study it is None, and is worked out from the method.
    """
    if ends is None:
        from cbm.methods import METHODS  # It imports torch, which the leaderboard of a newer study does without.

        ends = open_ends(METHODS[method].config if method in METHODS else Config, space)
    return {name: end for name, end in ends if _is_at(end, space[name], best[name])}


def rises_toward(end: Edge, dimension: Dimension, trials: Sequence[tuple[Any, float]], noise: float) -> bool:
    """Whether the trials, each a setting and its score, show that the score still rises toward an end.

    The best score must exceed every score that is not near the end by more than `noise`, and also some score in the
    end's half of the range. A plateau does neither.
    The scores must also pass Kendall's test of a trend, since another setting may be what made the best one win.
    """
    near, count = _NEAR if isinstance(dimension, Range) else 0, len(trials)
    points = [(_distance(end, dimension, setting), score) for setting, score in trials]
    others = [score for distance, score in points if distance > near]
    best, in_half = max(score for _, score in points), [score for distance, score in points if distance <= 0.5]
    if not others or not in_half or best - max(*others, min(in_half)) <= noise:
        return False
    slopes = [(second[0] - first[0]) * (first[1] - second[1]) for first, second in itertools.combinations(points, 2)]
    agreeing = sum((slope > 0) - (slope < 0) for slope in slopes)
    return agreeing > _TREND * math.sqrt(count * (count - 1) * (2 * count + 5) / 18)


def _is_at(end: Edge, dimension: Dimension, setting: Any) -> bool:
    return _distance(end, dimension, setting) <= (_MARGIN if isinstance(dimension, Range) else 0)


def _distance(end: Edge, dimension: Dimension, setting: Any) -> float:
    """How far a setting is from an end, as a share of the range."""
    span = _as_range(dimension)
    assert span is not None
    scale = math.log if span.log else float
    place = (scale(span.number(setting)) - scale(span.low)) / (scale(span.high) - scale(span.low))
    return place if end == "low" else 1 - place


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
    if name not in config.model_fields:  # An older study's plug-in. Few settings pass 0, or 1 from below.
        return value not in (-1, math.nextafter(0, -1), math.nextafter(1, 2))
    try:
        config.model_validate({name: value})
    except ValidationError:
        return False
    return True
