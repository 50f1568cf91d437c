"""The rules for stopping a trial early."""

import math
import statistics
from collections.abc import Sequence

from search_spaces.objectives import Pruning
from workloads.trials.records import Point, Record

_MEDIAN_CHECKS, _MEDIAN_PEERS = 3, 2
_EAGER_CHECKS, _EAGER_PEERS = 2, 3
"""Each rule waits until a trial has this many validation checks, and its cell this many complete trials."""


def prune_reason(pruning: Pruning, curve: Sequence[Point], peers: Sequence[Record], val_images: int) -> str | None:
    """Why a trial with this curve so far should be pruned, if it should. `peers` are its cell's complete trials."""
    rules = {"none": (), "median": (_trails_the_median,), "eager": (_trails_the_median, _cannot_lead)}[pruning]
    return next(filter(None, (rule(curve, peers, val_images) for rule in rules)), None)


def _trails_the_median(curve: Sequence[Point], peers: Sequence[Record], val_images: int) -> str | None:
    """Prune a trial whose best accuracy is over a standard error below its peers' median at the same step.

    Optuna's median rule has no such margin, and so prunes on noise.
    """
    step, own = curve[-1][0], _accuracies(curve)
    bests = [then for then, _ in _bests_then_and_finally(peers, step)]
    if len(own) < _MEDIAN_CHECKS or len(bests) < _MEDIAN_PEERS:
        return None
    median = statistics.median(bests)
    if max(own) >= median - _standard_error(median, val_images):
        return None
    return f"by step {step} its best validation accuracy was {max(own):.1%}, and the median trial's {median:.1%}"


def _cannot_lead(curve: Sequence[Point], peers: Sequence[Record], val_images: int) -> str | None:
    """Prune a trial that would not clearly lead even if it still gained as much as any peer did from this step."""
    step, own = curve[-1][0], _accuracies(curve)
    bests = _bests_then_and_finally(peers, step)
    if len(own) < _EAGER_CHECKS or len(bests) < _EAGER_PEERS:
        return None
    gain, best = max(final - then for then, final in bests), max(final for _, final in bests)
    if max(own) > best or max(own) + gain > best + _standard_error(best, val_images):
        return None
    return (
        f"by step {step} its best validation accuracy was {max(own):.1%}. No trial gained over {100 * gain:.1f} points "
        f"from there, so it was unlikely to beat {best:.1%} by a standard error"
    )


def _bests_then_and_finally(peers: Sequence[Record], step: int) -> list[tuple[float, float]]:
    """The best validation accuracy up to a step, and the best of all, of each peer that had been checked by then."""
    so_far = ((_accuracies([point for point in peer.curve if point[0] <= step]), peer) for peer in peers)
    return [(max(then), max(_accuracies(peer.curve))) for then, peer in so_far if then]


def _standard_error(accuracy: float, images: int) -> float:
    return math.sqrt(accuracy * (1 - accuracy) / images)


def _accuracies(curve: Sequence[Point]) -> list[float]:
    return [metrics["val/accuracy"] for _, metrics in curve if "val/accuracy" in metrics]
