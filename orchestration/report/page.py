"""Filling the report's page."""

from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from orchestration.report.gallery import Thumbnails
from orchestration.report.sections import sections
from orchestration.results.columns import column, result_fields
from orchestration.results.row import Row
from orchestration.results.table_notes import verdicts
from orchestration.results.tables import MARKS, overviews
from orchestration.search.history import History
from workloads.inference.drawing import style


def render(histories: Sequence[History], rows: Sequence[Row], stamp: str) -> str:
    study, thumbnails = histories[0].study, Thumbnails()
    template = (files("orchestration.report") / "page.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(template)
    fields = ["accuracy", *result_fields(rows)]
    fields = list(dict.fromkeys(own for name in fields for own in ["nec"] * name.startswith("anec") + [name]))
    with style():
        return page.render(
            name=study.name,
            stamp=stamp,
            version=version("cbmlab"),
            verdicts=verdicts(rows),
            marks=MARKS.format("underlined"),
            controls=any(row.control for row in rows),
            columns=[study.metric(name) if name in study.metric_plugins else column(name) for name in fields],
            overviews=overviews(rows) if len({row.dataset for row in rows}) > 1 else [],
            sections=list(sections(histories, rows, thumbnails)),
            thumbnails=thumbnails.sources,
        )
