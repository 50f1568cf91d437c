"""Scoring a fitted model on a split, in one pass over its rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cbm.errors import FitError
from cbm.interface import Model, Split
from cbm.metrics import accuracy, balanced_accuracy, concept_efficient_accuracy, concept_precisions
from cbm.rows import chunks


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    """Those that apply to the model."""
    predictions_N: Tensor
    association_CM: Tensor
    """Each concept's mean score on each class's images. NaN for a class that has none."""


@torch.no_grad()
def evaluate(model: Model, split: Split, name: str) -> Evaluation:
    """Each metric goes under `name/`."""
    device, classes = model.head.bias.device, len(model.head.bias)
    has_owners = model.tells_owners_apart  # If all own all, any scores would have a precision of 1.
    predictions, precisions, sums_CM = [], [torch.zeros(0)], torch.zeros(model.membership_CM.shape)
    for index in chunks(split.features, 256):
        scores_BM = model.scores(split.features[index].to(device).float())
        logits_BC = model.head(scores_BM)
        if not logits_BC.isfinite().all():
            raise FitError(f"the model diverged: its logits on {name} are not finite")
        predictions.append(logits_BC.argmax(1).cpu())
        if model.concepts:
            scores_BM = model.concept_scores(scores_BM)
            sums_CM.index_add_(0, split.labels_N[index], scores_BM.cpu())
        if has_owners:
            precisions.append(
                concept_precisions(scores_BM, model.membership_CM[split.labels_N[index].to(device)]).cpu()
            )
    predictions_N, precisions_N = torch.cat(predictions), torch.cat(precisions)
    metrics = {
        "accuracy": accuracy(predictions_N, split.labels_N),
        "balanced_accuracy": balanced_accuracy(predictions_N, split.labels_N),
    }
    if model.bottleneck:
        concepts = model.head.in_features
        metrics["cea"] = concept_efficient_accuracy(metrics["accuracy"], concepts=concepts, classes=classes)
    if len(precisions_N):
        metrics["concept_precision"] = float(precisions_N.double().mean())
    association_CM = sums_CM / split.labels_N.bincount(minlength=classes)[:, None]
    return Evaluation({f"{name}/{metric}": value for metric, value in metrics.items()}, predictions_N, association_CM)
