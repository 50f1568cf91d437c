"""The leaderboard's rows, worked out from the records alone."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from cbm.methods import METHODS
from cbm.metric_table import METRICS, stored_name
from orchestration.results.row import Lead, Role, Row
from orchestration.results.row_notes import row_notes
from orchestration.results.significance import lead_interval, share_interval
from orchestration.search.cells import stored_study
from orchestration.search.history import History, read_histories
from search_spaces.dimensions import searched
from search_spaces.ready import published_accuracy
from workloads.storage import Home
from workloads.trials.records import Record
from workloads.trials.saved_models import read_predictions

ROLES: tuple[Role, ...] = get_args(Role)


def stored_leaderboard(home: Home, *names: str) -> list[Row]:
    """The joined leaderboard of these studies, from their records."""
    return leaderboard([one for name in dict.fromkeys(names) for one in read_histories(home, stored_study(home, name))])


def leaderboard(histories: Sequence[History]) -> list[Row]:
    return list(rows_by_cell(histories).values())


def rows_by_cell(histories: Sequence[History]) -> dict[History, Row]:
    """The cells' rows, with comparable ones together in the studies' order: bottlenecks, black boxes, then controls.

    Each of the first two is ranked by test accuracy. The winner says how far it leads the runner-up.
    """
    found, ranked = [cell_row(history) for history in histories], []
    history_of = {id(row): history for row, history in zip(found, histories, strict=True)}
    counts = Counter((place, row.row) for place, rows in enumerate(comparable(found)) for row in rows)
    clashing = {name for (_, name), count in counts.items() if count > 1}
    for rows in comparable(found):
        for row in rows:
            row.row += f" ({row.study})" if row.row in clashing else ""
            if row["accuracy"] is not None and not row.control:
                rivals = [rival["accuracy"] or 0 for rival in rows if rival.role == row.role]
                row.rank = 1 + sum(rival > row["accuracy"] + 1e-12 for rival in rivals)
        rows.sort(key=lambda row: (ROLES.index(row.role), row.rank or len(found) + 1))
        if len(pair := contenders(rows)[:2]) == 2:
            pair[0].lead = _lead(pair[0], pair[1], *(_right_answers(history_of[id(row)]) for row in pair))
        for row in rows:
            if control := _control_of(row, rows):
                row.over_control = _lead(row, control, *(_right_answers(history_of[id(one)]) for one in (row, control)))
        ranked += rows
    return {history_of[id(row)]: row for row in ranked}


def contenders(rows: Sequence[Row]) -> list[Row]:
    """The rows of a sorted group that compete to win: its ranked bottlenecks, or without any its black boxes."""
    return [row for row in rows if row.role == rows[0].role and row.rank]


def _control_of(row: Row, rows: Sequence[Row]) -> Row | None:
    """The most accurate control of the row's method: of those that are named after the row, if there are any."""
    controls = [one for one in rows if one.control and one.method == row.method and one["accuracy"] is not None]
    own = [one for one in controls if one.row.startswith(f"{row.row} control=")]
    return max(own or controls, key=lambda one: one["accuracy"], default=None) if row.rank else None


def _lead(first: Row, second: Row, first_SN: np.ndarray | None, second_SN: np.ndarray | None) -> Lead | None:
    if first_SN is None or second_SN is None:
        return None
    low, high = lead_interval(first_SN, second_SN)
    # One seed cannot show how much of a lead is the luck of training.
    significant = None if low > 0 and min(len(first_SN), len(second_SN)) == 1 else low > 0
    margin = first["accuracy"] - second["accuracy"]
    return {"over": second.row, "by": margin, "low": low, "high": high, "significant": significant}


def _right_answers(history: History) -> np.ndarray | None:
    """Whether each seed's model got each test image right, or None if the models have been deleted."""
    folders = [run.model for run in history.confirmations()]
    if not all(folder and history.home.exists(folder) for folder in folders):
        return None
    outcomes = [read_predictions(history.home, str(folder)) for folder in folders]
    return np.stack([(outcome.predictions_N == outcome.labels_N).numpy() for outcome in outcomes])


def comparable(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        conditions = row.dataset, row.fingerprint, row.shots, row.encoder, row.encoder_fingerprint
        groups.setdefault(conditions, []).append(row)
    return list(groups.values())


def cell_row(history: History) -> Row:
    cell, best, runs = history.cell, history.best(), history.confirmations()
    status, note = _standing(history, runs)

    def values(name: str) -> list[float]:
        # A mean over only the seeds that ended well would flatter the method.
        whole = status == "complete" and all(stored_name(name) in run.metrics for run in runs)
        # Another study may have measured more on the same models.
        asked = METRICS[name].reads != "saved model" or (METRICS[name].asked_as or name) in cell.measures
        return [run.metrics[stored_name(name)] for run in runs] if whole and asked else []

    def model(run: Record) -> str | None:
        return str(history.home.path(run.model)) if run.model else None

    sampling, published, judged, accuracies = cell.setup.sampling, None, history.judged(), values("accuracy")
    means = {name: statistics.fmean(values(name)) if values(name) else None for name in METRICS}
    means |= {name: found["mean"] for name, found in judged.items()}
    means |= {
        name: int(mean)
        for name in ("concepts", "concepts_checked")
        if (mean := means[name]) is not None and mean.is_integer()
    }
    truths = [run.truth.resampled for run in runs if run.truth]
    resampled = {name: [truth[name] for truth in truths] for name in (truths[0] if truths else ()) if values(name)}
    extras = [exam for exam in cell.exams if exam.kind == "extra test" and status == "complete"]
    if cell.split == "papers" and sampling.class_count is None and not cell.control:
        shots = str(sampling.shots or "all")
        published = published_accuracy(history.study.name, cell.setup.encoder.name, cell.dataset, shots, cell.row)
    return Row(
        study=history.study.name,
        dataset=cell.dataset,
        row=cell.row,
        method=cell.setup.method,
        encoder=cell.setup.encoder.name,
        encoder_fingerprint=cell.setup.encoder.info.fingerprint,
        scorer=cell.setup.scorer.name if cell.setup.scorer else None,
        bank=cell.bank_name,
        detector=cell.detector,
        role="control" if cell.control else ROLES[not METHODS[cell.setup.method].model.bottleneck],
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
        metrics=list(history.study.metrics),
        model=model(runs[0]) if status == "complete" else None,
        runs=[{"seed": run.seed, "model": model(run), "accuracy": run.metrics.get("test/accuracy")} for run in runs],
        front=_front(history) if history.pareto else None,
        objective=list(history.goals),
        intervals={name: share_interval(values(name), own) for name, own in resampled.items()},
        extra_tests={exam.name: statistics.fmean(run.metrics[exam.metric] for run in runs) for exam in extras},
        data_notes=list(cell.notes),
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
