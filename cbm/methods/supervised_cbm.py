"""The supervised CBM, from "Concept Bottleneck Models": a layer learns people's concept labels, and a head reads it.

The paper tunes a whole network. Here the encoder is frozen, as it is for every other row, and the layer is linear.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from cbm.config import Config, log_range
from cbm.errors import FitError
from cbm.evaluation.concept_labels import UNKNOWN
from cbm.fitting.heads import moments, on_scores, validator, zeroed
from cbm.fitting.training import Batch, adam, train
from cbm.interface import Method, Model, Task, needs_features
from cbm.rows.reading import Feed, Mapped, Rows, mean_loss
from cbm.solvers.logistic import fit_logistic

_HEAD_ITERATIONS = 300


class SupervisedCbmConfig(Config):
    """The three forms are the paper's. The defaults are ours."""

    form: Literal["independent", "sequential", "joint"] = "sequential"
    """The head learns from the labels (independent) or the fitted layer (sequential), or trains with it (joint)."""
    concept_weight: float = Field(default=0.1, ge=0)
    """λ of the joint form: the weight of the sum of the concepts' losses."""
    inverse_penalty: float = Field(default=1.0, gt=0)
    """C of the head's logistic regression."""
    features: Literal["pooled", "embedding"] = "pooled"
    learning_rate: float = Field(default=3e-4, gt=0)
    batch_size: int = Field(default=64, ge=1)
    epochs: int = Field(default=200, ge=1)
    patience: int | None = Field(default=10, ge=1)

    def idle(self) -> set[str]:
        return set() if self.form == "joint" else {"concept_weight"}


class SupervisedCbm(Model):
    """A concept's score is its logit or, where the head learned from the labels themselves, its probability."""

    bottleneck = True
    mean_D: Tensor
    deviation_D: Tensor

    def __init__(self, width: int, classes: int, concepts: Sequence[str], probabilities: bool) -> None:
        super().__init__(len(concepts), classes, concepts)
        self.arguments |= {"width": width, "probabilities": probabilities}
        self.exact_levels = (0.0, 1.0) if probabilities else None
        self.layer = zeroed(nn.Linear(width, len(concepts)))
        self.register_buffer("mean_D", torch.zeros(width))
        self.register_buffer("deviation_D", torch.ones(width))

    def concept_logits(self, features: Tensor) -> Tensor:
        return self.layer((features - self.mean_D) / self.deviation_D)

    def scores(self, features: Tensor) -> Tensor:
        logits_BM = self.concept_logits(features)
        return logits_BM.sigmoid() if self.exact_levels else logits_BM


def fit(config: SupervisedCbmConfig, task: Task) -> Model:
    assert task.train.concept_labels_NK is not None and task.val.concept_labels_NK is not None
    given_NK, classes_N = task.train.concept_labels_NK, task.train.labels_N
    kept = ((given_NK == 1).any(0) & (given_NK == 0).any(0)).nonzero()[:, 0]
    if not len(kept):
        raise FitError("no concept is kept: each needs a training image that is labelled 1 and one labelled 0")
    labels_NM, val_labels_NM = (split[:, kept].to(task.device) for split in (given_NK, task.val.concept_labels_NK))
    names = [task.labelled_concepts[column] for column in kept.tolist()]
    model = SupervisedCbm(task.train.features.shape[1], len(task.classes), names, config.form == "independent")
    present_CM, known_CM = (
        torch.zeros(len(task.classes), len(kept)).index_add(0, classes_N, marked_NM.float().cpu())
        for marked_NM in (labels_NM == 1, labels_NM != UNKNOWN)
    )
    model.membership_CM.copy_(present_CM > known_CM / 2)
    shares_M = (present_CM.sum(0) / known_CM.sum(0)).to(task.device)
    model.layer.bias.data.copy_(shares_M.logit())
    model.mean_D, model.deviation_D = moments(task.train.features)
    model.to(task.device)

    def errors(logits_BM: Tensor, labels_BM: Tensor) -> Tensor:
        """The sum of each image's losses on its known labels, as a mean over the images."""
        known_BM = (labels_BM != UNKNOWN).float()
        total = binary_cross_entropy_with_logits(logits_BM, (labels_BM == 1).float(), known_BM, reduction="sum")
        return total / len(labels_BM)

    def concept_loss(batch: Batch) -> Tensor:
        return errors(model.concept_logits(batch.features), labels_NM[batch.index_B])

    val = Mapped(model.concept_logits, Feed(task.val.features, task.device), task.device)

    def likelihood() -> float:
        return -mean_loss(lambda index: errors(val[index], val_labels_NM[index]), val)

    checked = likelihood if (val_labels_NM != UNKNOWN).any() else None
    optimizer = adam(model.layer, config.learning_rate)
    more = {"validate": checked, "measure": "val/concept_likelihood", "stage": "concepts"}
    model.facts["best_epoch"] = train(config, task, model.layer, optimizer, concept_loss, **more)
    if config.form == "independent":
        _fit_head_on_labels(config, task, model, labels_NM, shares_M)
    else:
        with on_scores(task, model.scores) as scored:
            _fit_head(config, model, scored.train.features, classes_N.to(task.device))
    if config.form == "joint":  # It starts from the sequential model, so that a few epochs are enough.

        def joint_loss(batch: Batch) -> Tensor:
            return cross_entropy(model(batch.features), batch.labels_B) + config.concept_weight * concept_loss(batch)

        optimizer = adam(model, config.learning_rate)
        model.facts["best_epoch"] = train(config, task, model, optimizer, joint_loss, validate=validator(task, model))
    return model


def _fit_head_on_labels(
    config: SupervisedCbmConfig, task: Task, model: Model, labels_NM: Tensor, shares_M: Tensor
) -> None:
    """Fit the head on the labelled images, with a concept's share of them in place of an unknown label."""
    labelled_N = (labels_NM != UNKNOWN).any(1)
    classes_N = task.train.labels_N.to(task.device)[labelled_N]
    if absent := len(task.classes) - len(classes_N.unique()):
        raise FitError(f"{absent} classes have no concept labels. Label some of their images, or use another `form`")
    filled = Mapped(lambda rows: rows.where(rows != UNKNOWN, shares_M), labels_NM[labelled_N], task.device)
    _fit_head(config, model, filled, classes_N)


def _fit_head(config: SupervisedCbmConfig, model: Model, scores_NM: Rows, classes_N: Tensor) -> None:
    head = fit_logistic(scores_NM, classes_N, model.head.out_features, config.inverse_penalty, _HEAD_ITERATIONS)
    model.head.load_state_dict({"weight": head.weight_CD, "bias": head.bias_C})


METHOD = Method(
    SupervisedCbmConfig,
    SupervisedCbm,
    needs_features,
    fit,
    needs_follow=("features",),
    uses_concept_labels=True,
    space={"concept_weight": log_range(0.001, 1), "inverse_penalty": log_range(0.01, 100)},
)
