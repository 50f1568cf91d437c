"""Intervals and tests: how far a figure, or one row's lead over another, is more than noise."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit


def paired_test(ahead_SN: np.ndarray, behind_SN: np.ndarray) -> tuple[float, float, float]:
    """A 95% t interval of the difference in mean accuracy and its p-value, given which images each seed got right.

    Its variance is that of the paired differences over the images, plus that of each row's accuracy over its
    seeds, with Welch's degrees of freedom. A bootstrap over so few seeds would call their noise significant.
    A row with one seed adds no variance over seeds.
    """
    differences_N = ahead_SN.mean(0) - behind_SN.mean(0)
    samples = [sample for sample in (differences_N, ahead_SN.mean(1), behind_SN.mean(1)) if len(sample) > 1]
    lead = float(differences_N.mean())
    error, freedom = _welch([(one.var(ddof=1) / len(one), len(one) - 1) for one in samples])
    reach = error * float(stdtrit(freedom, 0.975))
    p = 2 * float(stdtr(freedom, -abs(lead) / error)) if error else float(lead == 0)
    return max(-1.0, lead - reach), min(1.0, lead + reach), p


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the given order."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(1, adjusted)[order.argsort()].tolist()


def signed_rank(differences: Sequence[float]) -> float:
    """The two-sided p-value of Wilcoxon's signed-rank test. Differences within rounding error count as ties."""
    from scipy.stats import wilcoxon  # It takes a second to import.

    rounded = np.round(differences, 12)
    return float(wilcoxon(rounded).pvalue) if rounded.any() else 1.0


def share_interval(values_S: Sequence[float], resampled_SR: Sequence[Sequence[float]]) -> tuple[float, float]:
    """A 95% t interval of a mean over seeds, given each seed's value on the same resamples of the test images."""
    means_R, mean = np.mean(resampled_SR, 0), float(np.mean(values_S))
    parts = [(means_R.var(ddof=1), len(means_R) - 1)]
    parts += [(np.var(values_S, ddof=1) / len(values_S), len(values_S) - 1)] if len(values_S) > 1 else []
    error, freedom = _welch(parts)
    reach = error * float(stdtrit(freedom, 0.975))
    return max(0.0, mean - reach), min(1.0, mean + reach)


def summarise_verdicts(seeds: Sequence[Sequence[Sequence[bool | None]]]) -> dict[str, Any] | None:
    """The mean share of yes among an image's readable answers, over all seeds, with Student's 95% interval."""
    answers = [found for seed in seeds for own in seed for found in own]
    if not answers or not all(seeds):
        return None
    shares = []
    for by_seed in zip(*seeds, strict=True):
        read = [[found for found in own if found is not None] for own in by_seed]
        shares += [statistics.fmean(statistics.fmean(own) for own in read if own)] if any(read) else []
    counts = {"images": len(shares), "answers": len(answers), "unparsed": answers.count(None)}
    if len(shares) < 2:
        return {"mean": None, "low": None, "high": None, **counts}
    mean = statistics.fmean(shares)
    margin = float(stdtrit(len(shares) - 1, 0.975)) * statistics.stdev(shares) / len(shares) ** 0.5
    return {"mean": mean, "low": max(0.0, mean - margin), "high": min(1.0, mean + margin), **counts}


def _welch(parts: Sequence[tuple[float, int]]) -> tuple[float, float]:
    """A standard error and its degrees of freedom, from independent variances and their degrees of freedom."""
    if not (variance := sum(own for own, _ in parts)):
        return 0.0, 1.0
    return float(np.sqrt(variance)), variance**2 / sum(own**2 / freedom for own, freedom in parts)
