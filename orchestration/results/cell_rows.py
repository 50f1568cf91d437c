"""One row of the leaderboard, worked out from a cell's records or from imported predictions."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from cbm.evaluation.metric_table import METRICS, ON_REQUEST, as_stored, measure, options, stored_name
from cbm.evaluation.predicted import Predicted
from orchestration.results.reviews import reviewed
from orchestration.results.row import PluginName, Row
from orchestration.results.row_notes import row_notes
from orchestration.results.significance import share_interval, summarise_verdicts
from orchestration.search.cells import Imported, StoredStudy
from orchestration.search.history import History
from search_spaces.dimensions import searched
from search_spaces.ready import published_accuracy
from workloads.language.judgements import OF_REASONS, model_for
from workloads.trials.records import ExamResult, Record
from workloads.truth.predictions import stored_given


def cell_row(history: History) -> Row:
    cell, best, runs = history.cell, history.best(), history.confirmations()
    status, note = _standing(history, runs)
    scored = runs if status == "complete" else []  # A mean over only the seeds that ended well would flatter the row.
    values, judged = _by_seed(history.study, [run.metrics for run in scored]), _judged(history.study, scored)
    truths = [run.truth.resampled for run in scored if run.truth]
    intervals = {
        name: share_interval(values[name], [truth[name] for truth in truths])
        for name in (truths[0] if truths else ())
        if values.get(name)
    }
    review = reviewed(history, scored[0]) if scored else None
    if review and review["mean"] is not None:
        values["explanations_true"], intervals["explanations_true"] = [review["mean"]], (review["low"], review["high"])
    extras = [exam for exam in cell.exams if scored and all(exam.metric in run.metrics for run in scored)]
    measured = [run.precisions for run in scored]
    measured += [exam.precisions for run in scored if run.precisions for exam in run.exams.values()]

    def model(run: Record) -> str | None:
        return str(history.home.path(run.model)) if run.model else None

    row = Row(
        **_shared_fields(history, values),
        row=cell.row,
        method=cell.setup.plugin.spec if cell.setup.plugin else cell.setup.method,
        scorer=cell.setup.scorer.name if cell.setup.scorer else None,
        bank=cell.bank_name,
        detector=cell.detector,
        role="control" if cell.control else "bottleneck" if cell.setup.bottleneck else "black box",
        control=cell.control,
        judged=judged or None,
        val_accuracy=best.metrics["val/accuracy"] if best else None,
        seeds=len(cell.confirmations),
        trials=len(history.counted),
        status=status,
        note=note,
        params=best.settings if best else None,
        searched=searched(cell.space),
        model=model(scored[0]) if scored else None,
        runs=[{"seed": run.seed, "model": model(run), "accuracy": run.metrics.get("test/accuracy")} for run in runs],
        front=_front(history) if history.pareto else None,
        objective=list(history.goals),
        intervals=intervals,
        extra_tests={exam.name: statistics.fmean(run.metrics[exam.metric] for run in runs) for exam in extras},
        traceback=next(iter(history.crashes()), None),
        given_concept_labels=bool(cell.search.concept_labels),
        groups=_mean_pairs([one.groups for run in scored for exam, one in run.exams.items() if exam.kind == "groups"]),
        review=review,
        encoded_in=" and ".join(sorted({one for own in measured for one in own})) or None,
    )
    row.means |= {name: found["mean"] for name, found in judged.items()}
    if row.split == "papers" and row.class_count is None and not row.control:
        row.published = published_accuracy(row.study, row.encoder, row.dataset, str(row.shots), row.row)
    return row


def imported_row(history: History, imported: Imported) -> Row:
    """The row of some imported predictions. `history` is that of a cell with the same test images."""
    given, asked = (
        stored_given(history.home, imported.stored),
        options("predictions").keys() & history.study.asked_built_in,
    )
    groups = history.cell.test_groups(history.home)
    answers = [Predicted(given.labels_N, predictions_N) for predictions_N in given.predictions_SN]
    seeds = [
        {"accuracy": one.accuracy, "balanced_accuracy": one.balanced_accuracy}
        | measure(groups.added_to(one) if groups else one, [*asked, "groups"], bottleneck=False)
        for one in answers
    ]
    return Row(
        **_shared_fields(history, _by_seed(history.study, [as_stored(seed, "test") for seed in seeds])),
        row=imported.row,
        method="imported",
        role="black box",
        seeds=len(seeds),
        status="complete",
        note=f"imported from {imported.file} and not run here, so its training data, encoder and budget are unknown",
        runs=[{"seed": None, "model": None, "accuracy": seed["accuracy"]} for seed in seeds],
        groups=_mean_pairs(list(map(groups.pairs, answers))) if groups else [],
    )


def _mean_pairs(seeds: Sequence[Sequence[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Each pair of class and group, with its mean accuracy over the seeds. Empty if any seed lacks the pairs."""
    return [
        own[0] | {"accuracy": statistics.fmean(one["accuracy"] for one in own) if own[0]["images"] else None}
        for own in zip(*seeds, strict=False)
    ]


