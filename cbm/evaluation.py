"""Scoring a fitted model on a split, in one pass over its rows."""

import torch

from cbm.errors import FitError
from cbm.interface import Model, Split
from cbm.metrics import accuracy, balanced_accuracy, concept_efficient_accuracy, concept_precisions
from cbm.rows import chunks


@torch.no_grad()
def evaluate(model: Model, split: Split, name: str) -> dict[str, float]:
    """The metrics that apply to the model, each under `name/`."""
    device, classes = model.head.bias.device, len(model.head.bias)
    # Where every class owns every concept, any scores would have a precision of 1.
    has_owners = bool(model.membership_CM.any() and not model.membership_CM.all())
    predictions, precisions = [], [torch.zeros(0)]
    for index in chunks(split.features, 256):
        scores_BM = model.scores(split.features[index].to(device).float())
        logits_BC = model.head(scores_BM)
        if not logits_BC.isfinite().all():
            raise FitError(f"the model diverged: its logits on {name} are not finite")
        predictions.append(logits_BC.argmax(1).cpu())
        if has_owners:
            owned_BM = model.membership_CM[split.labels_N[index].to(device)]
            precisions.append(concept_precisions(model.concept_scores(scores_BM), owned_BM).cpu())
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
    return {f"{name}/{metric}": value for metric, value in metrics.items()}
