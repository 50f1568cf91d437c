"""LaBo, from "Language in a Bottle": submodular selection, and classes as mixtures of their concepts."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from cbm.config import Config, log_range
from cbm.fitting.concept_maps import Projecting
from cbm.fitting.heads import train_classifier
from cbm.interface import Method, Model, Task, needs_concepts, stacked
from cbm.solvers.submodular import choose

_SCALE, _EPOCHS_BETWEEN_CHECKS = 100, 10


class MixtureConfig(Config):
    """The learning rate and the patience are ours. The authors take 1e-5 to 5e-4, for 5,000 epochs or more."""

    per_class: int = Field(default=50, ge=1)
    """k: the most concepts that a class keeps."""
    learning_rate: float = Field(default=1e-2, gt=0)
    batch_size: int = Field(default=512, ge=1)
    epochs: int = Field(default=5000, ge=1)
    patience: int | None = Field(default=10, ge=1)
    """Stop after this many validation checks without a new best. Checks are ten epochs apart."""


class LaboConfig(MixtureConfig):
    discriminability_weight: float = Field(default=1e7, ge=0)
    coverage_weight: float = Field(default=1.0, ge=0)
    """The selection's objective adds the concepts' discriminability and their coverage, with these two weights."""


def fit(config: LaboConfig, task: Task) -> Model:
    assert task.bank is not None
    texts, owners_M = choose(task, config.per_class, config.discriminability_weight, config.coverage_weight)
    model = fit_mixtures(config, task, texts, stacked(task.text_vectors, texts), owners_M)
    model.membership_CM.copy_(task.bank.membership_CM(len(task.classes), texts))
    return model


def fit_mixtures(config: MixtureConfig, task: Task, texts: Sequence[str], text_ME: Tensor, owners_M: Tensor) -> Model:
    """Train LaBo's head, with logits 100·(v·Tᵀ)·softmax(W)ᵀ. It mixes the texts first, which is cheaper."""
    model = Projecting(text_ME.shape[1], len(task.classes), texts).to(task.device)
    model.set_vectors(text_ME)
    association = nn.ParameterList([(torch.arange(len(task.classes))[:, None] == owners_M).float()]).to(task.device)

    def logits(images_BE: Tensor) -> Tensor:
        return _SCALE * images_BE @ (association[0].softmax(1) @ model.fixed_ME).T

    model.facts["best_epoch"] = train_classifier(config, task, association, logits, check_every=_EPOCHS_BETWEEN_CHECKS)
    model.head.load_state_dict({"weight": _SCALE * association[0].softmax(1), "bias": torch.zeros(len(task.classes))})
    return model


_SPACE = {"coverage_weight": [0, 1, 5, 15], "learning_rate": log_range(1e-3, 1e-1)}
METHOD = Method(LaboConfig, Projecting, needs_concepts, fit, uses_bank=True, uses_owners=True, revision=2, space=_SPACE)
