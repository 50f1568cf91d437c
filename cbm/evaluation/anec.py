"""ANEC: accuracy when each class may read only a few concepts.

As defined in "VLG-CBM: Training Concept Bottleneck Models with Vision-Language Guidance".
"""

import statistics
from pathlib import Path

import torch
from torch import Tensor

from cbm.evaluation.metrics import accuracy, effective_concepts
from cbm.interface import Model, Split
from cbm.rows.reading import Mapped, Rows, map_rows
from cbm.rows.spilling import spilled
from cbm.solvers.elastic_net import ElasticNet, SparseLayer

LEVELS = (5, 10, 15, 20, 25, 30)
_SPARSITIES = [0.1 * 2 ** (-0.1 * step) for step in range(150)]
_PASSES_EACH = 500


@torch.no_grad()
def anec(model: Model, train: Split, test: Split, scratch: Path | None = None) -> dict[str, float]:
    """Test accuracy with K weights a class (`anec_K`), and the mean (`anec_avg`). The model's own head is unused.

    The head also stays as it is. The λ path takes thousands of passes, so training scores go to a file in `scratch`.
    """
    device = model.head.bias.device
    with spilled(Mapped(model.scores, train.features, device), scratch) as scores_NM:
        heads = sparse_heads(scores_NM, train.labels_N)

    def predict(features: Tensor) -> Tensor:
        scores_BM = model.scores(features)
        return torch.stack([(scores_BM @ weight_CM.T + bias_C).argmax(1) for weight_CM, bias_C in heads], dim=1)

    shares = [accuracy(column, test.labels_N) for column in map_rows(predict, test.features, device).T]
    by_level = {f"anec_{k}": share for k, share in zip(LEVELS, shares, strict=True)}
    return by_level | {"anec_avg": statistics.fmean(shares)}


def sparse_heads(scores_NM: Rows, labels_N: Tensor) -> list[tuple[Tensor, Tensor]]:
    """A head for each level k: the first fit with NEC ≥ k as λ falls, or else the last, cut to k weights a class."""
    problem = ElasticNet(scores_NM, labels_N, standardise=True)
    layers: list[SparseLayer] = []
    start = None
    for sparsity in _SPARSITIES:
        layer = problem.solve(sparsity, max_passes=_PASSES_EACH, start=start)
        start = layer.weight, layer.bias
        reached = sum(level <= effective_concepts(layer.weight * problem.scale_M) for level in LEVELS)
        layers += [layer] * (reached - len(layers))
        if len(layers) == len(LEVELS):
            break
    layers += [layer] * (len(LEVELS) - len(layers))
    return [_cut(problem, layer, k) for layer, k in zip(layers, LEVELS, strict=True)]


def _cut(problem: ElasticNet, layer: SparseLayer, per_class: int) -> tuple[Tensor, Tensor]:
    """Keep the largest standardised weights, `per_class` × classes and any ties. The standardised bias is unchanged."""
    sizes_CM = (layer.weight * problem.scale_M).abs()
    least = sizes_CM.flatten().topk(min(per_class * len(sizes_CM), sizes_CM.numel())).values[-1]
    weight_CM = layer.weight * (sizes_CM >= least)
    return weight_CM, layer.bias + (layer.weight - weight_CM) @ problem.mean_M
