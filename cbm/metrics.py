"""The figures that methods are compared by. All are fractions."""

import math

from torch import Tensor


def accuracy(predictions_N: Tensor, labels_N: Tensor) -> float:
    return int((predictions_N.cpu() == labels_N.cpu()).sum()) / len(labels_N)


def concept_efficient_accuracy(accuracy: float, *, concepts: int, classes: int, beta: float = 0.25) -> float:
    """PS-CBM's Equation 3: accuracy / (log_k m)^β, for m concepts and k = ⌈log₂ classes⌉.

    As printed it is undefined for two classes, and exceeds the accuracy when m < k, which a search
    would exploit. So k is at least 2 here, and m at least k.
    """
    if not 0 <= accuracy <= 1:
        raise ValueError(f"accuracy must be a fraction from 0 to 1, not {accuracy}")
    if concepts < 1 or classes < 2 or beta < 0:
        raise ValueError(f"CEA needs concepts ≥ 1, classes ≥ 2 and beta ≥ 0, not {concepts}, {classes}, {beta}")
    bits = max(2, math.ceil(math.log2(classes)))
    return float(accuracy / math.log(max(concepts, bits), bits) ** beta)
