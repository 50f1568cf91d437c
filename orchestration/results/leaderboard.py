"""The leaderboard: rows from the records, grouped, ranked and compared."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from orchestration.results.cell_rows import cell_row, imported_row
from orchestration.results.comparisons import Entry, compare, lead
from orchestration.results.row import Role, Row
from orchestration.search.cells import stored_study
from orchestration.search.history import History, read_histories
from workloads.storage import Home

ROLES: tuple[Role, ...] = get_args(Role)


def stored_leaderboard(home: Home, *names: str) -> list[Row]:
    """The joined leaderboard of these studies, from their records."""
    return leaderboard([one for name in dict.fromkeys(names) for one in read_histories(home, stored_study(home, name))])


def leaderboard(histories: Sequence[History]) -> list[Row]:
    return [entry.row for entry in ranked_entries(histories)]


def ranked_entries(histories: Sequence[History]) -> list[Entry]:
    """The rows of these cells and of their imported predictions, compared and then `ranked`."""
    entries = [Entry(cell_row(history), history) for history in histories]
    entries += [
        Entry(imported_row(history, one), history, one) for history in histories for one in history.cell.imports
    ]
    for entry in entries:
        if entry.row.repeats and entry.right_SN is not None:
            rest_SN = np.delete(entry.right_SN, entry.history.cell.repeats.places, 1)
            entry.row.accuracy_without_repeats = float(rest_SN.mean()) if rest_SN.size else None
    for study in {history.study.name: history.study for history in histories}.values():
        for entry, comparison in compare([one for one in entries if one.row.study == study.name], study.compare):
            entry.row.comparisons.append(comparison)
    return ranked(entries)


def ranked(entries: Sequence[Entry]) -> list[Entry]:
    """The rows in groups that can be compared. Each group has its bottlenecks, its black boxes, then its controls.

    Bottlenecks and black boxes are each ranked by test accuracy. The winner's `lead` is over the runner-up.
    """
    entry_of, groups = {id(entry.row): entry for entry in entries}, comparable([entry.row for entry in entries])
    counts = Counter((place, row.row) for place, rows in enumerate(groups) for row in rows)
    clashing = {name for (_, name), count in counts.items() if count > 1}
    for rows in groups:
        for row in rows:
            row.row += f" ({row.study})" if row.row in clashing else ""
            if row["accuracy"] is not None and not row.control:
                rivals = [rival["accuracy"] or 0 for rival in rows if rival.role == row.role]
                row.rank = 1 + sum(rival > row["accuracy"] + 1e-12 for rival in rivals)
        rows.sort(key=lambda row: (ROLES.index(row.role), row.rank or len(entries) + 1))
        if len(pair := contenders(rows)[:2]) == 2:
            pair[0].lead = lead(*(entry_of[id(row)] for row in pair))
        for row in rows:
            if control := _control_of(row, rows):
                row.over_control = lead(entry_of[id(row)], entry_of[id(control)])
    return [entry_of[id(row)] for rows in groups for row in rows]


def contenders(rows: Sequence[Row]) -> list[Row]:
    """The rows of a sorted group that compete to win: its ranked bottlenecks, or its black boxes if it has none."""
    scored = [row for row in rows if row.rank]
    return [row for row in scored if row.role == scored[0].role]


def _control_of(row: Row, rows: Sequence[Row]) -> Row | None:
    """The most accurate control of the row's method. Controls that are named after the row come before the others."""
    controls = [one for one in rows if one.control and one.method == row.method and one["accuracy"] is not None]
    own = [one for one in controls if one.row.startswith(f"{row.row} control=")]
    return max(own or controls, key=lambda one: one["accuracy"], default=None) if row.rank else None


def comparable(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(row.conditions, []).append(row)
    return list(groups.values())
