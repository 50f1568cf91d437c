"""What a reader must know about a finished row before trusting its figures."""

import math
from collections.abc import Iterator, Sequence

from cbm.evaluation.metric_table import stored_name
from orchestration.search.history import History
from search_spaces.edges import Edge, edges, rises_toward
from workloads.trials.records import Record

_NEAR_CHANCE = 0.05
_CONTROLS = {
    "shuffled": "it is a control, in which each class is given the concepts of another class",
    "random-words": "it is a control, whose concepts are random words",
}


def row_notes(history: History, runs: Sequence[Record]) -> Iterator[str]:
    """The notes on a cell's row. `runs` are its confirmations, all of them complete."""
    cell, best = history.cell, history.best()
    if cell.control:
        yield _CONTROLS[cell.control]
    given = cell.search.concept_labels and _labels_given(runs)
    yield from filter(None, dict.fromkeys([given, runs[0].caveat, *cell.caveats]))
    if truth := runs[0].truth:
        if truth.facts.get("near"):
            yield "its learned concepts have no names, so each is checked against the labels of the nearest text"
        if truth.facts.get("merged"):
            yield "it merged some concepts, and those are checked against the labels of each of their members"
        if truth.metrics.get("test/concepts_checked") == 0 and not cell.control:
            yield "none of its concepts has labels, so none could be checked"
    if best and (lacking := [goal for goal in history.goals if stored_name(goal, "val") not in best.metrics]):
        yield f"its chosen trial gave no {' or '.join(lacking)}, so the search used accuracy instead"
    if crashed := [record for record in history.counted if record.traceback]:
        yield f"{len(crashed)} of its trials ended in an exception ({crashed[0].reason})"
    ends = {exam.name or exam.kind: one.traceback for run in runs for exam, one in run.exams.items() if one.traceback}
    for name, text in ends.items():
        yield f"measuring {name} ended in an exception ({text.splitlines()[-1]})"
    if cell.confirmations[0].test is None:
        yield "it has no test score, because the dataset has no test split"
    if near := sum(_is_near_chance(run, cell.classes) for run in runs):
        seeds = "" if near == len(runs) else f" with {near} of {len(runs)} seeds"
        yield f"it is near chance{seeds} (guessing among {cell.classes} classes gives {1 / cell.classes:.1%})"
    if any(run.facts.get("converged") == 0 for run in runs):
        yield "its solver stopped before it converged"
    # The noise of a worst group depends on its size, which a trial does not record.
    if best and not history.by_groups and len(history.counted) > 1 and (found := _rising_edges(history, best)):
        names = " and ".join(f"{name} ({edge})" for name, edge in found.items())
        yield f"its score still rises at the edge of the range of {names}, so a wider range may do better"
    if history.study.pruning == "eager" and (pruned := sum(one.status == "pruned" for one in history.counted)):
        yield f"eager pruning stopped {pruned} of its trials early, and one of them might have won"
    if inherited := history.inherited():
        yield (
            f"{inherited} of its {history.budget} trials were drawn for an earlier space or objective "
            "(run the study again to repeat the search)"
        )


def _labels_given(runs: Sequence[Record]) -> str:
    if "labels" not in runs[0].facts:
        return "it was given the concept labels of the training and validation images"
    ends = (sorted({round(run.facts[name]) for run in runs}) for name in ("labels", "labelled_images"))
    labels, images = (f"{own[0]:,}" + f" to {own[-1]:,}" * (len(own) > 1) for own in ends)
    return f"it was given {labels} concept labels, on {images} training images"


def _rising_edges(history: History, best: Record) -> dict[str, Edge]:
    """The edges at which the best setting lies, and toward which the first goal still rises on validation."""
    cell, images = history.cell, history.cell.val_images
    scores = [(record.settings, history.values(record)[0]) for record in history.complete]
    noise = 0.0
    if history.study.metric(history.goals[0]).scale == 100 and 0 <= (share := history.values(best)[0]) <= 1:
        share = (share * images + 2) / (images + 4)  # Agresti and Coull's, so that a perfect score has noise too.
        noise = math.sqrt(2 * share * (1 - share) / images)
    return {
        name: end
        for name, end in edges(cell.setup.method, cell.space, cell.open_ends, best.settings).items()
        if rises_toward(end, cell.space[name], [(settings[name], score) for settings, score in scores], noise)
    }


def _is_near_chance(run: Record, classes: int) -> bool:
    """Whether accuracy or balanced accuracy is near chance. Always answering a large class can flatter the first."""
    split = "test" if "test/accuracy" in run.metrics else "val"
    scores = (run.metrics.get(f"{split}/{name}", 1.0) for name in ("accuracy", "balanced_accuracy"))
    return min(scores) < 1 / classes + _NEAR_CHANCE
