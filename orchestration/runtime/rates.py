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
    """Store a measurement, unless it is of under half the work of the stored one, and so more of it start-up."""
    if count and count >= (_stored(home, work) or _Rate(count=0, seconds=0)).count / 2:
        home.write(_file(work), _Rate(count=count, seconds=seconds))


def seconds_for(home: Home, work: Work, count: float) -> float | None:
    return count * rate.seconds / rate.count if (rate := _stored(home, work)) else None


def note_fit_rates(histories: Sequence[History]) -> None:
    for history in histories:
        if (records := [*history.complete, *history.confirmations()]) and history.cell.images:
            work, seconds = (
                (history.cell.setup.method, FIT, records[0].device),
                sum(r.ended - r.started for r in records),
            )
            rate = _Rate(count=len(records) * history.cell.images["train"], seconds=seconds)
            if rate != _stored(history.home, work):
                note_rate(history.home, work, rate.count, rate.seconds)


def _stored(home: Home, work: Work) -> _Rate | None:
    with suppress(Damaged):
        return home.find(_file(work), _Rate)
    return None


def _file(work: Work) -> str:
    return f"rates/{named(work[0], work)}.json"
