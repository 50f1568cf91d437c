"""Whether one row's lead over another is more than noise."""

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
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    reach = 0.0
    if variances.sum() > 0:
        freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
        reach = float(stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
    lead = float(differences_N.mean())
    return max(-1.0, lead - reach), min(1.0, lead + reach)
