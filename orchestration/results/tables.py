"""What the leaderboard's tables hold, in plain text, whichever format they are then written in."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cbm.errors import listed
from cbm.metric_table import METRICS, Metric, options, plugin_metric
from orchestration.results.leaderboard import ROLES, comparable, contenders
from orchestration.results.row import Lead, Row
from search_spaces.rows import spell

_TRUTH = ("concept_auroc", "within_class_auroc", "concept_ap", "concepts_checked", "pointing", "pointing_baseline")
_VERDICTS = {True: "significant", False: "not significant", None: "beyond the test set's noise, but rests on one seed"}
_EXTRA = "extra test "
_OTHER_COLUMNS = {
    "over_control": Metric(
        "Over control", "The points of test accuracy by which it beats its method's best control", format="+.1f"
    ),
    "val_accuracy": Metric("Val %", "The chosen setting's accuracy on the validation images"),
    "trials": Metric("Trials", "The number of settings that were tried", scale=1, format=".0f"),
}


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    figures: range
    """The columns that hold numbers. The row's name comes before them, and its setting may come after."""
    lines: list[list[str]]
    marks: dict[tuple[int, int], int]
    """The highlighted cells, by line and column: 1 for the best, and 2 for the second."""
    sections: dict[int, str]
    """The section headings, by the line at which each starts."""
    notes: list[str]


def tables(rows: Sequence[Row], wide: bool = True) -> list[Table]:
    """A table for each group of comparable rows, then the overviews that cover several datasets."""
    found = results(rows)
    if len({row.study for row in rows}) > 1:
        studies = (", ".join(_values(group, "study")) for group in comparable(rows))
        found = [replace(table, title=f"{table.title} ({names})") for table, names in zip(found, studies, strict=True)]
    return found + [_overview(groups, wide) for groups in _alike(rows) if len(groups) > 1]


def results(rows: Sequence[Row]) -> list[Table]:
    return [_results(group) for group in comparable(rows)]


def overviews(rows: Sequence[Row]) -> list[Table]:
    """A table of methods × datasets for each encoder and number of shots and classes."""
    return [_overview(groups, wide=True) for groups in _alike(rows)]


def _alike(rows: Sequence[Row]) -> list[list[list[Row]]]:
    """The groups of rows for each overview. Joined studies may split a dataset differently; none holds it twice."""
    alike: dict[tuple[Any, ...], list[list[Row]]] = {}
    seen = Counter[tuple[Any, ...]]()
    for group in comparable(rows):
        conditions = tuple(group[0][key] for key in ("class_count", "shots", "encoder", "encoder_fingerprint"))
        alike.setdefault((*conditions, seen[*conditions, group[0].dataset]), []).append(group)
        seen[*conditions, group[0].dataset] += 1
    return list(alike.values())


def asked_fields(rows: Sequence[Row]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row.metrics)
    return [field for name in names for field in options().get(name, [name])]


def truth_fields(rows: Sequence[Row]) -> list[str]:
    """The metrics by concept labels that any of the rows has. They are shown unasked."""
    return [name for name in _TRUTH if any(row[name] is not None for row in rows)]


def result_fields(rows: Sequence[Row]) -> list[str]:
    """The columns that follow the test accuracy."""
    extras = [_EXTRA + name for row in rows for name in row.extra_tests]
    margin = ["over_control"] * any(row.over_control for row in rows)
    fields = [*truth_fields(rows), *extras, *margin, "val_accuracy", "concepts", "cea", *asked_fields(rows), "trials"]
    return list(dict.fromkeys(fields))


def column(field: str) -> Metric:
    if field.startswith(_EXTRA):
        name = field.removeprefix(_EXTRA)
        return Metric(f"{name} %", f"The accuracy on the extra test set {name}, which no choice has seen")
    return METRICS.get(field) or _OTHER_COLUMNS.get(field) or plugin_metric(field)


def figure(row: Row, field: str) -> float | None:
    """The row's number in a column."""
    if field.startswith(_EXTRA):
        return row.extra_tests.get(field.removeprefix(_EXTRA))
    return row.over_control["by"] if field == "over_control" and row.over_control else row[field]


def _results(group: Sequence[Row]) -> Table:
    fields, published = result_fields(group), any(row.published for row in group)
    lines = []
    for row in group:
        paper = f"{100 * row.published['accuracy']:.2f}".removesuffix("0") if row.published else "-"
        chosen = [f"{name}: {spell(_rounded(row.params[name]))}" for name in row.searched if row.params]
        lines.append([row.row, _accuracy(row), *[paper] * published, *_figures(row, fields), ", ".join(chosen)])
    headings = ["Test %", *["Published %"] * published, *(column(field).heading for field in fields)]
    return Table(
        title=f"{group[0].dataset}: {group[0].classes} classes, {_conditions(group)}",
        headings=["Method", *headings, "Chosen setting"],
        figures=range(1, len(headings) + 1),
        lines=lines,
        marks={(line, 1): mark for line, row in enumerate(group) if (mark := _mark(row, group))},
        sections=_sections([row.role for row in group]),
        notes=[*_verdict(group), *_compared(group), *_truest(group), *_notes(group)],
    )


