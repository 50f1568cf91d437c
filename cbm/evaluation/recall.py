"""Balanced accuracy, on arrays, since the leaderboard also works it out for imported predictions."""

import numpy as np


def balanced_accuracy(predictions_N: np.ndarray, labels_N: np.ndarray) -> float:
    """The mean recall of the classes that have images."""
    counts_C, right_C = np.bincount(labels_N), np.bincount(labels_N, predictions_N == labels_N)
    return float(np.mean(right_C[counts_C > 0] / counts_C[counts_C > 0]))
