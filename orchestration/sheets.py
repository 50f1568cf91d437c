"""What the leaderboard's tables hold, in plain text, whichever format they are then written in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestration.leaderboard import Row, comparable, means_over_datasets
from search_spaces.rows import spell

_FIGURES = {
    "accuracy": ("Test %", 100, ".1f"),
    "val_accuracy": ("Val %", 100, ".1f"),
    "concepts": ("Concepts", 1, ".0f"),
    "cea": ("CEA %", 100, ".1f"),
    "balanced_accuracy": ("Balanced %", 100, ".1f"),
    "nec": ("NEC", 1, ".1f"),
    "anec_5": ("ANEC-5 %", 100, ".1f"),
    "anec_avg": ("ANEC-avg %", 100, ".1f"),
    "clip_score": ("CLIP score", 1, ".3f"),
    "concept_precision": ("Precision %", 100, ".1f"),
    "fit_seconds": ("Fit s", 1, ".1f"),
    "parameters": ("Parameters", 1, ",.0f"),
    "peak_memory": ("Peak GB", 1e-9, ".2f"),
    "trials": ("Trials", 1, "d"),
}
"""Each field's heading, scale and format."""


@dataclass(frozen=True)
class Sheet:
    title: str
    headings: list[str]
    figures: range
    """The columns that hold numbers. The row's name comes before them, and its setting may come after."""
    lines: list[list[str]]
    best: list[bool]
    notes: list[str]


def sheets(rows: Sequence[Row]) -> list[Sheet]:
    """One for each group of comparable rows, then the means over the datasets."""
    asked = [field for name in rows[0]["metrics"] for field in (("anec_5", "anec_avg") if name == "anec" else (name,))]
    fields = ["accuracy", "val_accuracy", "concepts", "cea", *dict.fromkeys(asked)]
    datasets = len({row["dataset"] for row in rows})
    return [_results(group, [*fields, "trials"]) for group in comparable(rows)] + [
        _means(group, fields, datasets) for group in means_over_datasets(rows)
    ]


def _results(group: Sequence[Row], fields: Sequence[str]) -> Sheet:
    lines = []
    for row in group:
        accuracy, *others = _figures(row, fields)
        spread = "" if row["accuracy_std"] is None else f" ± {100 * row['accuracy_std']:.1f}"
        chosen = [f"{name}: {spell(_rounded(row['params'][name]))}" for name in row["searched"] if row["params"]]
        lines.append([row["row"], accuracy + spread, *others, ", ".join(chosen)])
    return Sheet(
        title=f"{group[0]['dataset']}: {group[0]['classes']} classes, {_conditions(group[0])}",
        headings=["Method", *(_FIGURES[field][0] for field in fields), "Chosen setting"],
        figures=range(1, len(fields) + 1),
        lines=lines,
        best=[row["rank"] == 1 for row in group],
        notes=_notes(group),
    )


def _means(group: Sequence[Row], fields: Sequence[str], datasets: int) -> Sheet:
    group = sorted(group, key=lambda row: (bool(row["control"]), -(row["accuracy"] or 0)))
    classes = f"{group[0]['class_count']} classes, " if group[0]["class_count"] else ""
    incomplete = any(row["accuracy"] is None for row in group)
    return Sheet(
        title=f"Mean over {datasets} datasets: {classes}{_conditions(group[0])}",
        headings=["Method", *(_FIGURES[field][0] for field in fields)],
        figures=range(1, len(fields) + 1),
        lines=[[row["row"], *_figures(row, fields)] for row in group],
        best=[False] * len(group),
        notes=["A row that lacks a result on any dataset has no mean."] if incomplete else [],
    )


def _conditions(row: Row) -> str:
    shots = "" if row["shots"] == "all" else f"{row['shots']}-shot, "
    return f"{shots}encoder {row['encoder']}, {row['seeds']} seed{'s' if row['seeds'] > 1 else ''}"


def _figures(row: Row, fields: Sequence[str]) -> list[str]:
    return ["-" if row[f] is None else format(_FIGURES[f][1] * row[f], _FIGURES[f][2]) for f in fields]


def _rounded(value: Any) -> Any:
    """Three digits, but every digit of a value such as 0.9997, which was typed and not drawn."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, float) and float(f"{value:.8g}") != value:
        return float(f"{value:.6g}" if 0.99 < value < 1 else f"{value:.3g}")
    return value


def _notes(group: Sequence[Row]) -> list[str]:
    notes = []
    for key in ("bank", "scorer"):
        for value in dict.fromkeys(row[key] for row in group if row[key]):
            notes.append(f"{key.title()} of {', '.join(row['row'] for row in group if row[key] == value)}: {value}.")
    if group[0]["split"]:
        notes.append("Split: the papers'." if group[0]["split"] == "papers" else f"Split: {group[0]['split']}.")
    if group[0]["shots"] != "all":
        notes.append("Only training is few-shot: settings were chosen on the whole validation split.")
    for row in group:
        if row["front"]:
            front = ", ".join(f"{point['val_accuracy']:.1%} with {point['concepts']}" for point in row["front"])
            notes.append(f"Front of {row['row']}, validation accuracy with concepts: {front}.")
        if row["note"]:
            notes.append(f"Note on {row['row']}: {row['note']}.")
    return notes
