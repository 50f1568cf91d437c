"""Whether one row's lead over another is more than noise."""

import numpy as np

_RESAMPLES = 4000


def lead_interval(ahead_SN: np.ndarray, behind_SN: np.ndarray) -> tuple[float, float]:
    """A 95% interval of the difference in mean accuracy, given whether each seed got each image right.

    The bootstrap draws the same images for both rows, and each row's seeds by themselves, so it counts both the
    chance in the test set and that in training.
    """
    chance = np.random.RandomState(0)
    # Images with the same answers are alike, so it is enough to draw how many there are of each kind.
    patterns_SP, counts_P = np.unique(np.vstack([ahead_SN, behind_SN]), axis=1, return_counts=True)
    count = int(counts_P.sum())
    accuracies_RS = chance.multinomial(count, counts_P / count, _RESAMPLES) @ patterns_SP.T.astype(float) / count
    means = [
        np.take_along_axis(part_RS, chance.randint(part_RS.shape[1], size=part_RS.shape), axis=1).mean(1)
        for part_RS in np.split(accuracies_RS, [len(ahead_SN)], axis=1)
    ]
    low, high = np.quantile(means[0] - means[1], [0.025, 0.975])
    return float(low), float(high)