def _by_seed(study: StoredStudy, seeds: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    """Each metric's value at each seed. It is empty if any seed lacks it, or if only another study asked for it."""
    values = {}
    for name in (*METRICS, *study.metric_plugins):
        metric, key = study.metric(name), stored_name(name)
        asked = metric.reads not in ON_REQUEST or (metric.asked_as or name) in study.asked
        values[name] = [seed[key] for seed in seeds] if asked and all(key in seed for seed in seeds) else []
    return values


def _shared_fields(history: History, values: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """The fields that fitted and imported rows fill in alike: the data, and the means of `values` over the seeds."""
    study, cell = history.study, history.cell
    means = {name: statistics.fmean(own) if own else None for name, own in values.items()}
    for name in ("concepts", "concepts_checked"):
        if (mean := means[name]) is not None and mean.is_integer():
            means[name] = int(mean)
    return {
        "study": study.name,
        "dataset": cell.dataset,
        "encoder": cell.setup.encoder.name,
        "encoder_fingerprint": cell.setup.encoder.info.fingerprint,
        "split": cell.split,
        "skipped_images": list(cell.skipped),
        "shots": cell.setup.sampling.shots or "all",
        "classes": cell.classes,
        "class_count": cell.setup.sampling.class_count,
        "means": means,
        "accuracy_std": statistics.stdev(values["accuracy"]) if len(values["accuracy"]) > 1 else None,
        "budget": study.trials,
        "fingerprint": cell.fingerprint,
        "metrics": [
            PluginName(name) if name in study.metric_plugins else name
            for name in dict.fromkeys([*study.metrics, *["balanced_accuracy"] * cell.uneven])
        ],
        "data_notes": list(cell.notes),
        "images": cell.images,
        "repeats": {"exact": len(cell.repeats.exact), "near": len(cell.repeats.near)} if cell.repeats.places else None,
    }


def _standing(history: History, runs: Sequence[Record]) -> tuple[str, str | None]:
    seeds = len(history.cell.confirmations)
    if not history.searched:
        return "unfinished", f"{len(history.counted)} of {history.budget} trials have run"
    if not history.complete:
        return "failed", f"no trial gave a model, and the last one ended with: {history.counted[-1].reason}"
    if len(runs) < seeds:
        return "unfinished", f"{len(runs)} of {seeds} seeds are confirmed"
    if failed := [run for run in runs if run.status != "complete"]:
        return "failed", f"{len(failed)} of {seeds} seeds gave no model: {failed[0].reason}"
    return "complete", "; ".join(row_notes(history, runs)) or None


def _judged(study: StoredStudy, runs: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """A summary of the judge's verdicts, for each metric on which every seed's model has been judged."""
    return {
        exam.name: {"judge": model_for(study.judge, exam.name), **summary}
        for exam in (runs[0].exams if runs else ())
        if study.judge and exam.kind == "judge" and all(exam in run.exams for run in runs)
        if (summary := _summary(exam.name, [run.exams[exam] for run in runs]))
    }


def _summary(metric: str, seeds: Sequence[ExamResult]) -> dict[str, Any] | None:
    if metric != OF_REASONS:
        return summarise_verdicts([seed.verdicts for seed in seeds])
    if not (facts := seeds[0].facts):
        return None
    counts = {key: int(facts[key]) for key in ("images", "answers", "unparsed")}
    return {key: facts.get(key) for key in ("mean", "low", "high")} | counts


def _front(history: History) -> list[dict[str, Any]]:
    names = [stored_name(goal, "val") for goal in dict.fromkeys(["concepts", "accuracy", *history.goals])]
    return [
        {
            **{name.replace("/", "_"): one.metrics[name] for name in names if name in one.metrics},
            **({"concepts": int(one.metrics["concepts"])} if "concepts" in one.metrics else {}),
            "params": one.settings,
        }
        for one in history.front()
    ]
