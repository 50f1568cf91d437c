"""How fast this home's work has gone, for `plan` to estimate from."""

from collections.abc import Sequence
from contextlib import suppress

from cbm.errors import Damaged
from orchestration.search.history import History
from workloads.storage import Home, Value, named

Work = tuple[str, str, str]
"""A model or method, the unit that is counted, and the device."""
FIT = "training images"


class _Rate(Value):
    count: float
    seconds: float


def note_rate(home: Home, work: Work, count: float, seconds: float) -> None:
    """Store a new measurement. One of under half the stored one's work is ignored, since start-up would skew it."""
    rate, stored = _Rate(count=count, seconds=seconds), _stored(home, work)
    if count and rate != stored and (stored is None or count >= stored.count / 2):
        home.write(_file(work), rate)


def seconds_for(home: Home, work: Work, count: float) -> float | None:
    return count * rate.seconds / rate.count if (rate := _stored(home, work)) else None


def note_fit_rates(histories: Sequence[History]) -> None:
    for history in histories:
        if (records := [*history.complete, *history.confirmations()]) and history.cell.images:
            work = (history.cell.setup.method, FIT, records[0].device)
            seconds = sum(record.ended - record.started for record in records)
            note_rate(history.home, work, len(records) * history.cell.images["train"], seconds)


def _stored(home: Home, work: Work) -> _Rate | None:
    with suppress(Damaged):
        return home.find(_file(work), _Rate)
    return None


def _file(work: Work) -> str:
    return f"rates/{named(work[0], work)}.json"
