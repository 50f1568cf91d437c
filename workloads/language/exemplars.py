"""Choosing what a bank is generated from: each class's exemplar images, or the words that suit its images."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def diverse(images_NE: Tensor, count: int, first: int) -> list[int]:
    """The indices of PS-CBM's exemplar images. Each has the largest mean cosine distance to those before it."""
    unit_NE, chosen = normalize(images_NE.double(), dim=1), [first]
    while len(chosen) < min(count, len(unit_NE)):
        closeness_N = unit_NE @ unit_NE[chosen].mean(0)
        closeness_N[chosen] = torch.inf
        chosen.append(int(closeness_N.argmin()))
    return chosen


def closest_words(means_CE: Tensor, words_WE: Tensor, count: int) -> list[list[int]]:
    """For each class, the words whose mean cosine with its images most exceeds that with the average class's."""
    unit_WE, count = normalize(words_WE.double(), dim=1), min(count, len(words_WE))
    return [(unit_WE @ own_E).topk(count).indices.tolist() for own_E in means_CE - means_CE.mean(0)]
