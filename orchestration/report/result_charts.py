"""Figures of confirmed results on test, along whichever axes a study has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestration.report.charts import Chart, add_legend, as_number, chart, looks, number_axis, panels
from orchestration.results.row import Row
from orchestration.results.tables import asked_fields, column
from search_spaces.rows import spell

Lines = dict[str, list[tuple[float, Row]]]
_SPREAD = "Bars are one standard deviation over the seeds."


def along_settings(rows: Sequence[Row]) -> Iterator[Chart]:
    """Charts of comparable rows' results against each numeric setting that was given as `each`."""
    lines: dict[str, Lines] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for name, setting in (row.params or {}).items():
            part, number = f" {name}={spell(setting)} ", as_number(setting)
            if number is not None and part in f"{row.row} ":
                axis = name + " as a quantile" * isinstance(setting, dict)
                lines[axis][f"{row.row} ".replace(part, " ").strip()].append((number, row))
    for name, found in lines.items():
        yield from _along(name, name, found)


def along_sizes(rows: Sequence[Row]) -> Iterator[Chart]:
    """Charts of results against the numbers of shots and of classes, for one dataset's rows with one encoder."""
    by_shots: Lines = defaultdict(list)
    by_classes: Lines = defaultdict(list)
    shots = [row.shots for row in rows if row.shots != "all"]
    several = len({row.classes for row in rows}) > 1, len({row.shots for row in rows}) > 1
    everything = 2 * max(shots, default=1)
    for row in rows:
        place = everything if row.shots == "all" else row.shots
        by_shots[row.row + f", {row.classes} classes" * several[0]].append((float(place), row))
        by_classes[row.row + f", {row.shots} shots" * several[1]].append((row.classes, row))
    yield from _along("shots", "Training images for each class", by_shots, by_shots=True)
    yield from _along("classes", "Classes", by_classes)


def _along(name: str, label: str, lines: Lines, by_shots: bool = False) -> Iterator[Chart]:
    lines = {
        key: sorted(((x, r) for x, r in line if r["accuracy"] is not None), key=lambda p: p[0])
        for key, line in lines.items()
    }
    lines = {key: line for key, line in lines.items() if len(line) > 1}
    rows = [row for line in lines.values() for _, row in line]
    fields = [f for f in ("accuracy", "cea", *asked_fields(rows)) if any(row[f] is not None for row in rows)]
    if not fields:
        return
    (figure, grid), handles = panels(len(fields), lines), {}
    places = sorted({x for line in lines.values() for x, _ in line})
    for axes, field in zip(grid, fields, strict=True):
        for key, look in looks(lines).items():
            if points := [(x, row) for x, row in lines[key] if row[field] is not None]:
                spread = [100 * (row.accuracy_std or 0) for _, row in points] if field == "accuracy" else None
                values = [column(field).scale * row[field] for _, row in points]
                handles[key] = axes.errorbar([x for x, _ in points], values, spread, markersize=4, capsize=2, **look)
        number_axis(axes, label, places, log=by_shots)
        if by_shots:
            labels = {x: str(row.shots) for line in lines.values() for x, row in line}
            axes.set_xticks(list(labels), list(labels.values()))
        axes.set_ylabel(column(field).heading)
    add_legend(figure, handles)
    yield chart(f"Results against {name}", _SPREAD, figure)
