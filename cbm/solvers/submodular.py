"""LaBo's submodular selection of each class's concepts, which HybridCBM also uses."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cbm.interface import Task, stacked
from cbm.rows.reading import Rows, chunks

_TINY = 1e-12


def class_means(features_NE: Rows, labels_N: Tensor, classes: int, unit: bool = False) -> Tensor:
    sums_CE = torch.zeros(classes, features_NE.shape[1], dtype=torch.float64)
    for index in chunks(features_NE):
        rows_BE = features_NE[index].cpu().double()
        sums_CE.index_add_(0, labels_N[index], normalize(rows_BE, dim=1) if unit else rows_BE)
    return sums_CE / labels_N.bincount(minlength=classes)[:, None]


def discriminability(text_ME: Tensor, means_CE: Tensor) -> Tensor:
    """How unevenly each concept suits the classes. A similarity below zero counts as none."""

    def similarities() -> Iterator[Tensor]:
        return ((part.double() @ means_CE.T).clamp_min(_TINY) for part in text_ME.split(4096))

    classes, totals_C = len(means_CE), torch.stack([part.sum(0) for part in similarities()]).sum(0)
    joints = (part / (classes * totals_C) for part in similarities())
    return torch.cat([(joint * (classes * joint / joint.sum(1, keepdim=True)).log()).sum(1) for joint in joints])


def greedy(worth_M: Tensor, similarity_MM: Tensor, count: int) -> list[int]:
    """Greedily choose `count` entries to maximise Σ worth + Σ_i max over the chosen j of similarity[i, j]."""
    chosen: list[int] = []
    covered_M1 = similarity_MM.new_zeros(len(worth_M), 1)
    for _ in range(min(count, len(worth_M))):
        gains_M = worth_M + (similarity_MM - covered_M1).clamp_min(0).sum(0)
        gains_M[chosen] = -torch.inf
        chosen.append(int(gains_M.argmax()))
        covered_M1 = covered_M1.maximum(similarity_MM[:, chosen[-1:]])
    return chosen


def choose(task: Task, count: int, discriminability_weight: float, coverage_weight: float) -> tuple[list[str], Tensor]:
    """Select up to `count` texts a class. Returns them and their classes. A shared text goes to its first class."""
    assert task.bank is not None
    first = dict(zip(reversed(task.bank.texts), reversed(task.bank.owners), strict=True))
    texts = task.bank.concepts
    owners_M, text_ME = torch.tensor([first[text] for text in texts]), stacked(task.text_vectors, texts)
    means_CE = class_means(task.train.features, task.train.labels_N, len(task.classes))
    worth_M = discriminability_weight * discriminability(text_ME, means_CE)
    kept = []
    for own in owners_M.argsort(stable=True).split(owners_M.bincount().tolist()):
        unit_ME = normalize(text_ME[own].double(), dim=1)
        kept += own[greedy(worth_M[own], coverage_weight * unit_ME @ unit_ME.T, count)].tolist()
    return [texts[index] for index in kept], owners_M[kept]
