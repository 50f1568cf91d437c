"""The figures that follow from predictions alone. They use arrays, so the leaderboard needs no torch for them."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress

import numpy as np


@dataclass(frozen=True)
class Predicted:
    """The true and the predicted class of each image of a split."""

    labels_N: np.ndarray
    predictions_N: np.ndarray
    groups_N: np.ndarray | None = None
    """The name of each image's group. It is empty for an image that has none."""

    @property
    def right_N(self) -> np.ndarray:
        return self.predictions_N == self.labels_N

    @property
    def accuracy(self) -> float:
        return float(self.right_N.mean())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        counts_C, right_C = np.bincount(self.labels_N), np.bincount(self.labels_N, self.right_N)
        return float(np.mean(right_C[counts_C > 0] / counts_C[counts_C > 0]))

    @property
    def macro_f1(self) -> float:
        """The mean F1 score of the classes that have images or are predicted."""
        sizes_C = np.bincount(np.concatenate([self.labels_N, self.predictions_N]))
        right_C = np.bincount(self.labels_N, self.right_N, minlength=len(sizes_C))
        return float(np.mean(2 * right_C[sizes_C > 0] / sizes_C[sizes_C > 0]))

    @property
    def by_group(self) -> dict[tuple[int, str], tuple[int, float]]:
        """The number of images and the accuracy, for each pair of class and group that has images."""
        if self.groups_N is None:
            return {}
        pairs = list(zip(self.labels_N.tolist(), self.groups_N.tolist(), strict=True))
        right = Counter(compress(pairs, self.right_N))
        return {pair: (count, right[pair] / count) for pair, count in Counter(pairs).items() if pair[1]}

    @property
    def worst_group_accuracy(self) -> float | None:
        return min((accuracy for _, accuracy in self.by_group.values()), default=None)
