"""Whether one row's lead over another is more than noise."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit


def lead_interval(ahead_SN: np.ndarray, behind_SN: np.ndarray) -> tuple[float, float]:
    """A 95% t interval of the difference in mean accuracy, given whether each seed got each image right.

    Its variance is that of the paired differences over the images, plus that of each row's accuracy over its
    seeds, with Welch's degrees of freedom. A bootstrap over so few seeds would call their noise significant.
    A row of one seed adds nothing for them.
    """
    differences_N = ahead_SN.mean(0) - behind_SN.mean(0)
    samples = [sample for sample in (differences_N, ahead_SN.mean(1), behind_SN.mean(1)) if len(sample) > 1]
    reach = _reach([(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples])
    lead = float(differences_N.mean())
    return max(-1.0, lead - reach), min(1.0, lead + reach)


def share_interval(values_S: Sequence[float], resampled_SR: Sequence[Sequence[float]]) -> tuple[float, float]:
    """A 95% t interval of a mean over seeds, given each seed's value on the same resamples of the test images."""
    means_R, mean = np.mean(resampled_SR, 0), float(np.mean(values_S))
    parts = [(means_R.var(ddof=1), len(means_R) - 1)]
    parts += [(np.var(values_S, ddof=1) / len(values_S), len(values_S) - 1)] if len(values_S) > 1 else []
    return max(0.0, mean - _reach(parts)), min(1.0, mean + _reach(parts))


def _reach(parts: Sequence[tuple[float, int]]) -> float:
    """Half the width of a 95% interval, from independent variances with their degrees of freedom."""
    if not (variance := sum(own for own, _ in parts)):
        return 0.0
    return float(stdtrit(variance**2 / sum(own**2 / freedom for own, freedom in parts), 0.975) * np.sqrt(variance))
