"""Figures of confirmed results on test, along whichever axes a study has."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestration.report.charts import Chart, Look, as_number, number_axis
from orchestration.results.columns import asked_fields, column
from orchestration.results.row import Row
from search_spaces.dimensions import spell

Lines = dict[str, list[tuple[float, Row]]]
_SPREAD = "Bars are one standard deviation over the seeds."


def along_settings(rows: Sequence[Row], looks: Mapping[str, Look]) -> Iterator[Chart]:
    """Charts of comparable rows' results against each numeric setting that was given as `each`."""
    lines: dict[str, Lines] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for name, setting in (row.params or {}).items():
            part, number = f" {name}={spell(setting)} ", as_number(setting)
            if number is not None and part in f"{row.row} ":
                axis = name + " as a quantile" * isinstance(setting, dict)
                lines[axis][f"{row.row} ".replace(part, " ").strip()].append((number, row))
    for name, found in lines.items():
        yield from _along(name, name, found, looks)


def along_sizes(rows: Sequence[Row], looks: Mapping[str, Look]) -> Iterator[Chart]:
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
    yield from _along("shots", "Training images for each class", by_shots, looks, by_shots=True)
    yield from _along("classes", "Classes", by_classes, looks)


def _along(name: str, label: str, lines: Lines, looks: Mapping[str, Look], by_shots: bool = False) -> Iterator[Chart]:
    lines = {
        key: sorted(((x, r) for x, r in line if r["accuracy"] is not None), key=lambda p: p[0])
        for key, line in lines.items()
    }
    lines = {key: line for key, line in lines.items() if len(line) > 1}
    rows = [row for line in lines.values() for _, row in line]
    fields = [f for f in ("accuracy", "cea", *asked_fields(rows)) if any(row[f] is not None for row in rows)]
    if not fields:
        return
    chart, places = Chart(f"Results against {name}", _SPREAD), sorted({x for line in lines.values() for x, _ in line})
    for field in fields:
        number_axis(axes := chart.panel(), label, places, log=by_shots)
        axes.set_ylabel(column(field).heading)
        of_method = Counter[str]()
        for key, line in lines.items():
            # Lines of one method share its colour, so their markers must differ.
            look = looks[line[0][1].row] | {"marker": "os^Dv*PX"[of_method[line[0][1].method] % 8]}
            of_method[line[0][1].method] += 1
            if own := [(x, row) for x, row in line if row[field] is not None]:
                spread = {"yerr": [100 * (row.accuracy_std or 0) for _, row in own]} if field == "accuracy" else {}
                values = [column(field).scale * row[field] for _, row in own]
                chart.plot(axes, key, look, [x for x, _ in own], values, **spread)
        if by_shots:
            labels = {x: str(row.shots) for line in lines.values() for x, row in line}
            axes.set_xticks(list(labels), list(labels.values()))
    yield chart
