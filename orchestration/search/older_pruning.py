"""Reading the pruned trials that earlier releases stored, which do not say under which rule they ran.

Such a trial counted only while the trials before it would still prune it. Otherwise another took its place in the
budget. So those releases' two rules decide which ones count. They stop no trial today.
"""

import math
import statistics
from collections.abc import Sequence

from search_spaces.objectives import Pruning
from workloads.trials.records import Point, Record


def would_have_pruned(pruning: Pruning, curve: Sequence[Point], peers: Sequence[Record], val_images: int) -> bool:
    """Whether a release would have ended a trial with this curve. `peers` are its cell's complete trials."""

    def error(accuracy: float) -> float:
        return math.sqrt(accuracy * (1 - accuracy) / val_images)

    own = _accuracies(curve)
    so_far = ((_accuracies([point for point in peer.curve if point[0] <= curve[-1][0]]), peer) for peer in peers)
    bests = [(max(then), max(_accuracies(peer.curve))) for then, peer in so_far if then]
    if pruning != "none" and len(own) >= 3 and len(bests) >= 2:
        median = statistics.median(then for then, _ in bests)
        if max(own) < median - error(median):
            return True
    if pruning != "eager" or len(own) < 2 or len(bests) < 3:
        return False
    gain, best = max(final - then for then, final in bests), max(final for _, final in bests)
    return max(own) <= best and max(own) + gain <= best + error(best)


def _accuracies(curve: Sequence[Point]) -> list[float]:
    return [metrics["val/accuracy"] for _, metrics in curve if "val/accuracy" in metrics]
