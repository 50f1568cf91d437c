"""The figures that follow from predictions alone. They use arrays, so the leaderboard needs no torch for them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predicted:
    """The true and the predicted class of each image of a split."""

    labels_N: np.ndarray
    predictions_N: np.ndarray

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
