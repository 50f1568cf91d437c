"""PCBM, from "Post-hoc Concept Bottleneck Models": dot products with unit text vectors, and sparse one-vs-all heads."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from pydantic import Field

from cbm.config import Config, log_range
from cbm.fitting.concept_maps import Projecting, unit_texts
from cbm.fitting.heads import moments, scores_of
from cbm.interface import Method, Task, needs_concepts
from cbm.rows.batches import shuffled_batches
from cbm.rows.reading import Rows

_MOST_SCORES = 2**27


class PcbmConfig(Config):
    sparsity: float = Field(default=1e-5, gt=0)
    """λ of the elastic net."""
    l1_ratio: float = Field(default=0.99, ge=0, le=1)
    max_passes: int = Field(default=10_000, ge=1)


def fit(config: PcbmConfig, task: Task) -> Projecting:
    assert task.bank is not None
    model = Projecting(task.train.features.shape[1], len(task.classes), task.bank.concepts).to(task.device)
    model.set_vectors(unit_texts(task, task.bank.concepts))
    model.membership_CM.copy_(task.bank.membership_CM(len(task.classes)))
    # The solver's penalty and step size both assume a scale, and encoders' vectors differ in length. One scale for all
    # scores keeps the elastic net as it is but for the meaning of λ, and centring moves only the unpenalised bias.
    mean_M, deviation_M = moments(scores_of(task, task.train, model.scores))
    scale = deviation_M.square().mean().sqrt()
    scores_NM = scores_of(task, task.train, lambda images_BE: (model.scores(images_BE) - mean_M) / scale)
    head, converged = _classifier(config, task, scores_NM)
    weight_CM, bias_C = torch.from_numpy(head.coef_), torch.from_numpy(head.intercept_)
    if len(task.classes) == 2:  # scikit-learn then fits the second class alone.
        weight_CM, bias_C = torch.cat([0 * weight_CM, weight_CM]), torch.cat([0 * bias_C, bias_C])
    model.set_head(weight_CM.to(mean_M), bias_C.to(mean_M), mean_M, scale)
    model.facts = {"converged": converged}
    return model


def _classifier(config: PcbmConfig, task: Task, scores_NM: Rows) -> tuple[Any, bool]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import SGDClassifier

    head = SGDClassifier(
        "log_loss",
        penalty="elasticnet",
        alpha=config.sparsity,
        l1_ratio=config.l1_ratio,
        max_iter=config.max_passes,
        random_state=task.seed,
    )
    (count, width), labels_N = scores_NM.shape, task.train.labels_N
    if count * width <= _MOST_SCORES:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            head.fit(scores_NM[torch.arange(count)].cpu().numpy(), labels_N.numpy())
        return head, head.n_iter_ < config.max_passes
    # In parts, and with scikit-learn's own rule for stopping.
    generator, classes, best, stalled = torch.Generator().manual_seed(task.seed), len(task.classes), math.inf, 0
    for _ in range(config.max_passes):
        loss = 0.0
        for index in shuffled_batches(count, math.ceil(_MOST_SCORES / width), generator):
            scores_BM, labels_B = scores_NM[index].cpu().numpy(), labels_N[index].numpy()
            margins = head.partial_fit(scores_BM, labels_B, np.arange(classes)).decision_function(scores_BM)
            truth = labels_B == 1 if classes == 2 else labels_B[:, None] == np.arange(classes)
            loss += np.logaddexp(0, np.where(truth, -margins, margins)).mean() * len(index) / count
        stalled, best = stalled + 1 if loss > best - head.tol else 0, min(best, loss)
        if stalled == head.n_iter_no_change:
            return head, True
    return head, False


_SPACE = {"sparsity": log_range(1e-6, 1e-2)}
METHOD = Method(PcbmConfig, Projecting, needs_concepts, fit, uses_bank=True, revision=2, space=_SPACE)
