"""What a search aims for, and how readily it stops a trial."""

from typing import Literal

Pruning = Literal["median", "eager", "none"]
Objective = str | tuple[str, ...]
"""A metric, or several metrics for a Pareto front. `pareto` stands for accuracy and the number of concepts."""


def goals_of(objective: Objective) -> tuple[str, ...]:
    if isinstance(objective, str):
        return ("accuracy", "concepts") if objective == "pareto" else (objective,)
    return objective


def objective_of(goals: tuple[str, ...]) -> Objective:
    """The inverse of `goals_of`."""
    if goals == goals_of("pareto"):
        return "pareto"
    return goals if len(goals) > 1 else goals[0]
