"""The sentences that go with a table: its verdict, and what a reader must know before trusting it."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from cbm.errors import listed
from orchestration.results.columns import column, shown
from orchestration.results.leaderboard import comparable, contenders
from orchestration.results.row import Lead, Row, pair_name

_SIGNIFICANCE = {
    True: "which is significant",
    False: "which is not significant",
    None: "which is more than the test set's noise, but a row has only one seed, so it may be luck",
}


def verdicts(rows: Sequence[Row]) -> list[str]:
    """The verdict of each of a study's tables. Each starts with its dataset, and whatever else sets it apart."""
    groups, sentences = comparable(rows), []
    for group in groups:
        row = group[0]
        parts = {"classes": f"{row.classes} classes", "shots": f"{row.shots} shots", "encoder": row.encoder}
        own = [text for key, text in parts.items() if len({one[key] for one in rows if one.dataset == row.dataset}) > 1]
        sentences.append(" ".join([f"{', '.join([row.dataset, *own])}: {verdict(group)}", *_findings(group)]))
    return sentences


def verdict(group: Sequence[Row]) -> str:
    """Who won a sorted group of comparable rows, whether by more than noise, and which rows failed."""
    failed = [row.row for row in group if row.status == "failed"]
    if len(failed) == len(group):
        return "No row has a test score: every one failed."
    sentences = [*_without_scores(group), *_winner(group)]
    if failed:
        sentences.append(f"{len(failed)} row{'s' * (len(failed) > 1)} failed: {listed(failed, 3)}.")
    return " ".join(sentences)


def _without_scores(group: Sequence[Row]) -> Iterator[str]:
    """What a reader must be told first if the rows that they expect to win have no score."""
    scored = {row.role for row in group if row["accuracy"] is not None}
    waiting = {row.role for row in group if row.status == "unfinished"}
    if group[0].images and not group[0].images["test"]:
        yield "No row has a test score, because the dataset has no test split."
    elif not scored:
        yield f"No row has a test score{' yet' * bool(waiting)}."
    elif scored == {"control"}:
        yield f"Only controls have a test score{' so far' * bool(waiting)}."
    elif "bottleneck" in {row.role for row in group} - scored:
        yield f"No bottleneck has a test score{' yet' * ('bottleneck' in waiting)}."


def _winner(group: Sequence[Row]) -> Iterator[str]:
    if not (rivals := contenders(group)):
        return
    first, tied = rivals[0], [row.row for row in rivals[1:] if row.rank == 1]
    so_far = " so far" * any(row.status == "unfinished" and row.role == first.role for row in group)
    standing = f"the most accurate {first.role}" if len(rivals) > 1 else f"the only {first.role} with a result"
    verb = f"ties with {' and '.join(tied)} as" if tied else "is"
    yield f"{_named(first)} {verb} {standing}{so_far}, at {first['accuracy']:.1%} on test."
    if (lead := first.lead) and not tied:
        yield f"It leads {lead['over']} by {_points(lead)}, {_SIGNIFICANCE[lead['significant']]}."
    if box := next((row for row in group if row.rank and row["accuracy"] > first["accuracy"] + 1e-12), None):
        yield f"The black box {box.row} is more accurate, at {box['accuracy']:.1%}."


def _named(row: Row) -> str:
    return row.row + ", which was given concept labels," * row.given_concept_labels


def notes_under(group: Sequence[Row]) -> list[str]:
    return [verdict(group), *_compared(group), *_findings(group), *_notes(group)]


def _findings(group: Sequence[Row]) -> list[str]:
    """What accuracy alone does not show: where the winner does worst, and whose concepts are truest."""
    weakest = [
        f"{row.row} does worst on {pair_name(pair)}: {pair['accuracy']:.1%} of {pair['images']:,} test images."
        for row in contenders(group)[:1]
        for pair in row.worst_groups[:1]
    ]
    return weakest + _truest(group)


def _compared(group: Sequence[Row]) -> list[str]:
    return [
        f"{row.row} against {one['over']}: {_points(one, '+')}, p = {one['p_holm']:.2g} after Holm's correction, "
        f"{_SIGNIFICANCE[one['significant']]}."
        for row in group
        for one in row.comparisons
    ]


def across_datasets(rows: Sequence[Row]) -> list[str]:
    tests = {
        (row.row, one["over"]): across for row in rows for one in row.comparisons if (across := one["across_datasets"])
    }
    return [
        f"{first} against {second} on {across['datasets']} datasets: {100 * across['by']:+.1f} points on average, "
        f"p = {across['p_holm']:.2g} by a signed-rank test after Holm's correction."
        + " With fewer than 6 datasets, this test cannot give p < 0.05."
        * (across["datasets"] < 6)
        for (first, second), across in tests.items()
    ]


def _points(lead: Lead, sign: str = "") -> str:
    by, low, high = (format(100 * value, f"{sign}z.1f") for value in (lead["by"], lead["low"], lead["high"]))
    return f"{by} points (95% interval {low} to {high})"


