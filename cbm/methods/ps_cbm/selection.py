"""PS-CBM's partially shared concepts: filter, merge (Algorithm 1), prune and label.

The affinity A = I·Tᵀ of all images and entries never exists whole. Filtering and pruning read each
class's own block, and merging reads AᵀA = T·(IᵀI)·Tᵀ. All of it is float64, because thresholds such as
0.9999 sit within float32's rounding of the correlations.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cbm.config import Quantile
from cbm.rows.reading import Rows, chunks

Sharing = Literal["partial", "independent", "global"]
_TOP_IMAGES = 4
_BLOCK_ROWS = 1024
_SPARSE_COST = 100
"""The cost of computing one cosine alone, in entries of a dense matrix product."""


@dataclass(frozen=True)
class Selection:
    kept: Tensor
    """Ascending indices of the surviving entries."""
    membership: Tensor
    """Boolean, classes × kept: the classes that own each concept."""
    confidence_threshold: float
    merge_threshold: float | None
    """The two thresholds as applied, in raw cosines. `merge_threshold` is None with independent sharing."""
    leaders: Tensor
    """For each entry, the index of the entry that represents it after merging, or -1 if the filter dropped it."""


@dataclass(frozen=True)
class Affinities:
    """The statistics of the images that selection needs, whatever its settings."""

    gram_EE: Tensor
    top_M: Tensor
    """Mean of each entry's four largest affinities among its own class's images."""
    mean_M: Tensor
    own: Tensor
    """Every affinity of an entry with an image of its own class, ascending."""


def select_concepts(
    image_embeddings: Tensor,
    labels: Tensor,
    text_embeddings: Tensor,
    owners: Tensor,
    *,
    confidence_threshold: float,
    merge_threshold: float,
    max_exclusive: int,
    sharing: Sharing = "partial",
) -> Selection:
    """Choose PS-CBM's concepts among a bank's entries.

    Embeddings are images × width and entries × width, of any length. `labels` gives each image's class
    and `owners` each entry's. The settings are the paper's τ_conf, τ_merge and K. With `independent`
    sharing nothing merges, so each class keeps its own top K entries. With `global` sharing the same
    concepts are kept as with `partial`, but every class owns them all.
    """
    images_NE, labels_N, text_ME, owners_M = (
        torch.as_tensor(array).cpu() for array in (image_embeddings, labels, text_embeddings, owners)
    )
    shapes = [tuple(array.shape) for array in (images_NE, labels_N, text_ME, owners_M)]
    if (
        [len(shape) for shape in shapes] != [2, 1, 2, 1]
        or shapes[0] != (len(labels_N), text_ME.shape[1])
        or len(text_ME) != len(owners_M)
    ):
        raise ValueError(f"expected shapes (N, E), (N,), (M, E) and (M,), not {shapes}")
    if max_exclusive < 0:
        raise ValueError(f"max_exclusive must be 0 or more, not {max_exclusive}")
    if sharing not in get_args(Sharing):
        raise ValueError(f"sharing must be one of {get_args(Sharing)}, not {sharing!r}")
    affinities = measure_affinities(images_NE, labels_N.long(), text_ME, owners_M.long())
    classes = int(max(labels_N.max(), owners_M.max())) + 1
    settings = (confidence_threshold, merge_threshold, max_exclusive, sharing)
    return select(affinities, text_ME, owners_M.long(), classes, *settings)


def measure_affinities(
    images_NE: Rows, labels_N: Tensor, text_ME: Tensor, owners_M: Tensor, merging_N: Tensor | None = None
) -> Affinities:
    """Compute the image statistics for `select`. `merging_N` marks the images for correlations, by default all."""
    text_ME = _unit(text_ME)
    gram_EE = torch.zeros(text_ME.shape[1], text_ME.shape[1], dtype=torch.float64)
    for index in chunks(images_NE):
        images_BE = _unit(images_NE[index if merging_N is None else index[merging_N[index]]])
        gram_EE.addmm_(images_BE.T, images_BE)
    if not (gram_EE.isfinite().all() and text_ME.isfinite().all()):
        raise ValueError("the embeddings hold NaN or infinity")
    # An entry whose class has no image passes no filter.
    top_M = torch.full((len(text_ME),), -torch.inf, dtype=torch.float64)
    mean_M = top_M.clone()
    own = [top_M[:0]]
    for label in labels_N.unique():
        entries = (owners_M == label).nonzero()[:, 0]
        parts = (labels_N == label).nonzero()[:, 0].split(_BLOCK_ROWS)
        block = torch.cat([_unit(images_NE[part]) @ text_ME[entries].T for part in parts])
        top_M[entries] = block.topk(min(_TOP_IMAGES, len(block)), dim=0).values.mean(0)
        mean_M[entries] = block.mean(0)
        own.append(block.flatten())
    ascending = torch.cat(own).detach()
    ascending.numpy().sort()  # In place. torch would make a copy and its indices, each as large.
    return Affinities(gram_EE, top_M, mean_M, ascending)


def select(
    affinities: Affinities,
    text_ME: Tensor,
    owners_M: Tensor,
    classes: int,
    confidence: float | Quantile,
    merge: float | Quantile,
    max_exclusive: int,
    sharing: Sharing = "partial",
) -> Selection:
    """Filter, merge and prune a bank's entries, given their affinities with the images.

    A `confidence` quantile is the share of own-class affinities that are labelled 0. A `merge` quantile ranks among
    each filtered text's highest correlation with another, so it is the share of texts with nothing to merge with.
    """
    if isinstance(confidence, Quantile):
        confidence = _cut(affinities.own, confidence.quantile)
    entries = (affinities.top_M >= confidence).nonzero()[:, 0]
    leader, raw_merge = entries, None
    if sharing != "independent":
        leads_M, raw_merge = _merge(text_ME[entries], affinities.gram_EE, merge)
        leader = entries[leads_M]

    merged, group = leader.unique(return_inverse=True)
    membership_CM = torch.zeros(classes, len(merged), dtype=torch.bool)
    membership_CM[owners_M[entries], group] = True
    keep_M = membership_CM.sum(0) > 1
    exclusive = (~keep_M).nonzero()[:, 0]
    ranked = exclusive[affinities.mean_M[merged[exclusive]].argsort(descending=True, stable=True)]
    ranked_owners = owners_M[merged[ranked]]
    for owner in ranked_owners.unique():
        keep_M[ranked[ranked_owners == owner][:max_exclusive]] = True
    if sharing == "global":
        membership_CM.fill_(True)
    leaders_M = torch.full((len(text_ME),), -1).index_put((entries,), leader)
    return Selection(merged[keep_M], membership_CM[:, keep_M], float(confidence), raw_merge, leaders_M)


def _merge(text_ME: Tensor, gram_EE: Tensor, threshold: float | Quantile) -> tuple[Tensor, float]:
    """Merge correlated entries. Returns the index of each entry's representative, and the raw threshold."""
    # Repeats of a text share one row of Q, so that they correlate at exactly 1.
    distinct_ME, text_of = text_ME.unique(dim=0, return_inverse=True)
    correlations = _Correlations(_unit(distinct_ME), gram_EE)
    if isinstance(threshold, Quantile):
        threshold = _cut(correlations.nearest().sort().values, threshold.quantile) if len(distinct_ME) > 1 else 1.0
    return _cover(correlations.reaching(threshold)[text_of][:, text_of]), float(threshold)


