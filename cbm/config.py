"""The base of every config, and the kinds of setting that several methods have."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field


class Config(BaseModel):
    """A method's settings. Their types are strict, so that `true` or "3" never passes for a number."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def idle(self) -> set[str]:
        """The settings that have no effect, given the other settings' values. A default space does not search them."""
        return set()


class Quantile(Config):
    """A threshold given by its rank among the scorer's own values, so that it suits any scorer."""

    quantile: float = Field(ge=0, le=1)


Threshold = Annotated[float, Field(ge=-1, le=1)] | Quantile
Ridge = Annotated[float, Field(gt=0)] | None
"""A method's `whitening` setting. None leaves the scores as they are."""


def log_range(low: float, high: float) -> dict[str, Any]:
    """An entry of a default space: the numbers from `low` to `high`, searched on a logarithmic scale."""
    return {"low": low, "high": high, "log": True}
