"""LaBo, from "Language in a Bottle": submodular selection, and classes as mixtures of their concepts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cbm.configs.baselines import LaboConfig, MixtureConfig
from cbm.fitting.concept_maps import Projecting
from cbm.fitting.heads import train_classifier
from cbm.interface import Method, Model, Task, needs_concepts, stacked
from cbm.solvers.submodular import choose

_SCALE, _EPOCHS_BETWEEN_CHECKS = 100, 10


def fit(config: LaboConfig, task: Task) -> Model:
    assert task.bank is not None
    texts, owners_M = choose(task, config.per_class, config.discriminability_weight, config.coverage_weight)
    model = fit_mixtures(config, task, texts, stacked(task.text_vectors, texts), owners_M)
    model.membership_CM.copy_(task.bank.membership_CM(len(task.classes), texts))
    return model


def fit_mixtures(config: MixtureConfig, task: Task, texts: Sequence[str], text_ME: Tensor, owners_M: Tensor) -> Model:
    """Train LaBo's head, with logits 100·(v·Tᵀ)·softmax(W)ᵀ. Class vectors come first, so no concept is scored."""
    model = Projecting(text_ME.shape[1], len(task.classes), texts).to(task.device)
    model.set_vectors(text_ME)
    association = nn.ParameterList([(torch.arange(len(task.classes))[:, None] == owners_M).float()]).to(task.device)

    def logits(images_BE: Tensor) -> Tensor:
        return _SCALE * images_BE @ (association[0].softmax(1) @ model.fixed_ME).T

    model.facts["best_epoch"] = train_classifier(config, task, association, logits, check_every=_EPOCHS_BETWEEN_CHECKS)
    model.head.load_state_dict({"weight": _SCALE * association[0].softmax(1), "bias": torch.zeros(len(task.classes))})
    return model


METHOD = Method(LaboConfig, Projecting, needs_concepts, fit, uses_bank=True, uses_owners=True, revision=2)