def concept_labels(images_BE: Tensor, owned_BM: Tensor, text_ME: Tensor, threshold: float) -> Tensor:
    """True where an image's class owns a concept and their affinity reaches τ_conf."""
    if int(owned_BM.count_nonzero()) * _SPARSE_COST > owned_BM.numel():
        return owned_BM & (_unit(images_BE) @ _unit(text_ME).T >= threshold)
    image, concept = owned_BM.nonzero().T
    reached = (_unit(images_BE)[image] * _unit(text_ME)[concept]).sum(1) >= threshold
    return owned_BM.index_put((image, concept), reached)


def _unit(vectors: Tensor) -> Tensor:
    return normalize(vectors.double(), dim=1)


def _cut(ascending: Tensor, quantile: float) -> float:
    """A threshold with the share `quantile` of the values below it, lowered by 1e-12 to allow for rounding."""
    return float(ascending[min(int(quantile * len(ascending)), len(ascending) - 1)]) - 1e-12


class _Correlations:
    """Q, the cosines between columns of the affinity, a block of rows at a time."""

    def __init__(self, text_ME: Tensor, gram_EE: Tensor) -> None:
        lengths_M1 = ((text_ME @ gram_EE) * text_ME).sum(1, keepdim=True).clamp_min(1e-300).sqrt()
        self._right_ME = text_ME / lengths_M1
        self._left_ME = self._right_ME @ gram_EE

    def _blocks(self, diagonal: float) -> Iterator[Tensor]:
        for number, left_BE in enumerate(self._left_ME.split(_BLOCK_ROWS)):
            block_BM = left_BE @ self._right_ME.T
            block_BM.diagonal(number * _BLOCK_ROWS).fill_(diagonal)
            yield block_BM

    def nearest(self) -> Tensor:
        return torch.cat([block.amax(1) for block in self._blocks(-torch.inf)])

    def reaching(self, threshold: float) -> Tensor:
        # Each text covers itself at any threshold, or the greedy loop would never end.
        return torch.cat([block >= threshold for block in self._blocks(torch.inf)])


def _cover(covers_MM: Tensor) -> Tensor:
    """The index of each entry's representative, by Algorithm 1's greedy cover. Ties go to the lowest index."""
    covers = covers_MM.numpy()
    leader = np.arange(len(covers))
    uncovered = np.ones(len(covers), dtype=bool)
    counts = covers.sum(1)
    while uncovered.any():
        best = int(np.where(uncovered, counts, 0).argmax())
        if counts[best] == 1:
            break  # Each of the rest stands for itself.
        members = covers[best] & uncovered
        leader[members] = best
        uncovered &= ~members
        counts -= covers[:, members].sum(1)
    return torch.from_numpy(leader)
