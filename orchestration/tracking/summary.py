"""The descriptions in MLflow: of a study's experiment, of its summary run, and of a row's run."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cbm.errors import without_secrets
from orchestration.results.comparisons import Entry
from orchestration.results.formats import markdown, markdown_line
from orchestration.results.row import Row
from orchestration.results.table_notes import verdicts
from orchestration.results.tables import MARKS, overviews
from orchestration.tracking.store import tracking_uri
from workloads.storage import Home

_IN_A_RUN, _IN_AN_EXPERIMENT = 7500, 4500
"""The most characters to show. MLflow cuts a description at 8,000 or 5,000, which could be within a number."""
_GAP = "\u2060\u00a0\u00a0"
"""MLflow sets a table's cells without any space between them. The word joiner keeps Markdown from trimming these."""


def experiment_description(rows: Sequence[Row], report: str, summary: str) -> str:
    told = _fitting(map(markdown_line, verdicts(rows)), _IN_AN_EXPERIMENT)
    return "\n\n".join([*told, f"[Open the report]({report}), or [the leaderboard]({summary})."])


def summary_description(rows: Sequence[Row], report: str) -> str:
    """The verdicts, the report's link, and the tables that fit. MLflow folds away all but the first lines."""
    told, texts = _fitting(map(markdown_line, verdicts(rows)), _IN_A_RUN // 3), []
    for table in overviews(rows):
        notes = [note for note in table.notes if not any(sentence.startswith(note) for sentence in verdicts(rows))]
        lines = [[cell.replace(" ± ", "\u00a0±\u00a0") for cell in cells] for cells in table.lines]
        texts.append(markdown(replace(table, lines=lines, notes=notes), _GAP))
    shown = _fitting(texts, _IN_A_RUN - sum(map(len, told)))
    more = f" It has all {len(texts)} tables, of which {len(shown)} fit here." if len(shown) < len(texts) else ""
    link = f"**[Open the report]({report})** for figures, explanations and what the terms mean.{more}"
    return "\n\n".join([*told, link, *shown, MARKS.format("in italics")])


def _fitting(texts: Iterable[str], most: int) -> list[str]:
    """Those of the texts, in order, that fit as paragraphs into `most` characters."""
    shown: list[str] = []
    for text in texts:
        if sum(map(len, shown)) + len(text) + 2 * len(shown) <= most:
            shown.append(text)
    return shown


def loading_lines(home: Home, entry: Entry, model_uri: str | None) -> str:
    """A row's result, and lines to paste that load and call its model."""
    row, cell, plugin = entry.row, entry.history.cell, entry.history.cell.setup.plugin
    standing = "failed" if row.status == "failed" else f"is {row.status}"
    result = f"{row.row} {standing}" if row["accuracy"] is None else f"{row.row} has {row['accuracy']:.1%} on test"
    told = markdown_line(f"{result}." + f" Note: {row.note}."[:2000] * bool(row.note))
    if not model_uri:
        return told
    others = [one.setup for one in entry.history.study.cells if one.dataset == cell.dataset]
    several = {
        "dataset": len(others) < len(entry.history.study.cells),
        "shots": len({setup.sampling.shots for setup in others}) > 1,
        "classes": len({setup.sampling.class_count for setup in others}) > 1,
        "encoder": len({setup.encoder.name for setup in others}) > 1,
    }
    options = [f"--{key}={row[key]}" for key, needed in several.items() if needed] + [f"--home={home.root}"]
    options += [f"--plugin={plugin.spec}"] if plugin else []
    verb, named = "explain" if cell.setup.bottleneck else "predict", {"plugin": plugin.spec} if plugin else None
    python = [
        "import mlflow, pathlib",
        f"mlflow.set_tracking_uri({without_secrets(tracking_uri(home))!r})  # Or this page's http://HOST:PORT",
        f"model = mlflow.pyfunc.load_model({model_uri!r}{f', model_config={named!r}' * bool(named)})",
        'print(model.predict([pathlib.Path("photo.jpg")]))',
    ]
    shell = shlex.join(["cbmlab", verb, *options, "--", f"{row.study}/{cell.row}", "photo.jpg"])
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shell + "".join(python)))])
    blocks = (f"{fence}python\n" + "\n".join(python) + f"\n{fence}", f"{fence}sh\n{shell}\n{fence}")
    return "\n\n".join([f"{told} To use its model, with cbmlab installed:", *blocks])
