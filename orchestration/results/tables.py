"""What the leaderboard's tables hold, in plain text, whichever format they are then written in."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestration.results.columns import asked_fields, column, figure, result_fields, shown, truth_fields
from orchestration.results.leaderboard import ROLES, comparable, contenders
from orchestration.results.row import Row
from orchestration.results.table_notes import across_datasets, caveats, distinct, notes_under, verdict
from search_spaces.dimensions import spell

MARKS = "By test accuracy, the best bottleneck is bold and the second {}. With no bottleneck, the best of the rest is."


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
        studies = (", ".join(distinct(group, "study")) for group in comparable(rows))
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
        notes=notes_under(group),
    )


def _overview(groups: Sequence[Sequence[Row]], wide: bool) -> Table:
    """A table of means over datasets, and if `wide` each one's accuracy. A figure that any lacks has no mean."""
    rows = [row for group in groups for row in group]
    fields = ["accuracy"] * (len(groups) > 1) + ["accuracy_without_repeats"] * any(row.repeats for row in rows)
    fields += [*truth_fields(rows), "concepts", "cea", *asked_fields(rows)]
    fields = list(dict.fromkeys(fields))
    cells = [{row.row: row for row in group} for group in groups]

    def means(name: str) -> dict[str, Any]:
        rows, wanted = [cell.get(name) for cell in cells], (*fields, "accuracy", "rank")
        values: dict[str, list[Any]] = {field: [row and figure(row, field) for row in rows] for field in wanted}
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
    averages = [means(name)["accuracy"] if roles[name] == roles[names[0]] else None for name in names]
    for line, average in enumerate(averages if len(groups) > 1 else ()):
        if average is not None and (place := 1 + sum((other or 0) > average + 1e-12 for other in averages)) <= 2:
            marks[line, 1 + len(listed_cells)] = place
    headings = [*(group[0].dataset for group in groups if wide), *(column(field).heading for field in fields), "Rank"]
    classes = f"{rows[0].class_count} classes, " if rows[0].class_count else ""
    notes = [f"{group[0].dataset}: {verdict(group)}" for group in groups if wide]
    notes += across_datasets(rows)
    # A wide overview may be read, or printed in a paper, without the tables that it sums up.
    datasets_of: dict[str, list[str]] = {}
    for group in groups if wide else []:
        for note in caveats(group):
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
    return row.rank if row in contenders(group) and row.rank in (1, 2) else None


def _sections(roles: Sequence[str]) -> dict[int, str]:
    titles = {"black box": "Black boxes", "control": "Controls"}
    return {line: titles[role] for line, role in enumerate(roles) if line and role != roles[line - 1]}


def _conditions(rows: Sequence[Row]) -> str:
    shots, seeds = (
        "" if rows[0].shots == "all" else f"{rows[0].shots}-shot, ",
        sorted({r.seeds for r in rows if r.objective}),
    )
    return f"{shots}encoder {rows[0].encoder}, {' or '.join(map(str, seeds))} seed{'s' * (seeds != [1])}"


def _figures(row: Row | dict[str, Any], fields: Sequence[str]) -> list[str]:
    return [shown(figure(row, field) if isinstance(row, Row) else row[field], field) for field in fields]


def _rounded(value: Any) -> Any:
    """Round a drawn setting to three digits for display. A typed one, such as 0.9997, keeps every digit."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, float) and float(f"{value:.8g}") != value:
        return float(f"{value:.6g}" if 0.99 < value < 1 else f"{value:.3g}")
    return value
