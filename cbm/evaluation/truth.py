"""How true a model's concept scores and maps are, by people's labels and points.

Each figure is worked out under R weightings of the images. The first weighs them equally and gives the figure. The
rest are a Bayesian bootstrap, the same for every model, and give its uncertainty. X counts the checked pairs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cbm.evaluation.concept_labels import UNKNOWN, Marks
from cbm.interface import Model
from cbm.rows.reading import Rows, chunks, map_rows

REACH = 0.1
"""How near a map's peak must be to a part, as a share of the image's side."""
Pairs = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Truth:
    figures: dict[str, Tensor]
    """Each metric under each weighting."""
    by_pair: dict[str, Tensor]
    """The same for each checked pair, weightings × pairs. NaN where the labels do not allow one."""
    checked: int
    """The number of the model's concepts that have an AUROC."""


def weightings(images: int, resamples: int) -> Tensor:
    drawn = np.random.RandomState(0).exponential(size=(resamples, images))
    return torch.cat([torch.ones(1, images, dtype=torch.float64), torch.from_numpy(drawn)])


def auroc(scores_N: Tensor, present_N: Tensor, weights_RN: Tensor, group_N: Tensor | None = None) -> Tensor:
    """The chance that an image with the concept outscores one without, ties counting half. With groups, of its own."""
    group_N = torch.zeros_like(present_N, dtype=torch.long) if group_N is None else group_N
    rank_N = scores_N.unique(return_inverse=True)[1]
    keys_L, level_N = (group_N * len(rank_N) + rank_N).unique(return_inverse=True)
    with_RL, without_RL = _by_level(level_N, present_N, weights_RN)
    _, group_L, sizes_G = (keys_L // len(rank_N)).unique_consecutive(return_inverse=True, return_counts=True)
    running_RL = torch.nn.functional.pad(without_RL.cumsum(1), (1, 0))
    ends_G = sizes_G.cumsum(0)
    before_RL, after_RL = running_RL[:, (ends_G - sizes_G)[group_L]], running_RL[:, ends_G[group_L]]
    wins_R = (with_RL * (running_RL[:, :-1] - before_RL + without_RL / 2)).sum(1)
    return wins_R / (with_RL * (after_RL - before_RL)).sum(1)


def average_precision(scores_N: Tensor, present_N: Tensor, weights_RN: Tensor) -> Tensor:
    """The mean, over the images with the concept, of the precision among those that score at least as high."""
    with_RL, without_RL = _by_level((-scores_N).unique(return_inverse=True)[1], present_N, weights_RN)
    precisions_RL = with_RL.cumsum(1) / (with_RL + without_RL).cumsum(1)
    return (with_RL * precisions_RL).sum(1) / with_RL.sum(1)


def _by_level(level_N: Tensor, present_N: Tensor, weights_RN: Tensor) -> tuple[Tensor, Tensor]:
    """The weight of the images with the concept at each level of the score, and of those without."""
    sums_RL2 = weights_RN.new_zeros(len(weights_RN), 2 * (int(level_N.max()) + 1))
    sums_RL2.index_add_(1, 2 * level_N + present_N, weights_RN)
    return sums_RL2[:, 1::2], sums_RL2[:, ::2]


def pair_scores(model: Model, features: Rows, pairs: Pairs) -> Tensor:
    """Each image's score for the model's concept of each pair."""
    concepts = [concept for concept, _ in pairs]
    device = model.head.bias.device
    return map_rows(lambda rows: model.concept_scores(model.scores(rows))[:, concepts].cpu(), features, device)


def check_scores(scores_NX: Tensor, classes_N: Tensor, marks: Marks, pairs: Pairs, weights_RN: Tensor) -> Truth:
    """AUROC, within-class AUROC and average precision. A concept's is the mean over its pairs, and all count alike."""
    names = ("concept_auroc", "within_class_auroc", "concept_ap")
    by_pair = {name: weights_RN.new_full((len(weights_RN), len(pairs)), torch.nan) for name in names}
    for pair, (_, column) in enumerate(pairs):
        known_N = marks.labels_NK[:, column] != UNKNOWN
        given = scores_NX[known_N, pair], marks.labels_NK[known_N, column] == 1, weights_RN[:, known_N]
        if given[1].any() and not given[1].all():
            found = auroc(*given), auroc(*given, classes_N[known_N]), average_precision(*given)
            for name, values_R in zip(names, found, strict=True):
                by_pair[name][:, pair] = values_R
    concept_X = torch.tensor([concept for concept, _ in pairs], dtype=torch.long)
    figures = {}
    for name, values_RX in by_pair.items():
        if (has_X := values_RX[0].isfinite()).any():
            shares_X = 1 / concept_X[has_X].bincount()[concept_X[has_X]].double()
            figures[name] = values_RX[:, has_X] @ shares_X / shares_X.sum()
    return Truth(figures, by_pair, len(concept_X[by_pair["concept_auroc"][0].isfinite()].unique()))


@torch.no_grad()
def peaks(model: Model, features: Rows, pairs: Pairs) -> Tensor | None:
    """The x and y of the centre of each map's highest patch, images × pairs × 2. None without maps on a square grid."""
    device, found = model.head.bias.device, []
    concepts = torch.tensor([concept for concept, _ in pairs], dtype=torch.long, device=device)
    for index in chunks(features, 256):
        maps_BTX = model.attention(features[index].to(device).float(), concepts)
        if maps_BTX is None or (side := math.isqrt(maps_BTX.shape[1] - 1)) ** 2 != maps_BTX.shape[1] - 1:
            return None
        patch_BX = maps_BTX[:, 1:].argmax(1).cpu()
        found.append((torch.stack([patch_BX % side, patch_BX // side], 2) + 0.5) / side)
    return torch.cat(found)


def check_peaks(peaks_NX2: Tensor, marks: Marks, train: Marks, pairs: Pairs, weights_RN: Tensor) -> Truth:
    """The share of present concepts whose peak is near one of their parts, and that of their parts' mean place.

    Both count the same cases: those where a part of the concept is in view. With no point in training for a concept's
    parts, the guess is the image's centre.
    """
    cases_NX, hits_NX, guessed_NX = (torch.zeros(peaks_NX2.shape[:2], dtype=torch.float64) for _ in range(3))
    for pair, (_, column) in enumerate(pairs):
        own_P = marks.parts_KP[column]
        points_NP2 = marks.points_NP2[:, own_P]
        guess_2 = train.points_NP2[:, own_P].flatten(0, 1).nanmean(0).nan_to_num(0.5)
        cases_NX[:, pair] = (marks.labels_NK[:, column] == 1) & points_NP2.isfinite().all(2).any(1)
        for near_NX, places in ((hits_NX, peaks_NX2[:, pair, None]), (guessed_NX, guess_2)):
            near_NX[:, pair] = cases_NX[:, pair] * ((points_NP2 - places).norm(dim=2) <= REACH).any(1)
    cases_RX = weights_RN @ cases_NX
    counts = {"pointing": weights_RN @ hits_NX, "pointing_baseline": weights_RN @ guessed_NX}
    figures = {name: near_RX.sum(1) / cases_RX.sum(1) for name, near_RX in counts.items() if cases_NX.any()}
    return Truth(figures, {name: near_RX / cases_RX for name, near_RX in counts.items()}, 0)
