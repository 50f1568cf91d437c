"""The figures that methods are compared by. Shares are fractions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cbm.rows.reading import Rows, chunks

_LEAST_WEIGHT = 1e-5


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


def effective_concepts(weight_CM: Tensor) -> float:
    """NEC: how many concepts a class's logit reads, on average."""
    return int((weight_CM.abs() > _LEAST_WEIGHT).sum()) / len(weight_CM)


def concept_precisions(scores_BM: Tensor, owned_BM: Tensor) -> Tensor:
    """Of each image's N top-scoring concepts, N being the number that its class owns, the share that it owns.

    Concepts that tie at the cut share the places left, so their order in the bank plays no part. An image
    whose class owns none is left out.
    """
    scores_BM, owned_BM = scores_BM[owned_BM.any(1)], owned_BM[owned_BM.any(1)]
    if not len(scores_BM):
        return scores_BM.new_zeros(0)
    counts_B = owned_BM.sum(1)
    cut_B1 = scores_BM.topk(int(counts_B.max()), dim=1).values.gather(1, counts_B[:, None] - 1)
    above_BM, level_BM = scores_BM > cut_B1, scores_BM == cut_B1
    tied_B = (counts_B - above_BM.sum(1)) * (level_BM & owned_BM).sum(1) / level_BM.sum(1)
    return ((above_BM & owned_BM).sum(1) + tied_B) / counts_B


def clip_score(images_NE: Rows, labels_N: Tensor, text_ME: Tensor, membership_CM: Tensor) -> float | None:
    """The mean cosine between a class's images and its concepts, then the mean over the classes that have both."""
    sums_CE = torch.zeros(len(membership_CM), text_ME.shape[1], dtype=torch.float64)
    for index in chunks(images_NE):
        sums_CE.index_add_(0, labels_N[index], normalize(images_NE[index].double(), dim=1))
    pairs_C = labels_N.bincount(minlength=len(membership_CM)) * membership_CM.sum(1)
    cosines_C = (sums_CE * (membership_CM.double() @ normalize(text_ME.double(), dim=1))).sum(1)
    return float((cosines_C / pairs_C)[pairs_C > 0].mean()) if pairs_C.any() else None