def _overview(groups: Sequence[Sequence[Row]], wide: bool) -> Table:
    """A table of means over datasets, and if `wide` each one's accuracy. A figure that any lacks has no mean."""
    rows = [row for group in groups for row in group]
    fields = [*["accuracy"] * (len(groups) > 1), *truth_fields(rows), "concepts", "cea", *asked_fields(rows)]
    fields = list(dict.fromkeys(fields))
    cells = [{row.row: row for row in group} for group in groups]

    def means(name: str) -> dict[str, Any]:
        rows, wanted = [cell.get(name) for cell in cells], (*fields, "accuracy", "rank")
        values: dict[str, list[Any]] = {field: [row and row[field] for row in rows] for field in wanted}
        return {field: None if None in found else statistics.fmean(found) for field, found in values.items()}

    roles = {row.row: row.role for row in rows}
    names = sorted(roles, key=lambda name: (ROLES.index(roles[name]), -(means(name)["accuracy"] or 0)))
    lines, marks, listed_cells = [], {}, cells if wide else []
    for line, name in enumerate(names):
        mean = means(name)
        rank = f"{mean['rank']:.1f}" if mean["rank"] and roles[name] == roles[names[0]] else "-"
        lines.append(
            [
                name,
                *(_accuracy(cell[name]) if name in cell else "-" for cell in listed_cells),
                *_figures(mean, fields),
                rank,
            ]
        )
        for place, (cell, group) in enumerate(zip(listed_cells, groups, strict=False), 1):
            if name in cell and (mark := _mark(cell[name], group)):
                marks[line, place] = mark
    headings = [*(group[0].dataset for group in groups if wide), *(column(field).heading for field in fields), "Rank"]
    classes = f"{rows[0].class_count} classes, " if rows[0].class_count else ""
    notes = [f"{group[0].dataset}: {verdict}" for group in groups if wide for verdict in _verdict(group)]
    notes += _across_datasets(rows)
    # A wide overview may be read, or printed in a paper, without the tables that it sums up.
    datasets_of: dict[str, list[str]] = {}
    for group in groups if wide else []:
        for note in _caveats(group):
            datasets_of.setdefault(note, []).append(group[0].dataset)
    notes += [note if len(some) == len(groups) else f"{', '.join(some)}: {note}" for note, some in datasets_of.items()]
    if len(groups) > 1:
        headings = ["Mean %" if heading == "Test %" else heading for heading in headings]
        missing = " A row that lacks a result on any has none." if any(not means(n)["accuracy"] for n in names) else ""
        notes.append(f"{'The columns from Mean % on' if wide else 'These'} are means over the datasets.{missing}")
    return Table(
        title=f"Test accuracy (%) on {len(groups)} dataset{'s' * (len(groups) > 1)}: {classes}{_conditions(rows)}",
        headings=["Method", *headings],
        figures=range(1, len(headings) + 1),
        lines=lines,
        marks=marks,
        sections=_sections([roles[name] for name in names]),
        notes=notes,
    )


def _accuracy(row: Row) -> str:
    return _figures(row, ["accuracy"])[0] + ("" if row.accuracy_std is None else f" ± {100 * row.accuracy_std:.1f}")


def _mark(row: Row, group: Sequence[Row]) -> int | None:
    rivals = contenders(group)
    return row.rank if len(rivals) > 1 and row in rivals and row.rank in (1, 2) else None


def _sections(roles: Sequence[str]) -> dict[int, str]:
    titles = {"black box": "Black boxes", "control": "Controls"}
    return {line: titles[role] for line, role in enumerate(roles) if line and role != roles[line - 1]}


def _verdict(group: Sequence[Row]) -> list[str]:
    if not (lead := group[0].lead):
        return []
    waiting = " so far" if any(row.status == "unfinished" for row in group) else ""
    return [
        f"{group[0].row} leads {lead['over']}{waiting} by {_points(lead)}, which is {_VERDICTS[lead['significant']]}."
    ]


def _compared(group: Sequence[Row]) -> list[str]:
    return [
        f"{row.row} against {one['over']}: {_points(one, '+')}, p = {one['p_holm']:.2g} after Holm's correction, "
        f"which is {_VERDICTS[one['significant']]}."
        for row in group
        for one in row.comparisons
    ]


def _across_datasets(rows: Sequence[Row]) -> list[str]:
    tests = {
        (row.row, one["over"]): across for row in rows for one in row.comparisons if (across := one["across_datasets"])
    }
    return [
        f"{first} against {second} on {across['datasets']} datasets: {100 * across['by']:+.1f} points on average, "
        f"p = {across['p_holm']:.2g} by a signed-rank test after Holm's correction."
        + " It takes 6 datasets to reach 0.05."
        * (across["datasets"] < 6)
        for (first, second), across in tests.items()
    ]


