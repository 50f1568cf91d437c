"""Stopping a cell's trials early, by one of Optuna's rules."""

import itertools
from collections.abc import Sequence

import optuna

from search_spaces.objectives import Pruning
from workloads.trials.records import Point, Record

_FIRST_RUNG, _REDUCTION = 2, 4
"""Successive halving compares trials after 2, 8, 32 and so on validation checks, and keeps a quarter each time.

One check is too early to judge by. On recorded curves of CoAt-CBM, its winners averaged up to 0.6 points less.
"""
_MEDIAN_CHECKS, _MEDIAN_PEERS = 3, 2
"""The median rule waits until a trial has this many validation checks, and its cell this many complete trials."""


class Pruner:
    """Compares a cell's trials by their best validation accuracy after equally many checks."""

    def __init__(self, pruning: Pruning, ended: Sequence[Record]) -> None:
        """`ended` holds the cell's earlier trials, in order."""
        rule, self._verdict = {
            "eager": (optuna.pruners.SuccessiveHalvingPruner(_FIRST_RUNG, _REDUCTION), "outside the best quarter"),
            "median": (optuna.pruners.MedianPruner(_MEDIAN_PEERS, _MEDIAN_CHECKS), "below the median"),
            "none": (optuna.pruners.NopPruner(), ""),
        }[pruning]
        self._study = optuna.create_study(direction="maximize", pruner=rule)
        self._running: dict[str, tuple[optuna.Trial, int]] = {}
        """Each trial by its key, with the number of its checks that have been seen."""
        self._has_a_result = False
        for record in ended:
            self.end(record)

    def reason(self, key: str, curve: Sequence[Point]) -> str | None:
        """Why to prune a trial at the last point of its curve, if at all. None is pruned until one is complete."""
        trial, seen = self._running.get(key) or (self._study.ask(), 0)
        accuracies = (metrics["val/accuracy"] for _, metrics in curve if "val/accuracy" in metrics)
        bests, stop = list(itertools.accumulate(accuracies, max)), False
        for check, best in enumerate(bests[seen:], seen + 1):
            trial.report(best, check)
            stop = trial.should_prune()
        self._running[key] = trial, max(seen, len(bests))
        if not (stop and self._has_a_result):
            return None
        return f"by step {curve[-1][0]} its best validation accuracy was {bests[-1]:.1%}, which is {self._verdict}"

    def end(self, record: Record) -> None:
        self.reason(record.key, record.curve)
        trial, _ = self._running.pop(record.key)
        if record.status == "complete":
            self._study.tell(trial, record.metrics["val/accuracy"])
            self._has_a_result = True
        else:
            self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
