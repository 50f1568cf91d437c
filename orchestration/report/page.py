"""Choosing what the report shows, and filling its page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from orchestration.report import model_charts, result_charts, search_charts, truth_charts
from orchestration.report.charts import Chart
from orchestration.report.gallery import Example, examples
from orchestration.results.leaderboard import comparable
from orchestration.results.row import Row
from orchestration.results.tables import Table, column, overviews, result_fields, results
from orchestration.search.history import History
from workloads.inference.drawing import style
from workloads.trials.saved_models import has_model, read_head, read_levels, read_predictions

_MOST_SEARCHES = 6


@dataclass
class Section:
    title: str
    tables: list[Table]
    charts: list[Chart]
    concepts: list[Table] = field(default_factory=list)
    unchecked: bool = False
    """Whether it has bottlenecks, and no labels to check their concepts by."""
    searches: list[Chart] = field(default_factory=list)
    models: list[tuple[str, list[Example], list[Chart]]] = field(default_factory=list)


def render(histories: Sequence[History], rows: Sequence[Row], stamp: str) -> str:
    parts: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        parts.setdefault((row.dataset, row.encoder), []).append(row)
    study = histories[0].study
    several = len({encoder for _, encoder in parts}) > 1
    with style():
        sections = [
            _section(f"{name}, {encoder}" if several else name, own, histories)
            for (name, encoder), own in parts.items()
        ]
    template = (files("orchestration.report") / "page.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(template)
    return page.render(
        name=histories[0].study.name,
        stamp=stamp,
        version=version("cbmlab"),
        overviews=overviews(rows),
        sections=sections,
        columns=[
            study.metric(name) if name in study.metric_plugins else column(name)
            for name in ["accuracy", *result_fields(rows)]
        ],
    )


def _section(title: str, rows: Sequence[Row], histories: Sequence[History]) -> Section:
    """The section for one dataset and encoder."""
    # Searches and models are shown for the most classes and shots alone, or a page would hold hundreds.
    group = max(comparable(rows), key=lambda g: (g[0].classes, g[0].shots == "all", g[0].shots))
    place = tuple(group[0][key] for key in ("dataset", "fingerprint", "shots", "encoder"))
    by_name = {
        h.cell.row: h
        for h in histories
        if (h.cell.dataset, h.cell.fingerprint, h.cell.setup.sampling.shots or "all", h.cell.setup.encoder.name)
        == place
    }
    cells = [by_name[row.row] for row in group if row.row in by_name]
    complete = [by_name[row.row] for row in group if row.model and row.role == "bottleneck"]
    complete = [one for one in complete if has_model(one.home, str(one.confirmations()[0].model))]
    charts = [
        *truth_charts.truth_against_accuracy(group),
        *result_charts.along_sizes(rows),
        *result_charts.along_settings(group),
    ]
    charts += [*search_charts.trade_off(cells), *truth_charts.corrections(complete)]
    section = Section(title, results(rows), charts)
    section.concepts = list(filter(None, map(truth_charts.concept_table, cells)))
    section.unchecked = bool(complete) and not section.concepts
    searches = [history for history in cells if len(history.complete) > 2][:_MOST_SEARCHES]
    section.searches = [search_charts.search(history) for history in searches]
    # The group is sorted, so the first row of each method is its best.
    best = {history.cell.setup.method: history for history in reversed(complete)}
    for history in (history for history in complete if history in best.values()):
        home, folder, name = history.home, str(history.confirmations()[0].model), history.cell.row
        (info, model), levels = read_head(home, folder), read_levels(home, folder)
        outcomes = read_predictions(home, folder) if history.cell.confirmations[0].test else None
        shown = examples(history, model, levels, info.classes, outcomes) if outcomes else []
        association_CM = outcomes.association_CM if outcomes else None
        section.models.append((name, shown, list(model_charts.maps(name, model, levels, info.classes, association_CM))))
    return section
