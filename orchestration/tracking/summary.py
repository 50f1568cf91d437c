"""The description of a study's summary run."""

from collections.abc import Sequence
from dataclasses import replace

from orchestration.results.formats import markdown
from orchestration.results.row import Row
from orchestration.results.tables import overviews

_MOST_CHARACTERS = 7500
"""The most characters of tables to show. MLflow cuts a description at 8,000, which could be within a number."""


def description(rows: Sequence[Row], report: str) -> str:
    """Markdown with the report's link, then the overviews that fit. MLflow shows only the first lines unasked."""
    # MLflow sets cells without any space between them.
    texts = [
        markdown(replace(table, headings=[f"{h}\u00a0\u00a0\u00a0" for h in table.headings]))
        for table in overviews(rows)
    ]
    shown: list[str] = []
    for text in texts:
        if sum(map(len, shown)) + len(text) + 2 * len(shown) <= _MOST_CHARACTERS:
            shown.append(text)
    more = f" It has all {len(texts)} tables, of which {len(shown)} fit here." if len(shown) < len(texts) else ""
    link = f"**[Open the report]({report})** for figures and explanations.{more}"
    return "\n\n".join([link, *shown, "The best is bold and the second in italics."])
