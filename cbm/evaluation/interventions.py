"""Test accuracy when a bottleneck's concepts are corrected to each image's own labels."""

import torch
from torch import Tensor

from cbm.evaluation.concept_labels import UNKNOWN, Marks
from cbm.evaluation.explanations import Levels, doubling_counts
from cbm.evaluation.truth import Pairs
from cbm.interface import Model, Split
from cbm.rows.reading import chunks

Curve = list[tuple[int, float]]
_RANDOM_ORDERS = 5


def shares_present(marks: Marks, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """The model's checked concepts, and for each image the share of each one's known labels that are 1, or NaN."""
    concept_X, column_X = torch.tensor(pairs, dtype=torch.long).T
    checked_Y, place_X = concept_X.unique(return_inverse=True)
    labels_NX, empty_NY = marks.labels_NK[:, column_X], torch.zeros(len(marks.labels_NK), len(checked_Y))
    present_NY, known_NY = (
        empty_NY.index_add(1, place_X, one.float()) for one in (labels_NX == 1, labels_NX != UNKNOWN)
    )
    return checked_Y, present_NY / known_NY


def label_levels(model: Model, levels: Levels, checked_Y: Tensor, scores_NY: Tensor, shares_NY: Tensor) -> Tensor:
    """The scores that stand for absent and present, 2 × concepts: the training medians where the label is 0, and 1.

    A concept that training lacks either label for keeps the model's usual levels, as one with exact levels does.
    """
    usual_2Y = torch.stack([levels.off_M, levels.on_M])[:, checked_Y]
    if model.exact_levels or not len(scores_NY):
        return usual_2Y
    medians_2Y = torch.stack(
        [scores_NY.where(own, torch.nan).nanmedian(0).values for own in (shares_NY < 0.5, shares_NY > 0.5)]
    )
    return medians_2Y.where(medians_2Y.isfinite().all(0), usual_2Y)


@torch.no_grad()
def corrected_to_labels(
    model: Model, test: Split, checked_Y: Tensor, shares_NY: Tensor, levels_2Y: Tensor
) -> dict[str, Curve]:
    """Accuracy with 0, 1, 2, 4, ... and all labelled concepts corrected, in `random` order and `least_certain` first.

    The least certain score is the nearest to halfway between its two levels, in units of their distance. A concept
    whose label is unknown is never corrected, and takes no turn.
    """
    device, counts = model.head.bias.device, doubling_counts(len(checked_Y))
    weight_CY, (off_Y, on_Y) = model.head.weight[:, checked_Y.to(device)], levels_2Y
    generator = torch.Generator().manual_seed(0)
    right = torch.zeros(1 + _RANDOM_ORDERS, len(counts), dtype=torch.float64)
    for index in chunks(test.features, 256):
        scores_BM, labels_B = model.scores(test.features[index].to(device).float()), test.labels_N[index]
        logits_BC, scores_BY, shares_BY = model.head(scores_BM), scores_BM.cpu()[:, checked_Y], shares_NY[index]
        changes_BY = (off_Y + shares_BY * (on_Y - off_Y) - scores_BY).nan_to_num(0)
        certainty_BY = ((scores_BY - (on_Y + off_Y) / 2) / (on_Y - off_Y)).abs().nan_to_num(1e30, 1e30)
        for order, keys_BY in enumerate(
            [certainty_BY, *torch.rand(_RANDOM_ORDERS, *scores_BY.shape, generator=generator)]
        ):
            turns_BY = keys_BY.masked_fill(shares_BY.isnan(), torch.inf).argsort(dim=1, stable=True).argsort(1)
            for number, count in enumerate(counts):
                moved_BC = logits_BC + (changes_BY * (turns_BY < count)).to(device) @ weight_CY.T
                right[order, number] += int((moved_BC.argmax(1).cpu() == labels_B).sum())
    accuracies = {"random": right[1:].mean(0), "least_certain": right[0]}
    return {
        name: list(zip(counts, (hits / len(test.labels_N)).tolist(), strict=True)) for name, hits in accuracies.items()
    }
