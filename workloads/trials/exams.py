"""Scoring a fitted model on what its fit never saw: concept labels and points, extra test sets, plug-in metrics."""

import math

import numpy as np
import torch
from torch import Tensor

from cbm.evaluation import interventions, truth
from cbm.evaluation.concept_labels import checked_pairs
from cbm.evaluation.explanations import Levels, concept_levels, presence_share
from cbm.evaluation.outcomes import evaluate, outputs
from cbm.interface import Model
from search_spaces.plugins import metric_named
from workloads.trials.job_data import JobData
from workloads.trials.records import Exam, ExamResult

_RESAMPLES, _MOST_TRAINING_IMAGES = 200, 2**14


def sit(exam: Exam, data: JobData, model: Model, split: str) -> ExamResult:
    """The model's result on an exam. A trial sits it on `val`, and a confirmed model on `test`."""
    if exam.kind == "extra test":
        outcome = evaluate(model, data.extra_test(exam), exam.name)
        return ExamResult(metrics={exam.metric: outcome.accuracy})
    if exam.kind == "metric":
        given = outputs(model, data.split(split), data.classes)
        value = metric_named(exam.source)(given)
        if value is not None and not math.isfinite(value := float(value)):
            raise ArithmeticError(f"{exam.name} gave {value}. Return None where it does not apply")
        return ExamResult(metrics={} if value is None else {f"{split}/{exam.name}": value})
    return _against_labels(data, model, split)


def _against_labels(data: JobData, model: Model, name: str) -> ExamResult:
    labels, members = data.concept_labels, model.member_texts()
    rows, pairs = labels.labelled(getattr(data.rows, name)), checked_pairs(members, labels.concepts)
    if not len(rows) or not pairs:
        return ExamResult(metrics={f"{name}/concepts_checked": 0} if model.concepts else {})
    split, marks = data.split(name, rows), labels.marks(rows)
    weights_RN = truth.weightings(len(rows), _RESAMPLES if name == "test" else 0)
    scores_NX = truth.pair_scores(model, split.features, pairs)
    found = truth.check_scores(scores_NX, split.labels_N, marks, pairs, weights_RN)
    figures, by_pair = found.figures, found.by_pair
    if labels.parts_KP.any() and (peaks_NX2 := truth.peaks(model, split.features, pairs)) is not None:
        placed, train = (
            labels.marks(own, data.to_crop) for own in (rows, np.intersect1d(data.rows.train, labels.rows_L))
        )
        pointed = truth.check_peaks(peaks_NX2, placed, train, pairs, weights_RN)
        figures, by_pair = figures | pointed.figures, by_pair | pointed.by_pair
    metrics = {f"{name}/{metric}": float(values_R[0]) for metric, values_R in figures.items()}
    metrics[f"{name}/concepts_checked"] = found.checked
    if name != "test":
        return ExamResult(metrics=metrics)
    assert model.concepts is not None
    concepts = [
        {
            "concept": model.concepts[concept],
            "label": labels.concepts[column],
            "present": int((marks.labels_NK[:, column] == 1).sum()),
            **{metric: _with_interval(values_RX[:, pair]) for metric, values_RX in by_pair.items()},
        }
        for pair, (concept, column) in enumerate(pairs)
    ]
    checked = {concept for concept, _ in pairs}
    facts: dict[str, float] = {
        "near": sum(model.concepts[concept].startswith(model.NEAR) for concept in checked),
        "merged": sum(len(members[concept]) > 1 for concept in checked),
    }
    curves = {}
    if model.bottleneck:
        levels = concept_levels(model, data.split("train"))
        curves = _corrections(data, model, levels, pairs, rows)
        if model.tells_owners_apart:
            facts["presence_share"] = presence_share(model, levels, data.split("train"))
    resampled = {metric: [round(value, 6) for value in values_R[1:].tolist()] for metric, values_R in figures.items()}
    return ExamResult(metrics=metrics, resampled=resampled, concepts=concepts, curves=curves, facts=facts)


def _corrections(
    data: JobData, model: Model, usual: Levels, pairs: truth.Pairs, rows: np.ndarray
) -> dict[str, interventions.Curve]:
    labels = data.concept_labels
    checked_Y, shares_NY = interventions.shares_present(labels.marks(rows), pairs)
    train_rows = labels.labelled(data.rows.train)
    train_rows = train_rows[:: max(1, math.ceil(len(train_rows) / _MOST_TRAINING_IMAGES))]
    scores_NY = torch.zeros(0, len(checked_Y))
    if len(train_rows):
        own = [(concept, 0) for concept in checked_Y.tolist()]
        scores_NY = truth.pair_scores(model, data.split("train", train_rows).features, own)
    train_shares_NY = interventions.shares_present(labels.marks(train_rows), pairs)[1]
    levels_2Y = interventions.label_levels(model, usual, checked_Y, scores_NY, train_shares_NY)
    return interventions.corrected_to_labels(model, data.split("test", rows), checked_Y, shares_NY, levels_2Y)


def _with_interval(values_R: Tensor) -> list[float] | None:
    """A figure, and the ends of the middle 95% of its resamples."""
    if values_R[0].isnan():
        return None
    return [
        round(float(value), 4) for value in (values_R[0], values_R[1:].quantile(0.025), values_R[1:].quantile(0.975))
    ]
