"""What a confirmation adds to a fit: the saved model, and all that is learned from the test images."""

from typing import Any

import torch
from torch import Tensor

from cbm.evaluation.explanations import concept_levels, corrected_accuracies, presence_share
from cbm.evaluation.metric_table import measure
from cbm.evaluation.outcomes import Outcome
from cbm.interface import Model
from cbm.rows.reading import Mapped
from workloads.storage import Home
from workloads.trials.job_data import JobData
from workloads.trials.records import Job
from workloads.trials.saved_models import Predictions, save_model, save_predictions

_EXAMPLES_OF_EACH = 3


def confirm(home: Home, job: Job, data: JobData, model: Model) -> dict[str, Any]:
    """Save the model and test it. Returns the record's `model`, test `metrics` and `corrections`."""
    levels = concept_levels(model, data.split("train")) if model.bottleneck else None
    folder = save_model(home, job, model, levels, data.classes, data.kind)
    if job.fold.test is None:
        return {"model": folder, "metrics": {}}
    outcome = data.test_outcome(model)
    test, examples = outcome.split, _examples(outcome, job.fold.seed)
    scores = Mapped(model.scores, test.features, model.head.bias.device)[examples]
    predictions = Predictions(
        test.labels_N,
        outcome.predictions_N,
        outcome.association_CM,
        examples,
        scores,
        outcome.probabilities_N,
        outcome.top_images_KM,
    )
    save_predictions(home, folder, predictions)
    corrections = []
    if levels and model.tells_owners_apart:
        corrections = corrected_accuracies(model, levels, test)
        model.facts["presence_share"] = presence_share(model, levels, data.split("train"))
    return {"model": folder, "metrics": measure(outcome, "test", ("split", "test")), "corrections": corrections}


def _examples(outcome: Outcome, seed: int) -> Tensor:
    """Some right and some wrong predictions, drawn at random so that none is picked for its looks."""
    order = torch.randperm(len(outcome.predictions_N), generator=torch.Generator().manual_seed(seed))
    right = (outcome.predictions_N == outcome.split.labels_N)[order]
    return torch.cat([order[right][:_EXAMPLES_OF_EACH], order[~right][:_EXAMPLES_OF_EACH]])
