"""What a confirmation adds to a fit: the saved model, and all that is learned from the test images."""

from typing import Any

import torch
from torch import Tensor

from cbm.evaluation import evaluate
from cbm.explanations import concept_levels, corrected_accuracies
from cbm.interface import Model, Split, stacked
from cbm.metrics import clip_score
from cbm.rows import Mapped
from workloads.features.store import read_texts
from workloads.storage.home import Home
from workloads.trials.job_data import JobData
from workloads.trials.records import Job
from workloads.trials.saved_models import Outcomes, save_model, save_outcomes

_EXAMPLES_OF_EACH = 3


def confirm(home: Home, job: Job, data: JobData, model: Model) -> dict[str, Any]:
    """The record's `model`, and with a test split its test `metrics` and `corrections`."""
    levels = concept_levels(model, data.split(data.rows.train)) if model.bottleneck else None
    found: dict[str, Any] = {
        "metrics": {},
        "model": save_model(home, job, model, levels, data.classes, data.needs.input),
    }
    if job.fold.test is None:
        return found
    test = data.split(data.rows.test, with_scorer=True)
    result = evaluate(model, test, "test")
    found["metrics"] = result.metrics
    if model.concepts and model.membership_CM.any() and job.setup.scorer and test.scorer_NE is not None:
        vectors = read_texts(home, job.setup.scorer.info)
        texts = [index for index, name in enumerate(model.concepts) if not name.startswith(model.NEAR)]
        text_ME = stacked(vectors, [model.concepts[index] for index in texts])
        score = clip_score(test.scorer_NE, test.labels_N, text_ME, model.membership_CM[:, texts].cpu())
        if score is not None:
            found["metrics"]["test/clip_score"] = score
    if levels and model.tells_owners_apart:
        found["corrections"] = corrected_accuracies(model, levels, test)
    examples = _examples(test, result.predictions_N, job.fold.seed)
    scores = Mapped(model.scores, test.features, model.head.bias.device)[examples]
    save_outcomes(
        home, found["model"], Outcomes(test.labels_N, result.predictions_N, result.association_CM, examples, scores)
    )
    return found


def _examples(test: Split, predictions_N: Tensor, seed: int) -> Tensor:
    """Some right and some wrong predictions, drawn at random so that none is picked for its looks."""
    order = torch.randperm(len(predictions_N), generator=torch.Generator().manual_seed(seed))
    right = (predictions_N == test.labels_N)[order]
    return torch.cat([order[right][:_EXAMPLES_OF_EACH], order[~right][:_EXAMPLES_OF_EACH]])
