"""The rule for stopping a hopeless trial early."""

import math
import statistics
from collections.abc import Sequence

from workloads.trials.records import Point, Record

_WARM_UP_CHECKS, _FEWEST_PEERS = 3, 2


def prune_reason(curve: Sequence[Point], peers: Sequence[Record], val_images: int) -> str | None:
    """Why a trial with this curve so far should be pruned, if it should.

    Its best must trail the median of its complete peers' at that step by more than the standard error of a
    validation accuracy. Optuna's median rule has no such margin, and so prunes on noise.
    """
    step, own = curve[-1][0], _accuracies(curve)
    if len(own) < _WARM_UP_CHECKS:
        return None
    so_far = (_accuracies([point for point in peer.curve if point[0] <= step]) for peer in peers)
    bests = [max(accuracies) for accuracies in so_far if accuracies]
    if len(bests) < _FEWEST_PEERS:
        return None
    median = statistics.median(bests)
    if max(own) >= median - math.sqrt(median * (1 - median) / val_images):
        return None
    return f"by step {step} its best validation accuracy was {max(own):.1%}, and the median trial's {median:.1%}"


def _accuracies(curve: Sequence[Point]) -> list[float]:
    return [metrics["val/accuracy"] for _, metrics in curve if "val/accuracy" in metrics]