def _truest(group: Sequence[Row]) -> list[str]:
    """Which bottleneck's concepts agree best with the labels, beside the most accurate one's.

    A row that learned from the labels is named apart. One that is checked on few concepts is not named, since it may
    have kept only the easy ones.
    """
    checked = [row for row in group if row.role == "bottleneck" and "concept_auroc" in row.intervals]
    if not checked:
        return []

    def told(row: Row) -> str:
        low, high = row.intervals["concept_auroc"]
        value, count = row["concept_auroc"], row["concepts_checked"]
        return f"{value:.3f} (95% interval {low:.3f} to {high:.3f}) on {count:.0f} concepts"

    def highest(row: Row, rivals: Sequence[Row], which: str) -> str:
        narrow = any(rival["concept_auroc"] > row["concept_auroc"] for rival in rivals)
        among = f"bottlenecks{f' with at least {fewest} concepts checked' * narrow}{which}"
        return f"Of the {among}, {_named(row)} has the highest concept AUROC: {told(row)}."

    fewest = math.ceil(statistics.median(row["concepts_checked"] for row in checked) / 2)
    broad = sorted((row for row in checked if row["concepts_checked"] >= fewest), key=lambda row: -row["concept_auroc"])
    best, unaided = broad[0], next((row for row in broad if not row.given_concept_labels), None)
    sentences = [highest(best, checked, "")]
    if unaided and unaided is not best:
        rivals = [row for row in checked if not row.given_concept_labels]
        sentences.append(highest(unaided, rivals, " that were given no concept labels"))
    if group[0] in checked and group[0] not in (best, unaided):
        sentences.append(f"{group[0].row}, which ranks first by accuracy, has {told(group[0])}.")
    return [" ".join(sentences)]


def _notes(group: Sequence[Row]) -> list[str]:
    notes = [
        f"{key.title()}: {distinct(group, key)[0]}." for key in ("bank", "scorer") if len(distinct(group, key)) == 1
    ]
    if sources := dict.fromkeys(row.published["source"] for row in group if row.published):
        notes.append(f"Published figures are the papers' own ({', '.join(sources)}), and were not measured here.")
    for row in group:
        if row.front:
            front = ", ".join(" with ".join(_on_front(point, goal) for goal in row.objective) for point in row.front)
            notes.append(f"Pareto front of {row.row} on validation ({' with '.join(row.objective)}): {front}.")
    return notes + caveats(group)


def _on_front(point: dict[str, Any], goal: str) -> str:
    return shown(point.get(f"val_{goal}", point.get(goal)), goal) + "%" * column(goal).heading.endswith("%")


def caveats(group: Sequence[Row]) -> list[str]:
    """What a reader must know before trusting a comparison."""
    notes = []
    for key in ("bank", "scorer"):
        values = distinct(group, key)
        for value in values if len(values) > 1 else []:
            notes.append(f"{key.title()} of {_rows_with(group, key, value)}: {value}.")
    precisions = distinct(group, "encoded_in")
    for value in [] if precisions in (["float32"], ["float16"]) else precisions:
        whose = f" of {_rows_with(group, 'encoded_in', value)}" * any(row.encoded_in != value for row in group)
        notes.append(f"The features{whose} were computed in {value}.")
    notes += [f"Detector of {row.row}: {row.detector}." for row in group if row.detector]
    if len({row.budget for row in group}) > 1:
        notes.append("These studies gave their rows different budgets of trials.")
    if len({tuple((pair_name(pair), pair["images"]) for pair in row.groups) for row in group if row.groups}) > 1:
        notes.append("These studies put the images into different groups, so their worst groups cannot be compared.")
    if aims := dict.fromkeys(row.objective[0] for row in group if row.objective[:1] not in ([], ["accuracy"])):
        notes.append(f"Settings were chosen by {' or '.join(aims)} on validation, in the rows that have that metric.")
    if images := group[0].images:
        notes.append("Images: {train:,} for training, {val:,} for validation and {test:,} for test.".format(**images))
    if repeats := next((row.repeats for row in group if row.repeats), None):
        notes.append(
            f"Some test images are also in training or validation: {repeats['exact']:,} as exact copies, and "
            f'{repeats["near"]:,} as near copies. "No repeats" is the accuracy on the other test images.'
        )
    notes += dict.fromkeys(note for row in group for note in row.data_notes)
    if group[0].split:
        notes.append(
            "Split: the one that the papers use." if group[0].split == "papers" else f"Split: {group[0].split}."
        )
    if skipped := group[0].skipped_images:
        notes.append(
            f"Images that were skipped because they cannot be decoded: {len(skipped):,} ({listed(skipped, 3)})."
        )
    if group[0].shots != "all":
        notes.append("Only the training images are few-shot. Settings were chosen on the whole validation split.")
    notes += _reviewed(group)
    notes += [_judged(row.row, metric, found) for row in group for metric, found in (row.judged or {}).items()]
    return notes + [f"Note on {_rows_with(group, 'note', note)}: {note}." for note in distinct(group, "note")]


def _rows_with(group: Sequence[Row], key: str, value: str) -> str:
    return ", ".join(row.row for row in group if row[key] == value)


def _reviewed(group: Sequence[Row]) -> Iterator[str]:
    """What each figure from people's answers rests on, and why other rows have none."""
    lacking: dict[str, list[str]] = {}
    for name, found in ((row.row, row.review) for row in group if row.review):
        if found["mean"] is None:
            lacking.setdefault(found["why"], []).append(name)
            continue
        yield (
            f"People confirmed {found['mean']:.1%} of the reasons of {name} (95% interval {100 * found['low']:.1f} to "
            f"{100 * found['high']:.1f}), by {found['answers']:,} answers. Those that could not be told "
            f"({found['unsure']:,}) are left out. {found['absent']['share']:.0%} of its reasons are absences."
        )
    yield from (f"There is no True % for {', '.join(names)}: {why}" for why, names in lacking.items())


def _judged(name: str, metric: str, found: dict[str, Any]) -> str:
    heading = column(metric).heading.removesuffix(" %")
    told = f"{heading} of {name} is model-labelled by {found['judge']}, on {found['images']:,} images."
    if found["mean"] is not None:
        told += f" Its 95% interval is {100 * found['low']:.1f} to {100 * found['high']:.1f}."
    return told + f" Of {found['answers']:,} answers, {found['unparsed']:,} were neither yes nor no."


def distinct(group: Sequence[Row], key: str) -> list[str]:
    return list(dict.fromkeys(row[key] for row in group if row[key]))
