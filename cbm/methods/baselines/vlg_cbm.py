"""VLG-CBM, from "VLG-CBM: Training Concept Bottleneck Models with Vision-Language Guidance".

An open-vocabulary detector says which of its class's concepts an image shows. A layer learns that, and a sparse head
reads it.
"""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cbm.config import Config, Quantile, log_range
from cbm.errors import FitError
from cbm.fitting.concept_maps import Detecting
from cbm.fitting.heads import fit_sparse_head
from cbm.fitting.training import Batch, adam, train
from cbm.interface import Method, Model, Needs, Split, Task, seeded
from cbm.rows.reading import Feed, Rows, chunks, mean_loss


class VlgCbmConfig(Config):
    """The defaults are the authors' for CIFAR, except those of `patience` and `box_threshold`, which are ours."""

    box_threshold: Annotated[float, Field(ge=0, le=1)] | Quantile = Quantile(quantile=0.25)
    """The detector score that labels a concept present. The authors' 0.15 suits Grounding DINO, far above OWL-ViT's."""
    positive_weight: float = Field(default=0.2, gt=0)
    """The loss weights a positive label by this times its concept's ratio of negatives to positives."""
    sparsity: float = Field(default=7e-4, gt=0)
    l1_ratio: float = Field(default=0.99, ge=0, le=1)
    features: Literal["pooled", "embedding"] = "pooled"
    layers: int = Field(default=2, ge=1)
    learning_rate: float = Field(default=5e-4, gt=0)
    weight_decay: float = Field(default=1e-5, ge=0)
    batch_size: int = Field(default=32, ge=1)
    epochs: int = Field(default=40, ge=1)
    patience: int | None = Field(default=5, ge=1)
    max_passes: int = Field(default=10_000, ge=1)


def labeller(task: Task, split: Split, threshold: float) -> Callable[[Tensor], Tensor]:
    """A function from row indices to concept labels. A concept that the image's class does not own is never present."""
    assert task.bank is not None and split.detections_NW is not None
    column = {text: index for index, text in enumerate(task.bank.concepts)}
    columns_CW = torch.full((len(task.classes), split.detections_NW.shape[1]), len(column))
    for owner, texts in enumerate(task.bank.by_class(len(task.classes))):
        columns_CW[owner, : len(texts)] = torch.tensor([column[text] for text in texts])
    detections, columns_CW = Feed(split.detections_NW, task.device), columns_CW.to(task.device)

    def label(index_B: Tensor) -> Tensor:
        labels_BM = torch.zeros(len(index_B), len(column) + 1, device=task.device)
        found_BW = (detections[index_B] > threshold).float()
        return labels_BM.scatter_(1, columns_CW[split.labels_N[index_B]], found_BW)[:, :-1]

    return label


def _raw_threshold(given: float | Quantile, detections_NW: Rows) -> float:
    """The threshold as a detector score. A quantile is of the non-zero training scores: 0 is padding or no box."""
    if not isinstance(given, Quantile):
        return given
    scores = torch.cat([part[part > 0] for part in (detections_NW[index] for index in chunks(detections_NW))]).float()
    below = min(int(given.quantile * len(scores)), len(scores) - 1)
    return float(scores.kthvalue(below + 1).values.nextafter(torch.zeros(()))) if len(scores) else 0.0


def fit(config: VlgCbmConfig, task: Task) -> Model:
    assert task.bank is not None and task.train.detections_NW is not None
    threshold = _raw_threshold(config.box_threshold, task.train.detections_NW)
    labels, val_labels = (labeller(task, split, threshold) for split in (task.train, task.val))
    count, val = len(task.train.labels_N), Feed(task.val.features, task.device)
    positives_M = torch.stack([labels(index).sum(0) for index in chunks(task.train.features)]).sum(0)
    kept, concepts = positives_M.nonzero()[:, 0], task.bank.concepts
    if not len(kept):
        raise FitError(
            f"no concept is kept: the detector found none above box_threshold, {threshold:.4g}. "
            "Lower it, or give it as {quantile: 0.25}"
        )
    with seeded(task.seed):
        model = Detecting(val.shape[1], len(task.classes), [concepts[index] for index in kept.tolist()], config.layers)
    model.membership_CM.copy_(task.bank.membership_CM(len(task.classes))[:, kept.cpu()])
    layer = model.to(task.device).layer
    weights_M = config.positive_weight * (count - positives_M[kept]).clamp_min(1) / positives_M[kept]
    optimizer = adam(layer, config.learning_rate, config.weight_decay)

    def error(features_BD: Tensor, labels_BM: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(layer(features_BD), labels_BM[:, kept], pos_weight=weights_M)

    def loss(batch: Batch) -> Tensor:
        return error(batch.features, labels(batch.index_B))

    def likelihood() -> float:
        return -mean_loss(lambda index: error(val[index], val_labels(index)), val)

    def trained() -> dict[str, Tensor]:
        train(config, task, layer, optimizer, loss, validate=likelihood, measure="val/concept_likelihood")
        return layer.state_dict()

    stage = config.model_dump(exclude={"sparsity", "l1_ratio", "max_passes"})
    layer.load_state_dict(task.shared("concept-layer", stage, trained))
    model.facts = {"box_threshold": threshold}
    fit_sparse_head(model, task, lambda net: net.solve(config.sparsity, config.l1_ratio, max_passes=config.max_passes))
    return model


METHOD = Method(
    VlgCbmConfig,
    Detecting,
    lambda config, classes, bank: Needs(config.features, detections=True),
    fit,
    needs_follow=("features",),
    uses_bank=True,
    uses_owners=True,
    revision=2,
    space={"sparsity": log_range(1e-5, 1e-2)},
)