def _points(lead: Lead, sign: str = "") -> str:
    by, low, high = (format(100 * value, f"{sign}z.1f") for value in (lead["by"], lead["low"], lead["high"]))
    return f"{by} points (95% interval {low} to {high})"


def _truest(group: Sequence[Row]) -> list[str]:
    """Which bottleneck's concepts agree best with the labels, beside the most accurate one's."""
    checked = [row for row in group if row.role == "bottleneck" and "concept_auroc" in row.intervals]
    if not checked:
        return []

    def told(row: Row) -> str:
        low, high = row.intervals["concept_auroc"]
        value, count = row["concept_auroc"], row["concepts_checked"]
        return f"{value:.3f} (95% interval {low:.3f} to {high:.3f}) on {count:.0f} concepts"

    best, first = max(checked, key=lambda row: row["concept_auroc"]), group[0]
    other = f" The most accurate, {first.row}, has {told(first)}." if first is not best and first in checked else ""
    return [f"{best.row} has the highest concept AUROC: {told(best)}.{other}"]


def _conditions(rows: Sequence[Row]) -> str:
    shots, seeds = (
        "" if rows[0].shots == "all" else f"{rows[0].shots}-shot, ",
        sorted({r.seeds for r in rows if r.objective}),
    )
    return f"{shots}encoder {rows[0].encoder}, {' or '.join(map(str, seeds))} seed{'s' * (seeds != [1])}"


def _figures(row: Row | dict[str, Any], fields: Sequence[str]) -> list[str]:
    return [shown(figure(row, field) if isinstance(row, Row) else row[field], field) for field in fields]


def shown(value: float | None, field: str) -> str:
    """A number as its column shows it."""
    return (
        "-" if value is None else format(column(field).scale * value, re.sub(r"^\+?", r"\g<0>z", column(field).format))
    )


def _rounded(value: Any) -> Any:
    """Round a drawn setting to three digits for display. A typed one, such as 0.9997, keeps every digit."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, float) and float(f"{value:.8g}") != value:
        return float(f"{value:.6g}" if 0.99 < value < 1 else f"{value:.3g}")
    return value


def _notes(group: Sequence[Row]) -> list[str]:
    notes = [f"{key.title()}: {_values(group, key)[0]}." for key in ("bank", "scorer") if len(_values(group, key)) == 1]
    if sources := dict.fromkeys(row.published["source"] for row in group if row.published):
        notes.append(f"Published figures are the papers' own ({', '.join(sources)}), and were not measured here.")
    for row in group:
        if row.front:
            front = ", ".join(" with ".join(_on_front(point, goal) for goal in row.objective) for point in row.front)
            notes.append(f"Front of {row.row}, validation {' with '.join(row.objective)}: {front}.")
    return notes + _caveats(group)


def _on_front(point: dict[str, Any], goal: str) -> str:
    return shown(point.get(f"val_{goal}", point.get(goal)), goal) + "%" * column(goal).heading.endswith("%")


def _caveats(group: Sequence[Row]) -> list[str]:
    """What a reader must know before trusting a comparison."""
    notes = []
    for key in ("bank", "scorer"):
        values = _values(group, key)
        for value in values if len(values) > 1 else []:
            notes.append(f"{key.title()} of {_rows_with(group, key, value)}: {value}.")
    notes += [f"Detector of {row.row}: {row.detector}." for row in group if row.detector]
    if len({row.budget for row in group}) > 1:
        notes.append("These studies gave their rows different budgets of trials.")
    if aims := dict.fromkeys(row.objective[0] for row in group if row.objective[:1] not in ([], ["accuracy"])):
        notes.append(f"Settings were chosen by validation {' or '.join(aims)}, where a row has that.")
    notes += dict.fromkeys(note for row in group for note in row.data_notes)
    if group[0].split:
        notes.append("Split: the papers'." if group[0].split == "papers" else f"Split: {group[0].split}.")
    if skipped := group[0].skipped_images:
        notes.append(
            f"Images that were skipped, since they cannot be decoded: {len(skipped):,} ({listed(skipped, 3)})."
        )
    if group[0].shots != "all":
        notes.append("Only training is few-shot: settings were chosen on the whole validation split.")
    notes += [_judged(row.row, metric, found) for row in group for metric, found in (row.judged or {}).items()]
    return notes + [f"Note on {_rows_with(group, 'note', note)}: {note}." for note in _values(group, "note")]


def _rows_with(group: Sequence[Row], key: str, value: str) -> str:
    return ", ".join(row.row for row in group if row[key] == value)


def _judged(name: str, metric: str, found: dict[str, Any]) -> str:
    interval = "" if found["mean"] is None else f", 95% interval {100 * found['low']:.1f} to {100 * found['high']:.1f}"
    return (
        f"{metric.upper()} of {name}: model-labelled by {found['judge']} on {found['images']:,} images{interval}; "
        f"{found['unparsed']:,} of {found['answers']:,} answers were neither yes nor no."
    )


def _values(group: Sequence[Row], key: str) -> list[str]:
    return list(dict.fromkeys(row[key] for row in group if row[key]))
