"""PCBM-h: a fitted PCBM plus a linear map of the image's vector that bypasses the concepts, so it is no bottleneck."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from cbm.config import log_range
from cbm.evaluation.metrics import accuracy
from cbm.fitting.heads import train_classifier, zeroed
from cbm.interface import Method, Model, Task, needs_concepts
from cbm.methods.baselines import pcbm


class PcbmHConfig(pcbm.PcbmConfig):
    residual_penalty: float = Field(default=1e-3, ge=0)
    """The strength of the penalty on the mean square of the residual's weights."""
    learning_rate: float = Field(default=0.01, gt=0)
    batch_size: int = Field(default=64, ge=1)
    epochs: int = Field(default=20, ge=1)
    patience: ClassVar[None] = None  # This is no setting, since the residual never stops early.


class PcbmH(Model):
    """A model whose head reads the concept scores concatenated with the image's vector."""

    text_ME: Tensor

    def __init__(self, width: int, classes: int, concepts: Sequence[str]) -> None:
        super().__init__(len(concepts) + width, classes, concepts)
        self.arguments["width"] = width
        self.register_buffer("text_ME", torch.zeros(len(concepts), width))

    def scores(self, features: Tensor) -> Tensor:
        return torch.cat([features @ self.text_ME.T, features], dim=1)

    def concept_scores(self, scores_BM: Tensor) -> Tensor:
        return scores_BM[:, : len(self.text_ME)]


def fit(config: PcbmHConfig, task: Task) -> Model:
    assert task.bank is not None
    base, width = pcbm.fit(config, task).requires_grad_(False), task.train.features.shape[1]
    residual = zeroed(nn.Linear(width, len(task.classes))).to(task.device)
    folded_CE = base.head.weight @ base.fixed_ME
    best_epoch = train_classifier(
        config,
        task,
        residual,
        lambda images_BE: images_BE @ folded_CE.T + base.head.bias + residual(images_BE),
        lambda: config.residual_penalty * residual.weight.square().mean(),
    )
    model = PcbmH(width, len(task.classes), task.bank.concepts).to(task.device)
    model.text_ME.copy_(base.fixed_ME)
    model.membership_CM.copy_(base.membership_CM)
    weight_CM = torch.cat([base.head.weight, residual.weight], dim=1)
    model.head.load_state_dict({"weight": weight_CM, "bias": base.head.bias + residual.bias})
    alone_N, both_N = (one.logits(task.val.features).argmax(1) for one in (base, model))
    model.facts = base.facts | {
        "best_epoch": best_epoch,
        "val_accuracy_without_residual": accuracy(alone_N, task.val.labels_N),
        "val_share_changed_by_residual": 1 - accuracy(alone_N, both_N),
    }
    return model


_SPACE = {"sparsity": log_range(1e-6, 1e-2), "learning_rate": log_range(1e-3, 1e-1)}
METHOD = Method(PcbmHConfig, PcbmH, needs_concepts, fit, uses_bank=True, revision=2, space=_SPACE)
