"""Why a bottleneck decided as it did, and what it decides when concepts are set by hand."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cbm.interface import Model, Split
from cbm.rows import Mapped, chunks

_MOST_SAMPLED_SCORES, _FEWEST_FOR_A_CLASS = 2**25, 4


@dataclass(frozen=True)
class Levels:
    """Each concept's typical scores on the training images."""

    mean_M: Tensor
    deviation_M: Tensor
    on_M: Tensor
    off_M: Tensor
    """`on_M` and `off_M` are the median scores where the image's class does, and does not, own the concept. If all
    classes own it or none does, they are the 95th and 5th percentiles."""


def concept_levels(model: Model, train: Split) -> Levels:
    """Measure each concept's typical scores on the training images, or if too many, on some of every class."""
    classes, concepts = model.membership_CM.shape
    most = max(_FEWEST_FOR_A_CLASS, _MOST_SAMPLED_SCORES // (concepts * classes))
    if len(train.labels_N) * concepts <= _MOST_SAMPLED_SCORES:
        most = len(train.labels_N)
    by_class = train.labels_N.argsort(stable=True).split(train.labels_N.bincount().tolist())
    index_N = torch.cat([rows[:: max(1, math.ceil(len(rows) / most))] for rows in by_class])
    scores_NM = Mapped(model.scores, train.features, model.head.bias.device)[index_N].cpu()
    owned_NM = model.membership_CM.cpu()[train.labels_N[index_N]]

    def level(where_NM: Tensor, share: float) -> Tensor:
        parts = []
        for scores_NB, where_NB in zip(scores_NM.split(256, dim=1), where_NM.split(256, dim=1), strict=True):
            median_B = scores_NB.masked_fill(~where_NB, torch.nan).nanquantile(0.5, dim=0)
            parts.append(torch.where(where_NB.any(0) & ~where_NB.all(0), median_B, scores_NB.quantile(share, dim=0)))
        return torch.cat(parts)

    deviation_M, mean_M = torch.std_mean(scores_NM, dim=0)
    return Levels(mean_M, deviation_M.clamp_min(1e-12), level(owned_NM, 0.95), level(~owned_NM, 0.05))


def contributions(model: Model, levels: Levels, scores_M: Tensor, label: int) -> tuple[Tensor, float]:
    """Each concept's part of one class's logit, and the bias. In float64, their sum is the logit.

    A part is the weight times how far the score is from its training mean, so an ordinary score adds nothing.
    """
    weight_M, mean_M = model.head.weight[label].detach().cpu().double(), levels.mean_M.double()
    return weight_M * (scores_M.cpu().double() - mean_M), model.head.bias[label].item() + float(weight_M @ mean_M)


@torch.no_grad()
def corrected_accuracies(model: Model, levels: Levels, test: Split) -> list[tuple[int, float]]:
    """Accuracy with 0, 1, 2, 4, ... and all concepts set to the true class's, the most wrong of each image first."""
    device, concepts = model.head.bias.device, len(levels.mean_M)
    counts = sorted({0, concepts, *(2**power for power in range(concepts.bit_length()))})
    on_M, off_M, right = levels.on_M.to(device), levels.off_M.to(device), [0] * len(counts)
    for index in chunks(test.features, 256):
        scores_BM, labels_B = model.scores(test.features[index].to(device).float()), test.labels_N[index].to(device)
        truth_BM = torch.where(model.membership_CM[labels_B], on_M, off_M)
        errors_BM = (scores_BM - truth_BM).abs() / levels.deviation_M.to(device)
        places_BM = errors_BM.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        for number, count in enumerate(counts):
            corrected_BM = torch.where(places_BM < count, truth_BM, scores_BM)
            right[number] += int((model.head(corrected_BM).argmax(1) == labels_B).sum())
    return [(count, hits / len(test.labels_N)) for count, hits in zip(counts, right, strict=True)]
