"""A study's self-contained HTML report, drawn from its records and saved models."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from orchestration.history import History
from orchestration.leaderboard import Row
from workloads.hashing import digest
from workloads.home import Home


def report_file(home: Home, folder: str) -> Path:
    return home.path(f"{folder}/report.html")


def update_report(histories: Sequence[History], rows: Sequence[Row]) -> str:
    """Draw it, unless it shows these results already. Returns their hash."""
    home, folder = histories[0].home, histories[0].study.folder
    stamp = digest(version("cbmlab"), rows, [[record.key for record in history.counted] for history in histories])
    if report_file(home, folder).exists():
        with report_file(home, folder).open("rb") as file:
            if stamp.encode() in file.read(300):
                return stamp
    from orchestration.report.page import render  # matplotlib is imported only when there is something to draw.

    with home.publishing(f"{folder}/report.html") as path:
        path.write_text(render(histories, rows, stamp), encoding="utf-8")
    return stamp
