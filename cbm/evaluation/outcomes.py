"""Running a fitted model over a split, in one pass over its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cbm.errors import FitError
from cbm.evaluation.anec import anec
from cbm.evaluation.metrics import clip_score, concept_efficient_accuracy, concept_precisions, effective_concepts
from cbm.evaluation.predicted import Predicted
from cbm.interface import Model, Split, stacked
from cbm.rows.reading import chunks

_TOP_IMAGES = 4


@dataclass(frozen=True)
class Outcome:
    """A fitted model and how it did on one split: all that a metric may read."""

    model: Model
    split: Split
    predictions_N: Tensor
    probabilities_N: Tensor
    precisions_N: Tensor
    """Each image's concept precision. Empty if the model has no concepts, or if every class owns every concept."""
    association_CM: Tensor
    """Each concept's mean score on each class's images. NaN for a class that has none."""
    top_images_KM: Tensor
    """For each concept, the indices of the few images that score highest."""
    costs: dict[str, float | None] = field(default_factory=dict)
    """The fit's time and memory, which the trial fills in."""
    train: Split | None = None
    scorer_text_vectors: Mapping[str, Tensor] = field(default_factory=dict)
    scratch: Path | None = None

    @property
    def predicted(self) -> Predicted:
        return Predicted(self.split.labels_N.cpu().numpy(), self.predictions_N.numpy())

    @property
    def accuracy(self) -> float:
        return self.predicted.accuracy

    @property
    def cea(self) -> float:
        classes, concepts = self.model.head.weight.shape
        return concept_efficient_accuracy(self.accuracy, concepts=concepts, classes=classes)

    @property
    def nec(self) -> float:
        return effective_concepts(self.model.head.weight)

    @property
    def clip_score(self) -> float | None:
        model, split = self.model, self.split
        if not model.concepts or not model.membership_CM.any() or split.scorer_NE is None:
            return None
        texts = [index for index, name in enumerate(model.concepts) if not name.startswith(model.NEAR)]
        text_ME = stacked(self.scorer_text_vectors, [model.concepts[index] for index in texts])
        return clip_score(split.scorer_NE, split.labels_N, text_ME, model.membership_CM[:, texts].cpu())

    @cached_property
    def anec(self) -> dict[str, float]:
        assert self.train is not None
        return anec(self.model, self.train, self.split, self.scratch)


@torch.no_grad()
def evaluate(model: Model, split: Split, name: str, **more: Any) -> Outcome:
    """Run the model over the split called `name`. `more` gives the outcome's optional fields."""
    device, classes = model.head.bias.device, len(model.head.bias)
    has_owners = model.tells_owners_apart  # If every class owns every concept, any scores have a precision of 1.
    predictions, probabilities, precisions, sums_CM = [], [], [torch.zeros(0)], torch.zeros(model.membership_CM.shape)
    top_KM, top_images_KM = sums_CM[:0], sums_CM[:0].long()
    for index in chunks(split.features, 256):
        scores_BM, labels_B = model.scores(split.features[index].to(device).float()), split.labels_N[index]
        logits_BC = model.head(scores_BM)
        if not logits_BC.isfinite().all():
            raise FitError(f"the model diverged: its logits on {name} are not finite")
        predictions.append(logits_BC.argmax(1).cpu())
        probabilities.append(logits_BC.softmax(1).amax(1).cpu())
        if model.concepts:
            scores_BM = model.concept_scores(scores_BM)
            sums_CM.index_add_(0, labels_B, scores_BM.cpu())
            seen_XM = torch.cat([top_images_KM, index[:, None].expand(scores_BM.shape)])
            top_KM, kept_KM = torch.cat([top_KM, scores_BM.cpu()]).topk(min(_TOP_IMAGES, len(seen_XM)), dim=0)
            top_images_KM = seen_XM.gather(0, kept_KM)
        if has_owners:
            precisions.append(concept_precisions(scores_BM, model.membership_CM[labels_B.to(device)]).cpu())
    association_CM = sums_CM / split.labels_N.bincount(minlength=classes)[:, None]
    return Outcome(
        model,
        split,
        torch.cat(predictions),
        torch.cat(probabilities),
        torch.cat(precisions),
        association_CM,
        top_images_KM,
        **more,
    )


@dataclass(frozen=True)
class Outputs:
    """What a plug-in metric is given: a model's outputs on one split, as tensors on the CPU."""

    logits: Tensor
    labels: Tensor
    concept_scores: Tensor | None
    """None for a model without concepts."""
    classes: tuple[str, ...]
    concepts: tuple[str, ...]


@torch.no_grad()
def outputs(model: Model, split: Split, classes: tuple[str, ...]) -> Outputs:
    logits, scores = [], []
    for index in chunks(split.features, 256):
        scores_BM = model.scores(split.features[index].to(model.head.bias.device).float())
        logits.append(model.head(scores_BM).cpu())
        scores += [model.concept_scores(scores_BM).cpu()] if model.concepts else []
    return Outputs(
        torch.cat(logits), split.labels_N.clone(), torch.cat(scores) if scores else None, classes, model.concepts or ()
    )
