"""One row of the leaderboard, worked out from a cell's records or from imported predictions."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cbm.evaluation.metric_table import METRICS, ON_REQUEST, measure, options, stored_name
from cbm.evaluation.predicted import Predicted
from orchestration.results.row import Row
from orchestration.results.row_notes import row_notes
from orchestration.results.significance import share_interval
from orchestration.search.cells import Imported
from orchestration.search.history import History
from search_spaces.dimensions import searched
from search_spaces.ready import published_accuracy
from workloads.language.judgements import model_for, summarise
from workloads.trials.records import Record
from workloads.truth.predictions import stored_given


def cell_row(history: History) -> Row:
    cell, best, runs = history.cell, history.best(), history.confirmations()
    status, note = _standing(history, runs)

    def values(name: str) -> list[float]:
        # A mean over only the seeds that ended well would flatter the method.
        whole = status == "complete" and all(stored_name(name) in run.metrics for run in runs)
        # Another study may have measured more on the same models.
        metric = history.study.metric(name)
        asked = metric.reads not in ON_REQUEST or (metric.asked_as or name) in history.study.asked
        return [run.metrics[stored_name(name)] for run in runs] if whole and asked else []

    def model(run: Record) -> str | None:
        return str(history.home.path(run.model)) if run.model else None

    sampling, published, judged, accuracies = (
        cell.setup.sampling,
        None,
        _judged(history, runs) if status == "complete" else {},
        values("accuracy"),
    )
    means = {
        name: statistics.fmean(values(name)) if values(name) else None
        for name in (*METRICS, *history.study.metric_plugins)
    }
    means |= {name: found["mean"] for name, found in judged.items()}
    means |= {
        name: int(mean)
        for name in ("concepts", "concepts_checked")
        if (mean := means[name]) is not None and mean.is_integer()
    }
    truths = [run.truth.resampled for run in runs if run.truth]
    resampled = {name: [truth[name] for truth in truths] for name in (truths[0] if truths else ()) if values(name)}
    extras = [exam for exam in cell.exams if status == "complete" and all(exam.metric in run.metrics for run in runs)]
    if cell.split == "papers" and sampling.class_count is None and not cell.control:
        shots = str(sampling.shots or "all")
        published = published_accuracy(history.study.name, cell.setup.encoder.name, cell.dataset, shots, cell.row)
    return Row(
        study=history.study.name,
        dataset=cell.dataset,
        row=cell.row,
        method=cell.setup.plugin.spec if cell.setup.plugin else cell.setup.method,
        encoder=cell.setup.encoder.name,
        encoder_fingerprint=cell.setup.encoder.info.fingerprint,
        scorer=cell.setup.scorer.name if cell.setup.scorer else None,
        bank=cell.bank_name,
        detector=cell.detector,
        role="control" if cell.control else "bottleneck" if cell.setup.bottleneck else "black box",
        control=cell.control,
        split=cell.split,
        skipped_images=list(cell.skipped),
        shots=sampling.shots or "all",
        classes=cell.classes,
        class_count=sampling.class_count,
        published=published,
        means=means,
        judged=judged or None,
        accuracy_std=statistics.stdev(accuracies) if len(accuracies) > 1 else None,
        val_accuracy=best.metrics["val/accuracy"] if best else None,
        seeds=len(cell.confirmations),
        trials=len(history.counted),
        budget=history.study.trials,
        status=status,
        note=note,
        fingerprint=cell.fingerprint,
        params=best.settings if best else None,
        searched=searched(cell.space),
        metrics=list(dict.fromkeys([*history.study.metrics, *["balanced_accuracy"] * cell.uneven])),
        model=model(runs[0]) if status == "complete" else None,
        runs=[{"seed": run.seed, "model": model(run), "accuracy": run.metrics.get("test/accuracy")} for run in runs],
        front=_front(history) if history.pareto else None,
        objective=list(history.goals),
        intervals={name: share_interval(values(name), own) for name, own in resampled.items()},
        extra_tests={exam.name: statistics.fmean(run.metrics[exam.metric] for run in runs) for exam in extras},
        data_notes=list(cell.notes),
        images=cell.images,
        repeats={"exact": len(cell.repeats.exact), "near": len(cell.repeats.near)} if cell.repeats.places else None,
        traceback=next(iter(history.crashes()), None),
        given_concept_labels=bool(cell.search.concept_labels),
    )


def imported_row(beside: Row, history: History, imported: Imported) -> Row:
    """The row of some imported predictions. `beside` is a row on the same test images."""
    given = stored_given(history.home, imported.stored)
    seeds = [Predicted(given.labels_N, own) for own in given.predictions_SN]
    asked = [name for name in options("predictions") if name in history.study.asked]
    figures = [
        {"accuracy": one.accuracy, "balanced_accuracy": one.balanced_accuracy, **measure(one, asked, bottleneck=False)}
        for one in seeds
    ]
    means = {
        name: statistics.fmean(own[name] for own in figures)
        for name in figures[0]
        if all(name in own for own in figures)
    }
    accuracies = [one.accuracy for one in seeds]
    lacking: dict[str, Any] = dict.fromkeys(
        ("scorer", "bank", "detector", "control", "published", "judged", "val_accuracy")
    )
    lacking |= dict.fromkeys(("params", "model", "front", "traceback"))
    lacking |= {"searched": [], "objective": [], "comparisons": [], "intervals": {}, "extra_tests": {}, "trials": 0}
    return replace(
        beside,
        **lacking,
        row=imported.row,
        method="imported",
        given_concept_labels=False,
        role="black box",
        means=dict.fromkeys(beside.means) | means,
        accuracy_std=statistics.stdev(accuracies) if len(accuracies) > 1 else None,
        seeds=len(accuracies),
        status="complete",
        note=f"imported from {imported.file} and not run here, so its training data, encoder and budget are unknown",
        runs=[{"seed": None, "model": None, "accuracy": accuracy} for accuracy in accuracies],
    )


def _standing(history: History, runs: Sequence[Record]) -> tuple[str, str | None]:
    seeds = len(history.cell.confirmations)
    if not history.searched:
        return "unfinished", f"{len(history.counted)} of {history.budget} trials have run"
    if not history.complete:
        return "failed", f"no trial gave a model; the last: {history.counted[-1].reason}"
    if len(runs) < seeds:
        return "unfinished", f"{len(runs)} of {seeds} seeds are confirmed"
    if failed := [run for run in runs if run.status != "complete"]:
        return "failed", f"{len(failed)} of {seeds} seeds gave no model: {failed[0].reason}"
    return "complete", "; ".join(row_notes(history, runs)) or None


def _judged(history: History, runs: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """A summary of the judge's verdicts, for each metric on which every seed's model has been judged."""
    judge, found = history.study.judge, {}
    for exam in (exam for exam in runs[0].exams if exam.kind == "judge" and all(exam in run.exams for run in runs)):
        if judge and (summary := summarise([run.exams[exam] for run in runs])):
            found[exam.name] = {"judge": model_for(judge, exam.name), **summary}
    return found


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
