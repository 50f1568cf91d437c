"""Which jobs are using a home, and how far each study's run has come."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from cbm.errors import Busy, Damaged, InputError, Unavailable
from orchestration.progress import watched
from workloads.storage import Home, Value, named

_GATE = "jobs/.lock"


def study_folder(name: str) -> str:
    return f"studies/{named(name, name)}"


class RunState(Value):
    """The progress that a run last reported. It is removed when the run succeeds."""

    name: str
    progress: str
    time: float

    def __str__(self) -> str:
        return f"{self.progress}, as of {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(self.time))}."


def read_state(home: Home, folder: str) -> RunState | None:
    try:
        return home.find(f"{folder}/state.json", RunState)
    except Damaged:
        return None


@contextmanager
def recording_state(home: Home, name: str) -> Iterator[None]:
    file = f"{study_folder(name)}/state.json"

    def record(progress: str) -> None:
        with suppress(InputError, Unavailable):  # The work itself meets the same fault, and reports it.
            home.write(file, RunState(name=name, progress=progress, time=time.time()))

    record("Starting")
    with watched(record):
        yield
    home.at(file).remove()


@contextmanager
def study_lock(home: Home, name: str) -> Iterator[Callable[[], None]]:
    """Lock a study, since two runs would each spend its whole budget. Yields a check that the lock is still held."""
    busy = f"the study {name!r} is already running in {home.root}. Wait for it, or stop it."
    with ExitStack() as locks:
        for one in dict.fromkeys([home.local, home]):
            check = locks.enter_context(one.at(f"{study_folder(name)}/.lock").lock(busy))
        yield check


def is_locked(home: Home, file: str) -> bool:
    try:
        with home.at(file).lock("it is held"):
            return False
    except Busy:
        return True


@contextmanager
def working_in(home: Home) -> Iterator[None]:
    """Mark a job that writes to the home."""
    mark = f"jobs/{uuid.uuid4().hex}.lock"
    with ExitStack() as marks:
        for one in dict.fromkeys([home.local, home]):
            with one.at(_GATE).lock():
                marks.callback(_unmark, one, mark)
                marks.enter_context(one.at(mark).lock())
        yield


def _unmark(home: Home, mark: str) -> None:
    with suppress(InputError, Unavailable):  # The next job that finds it free removes it.
        home.at(mark).remove()


@contextmanager
def holding_jobs_back(home: Home) -> Iterator[bool]:
    """Keep new jobs waiting, and yield whether any is running."""
    with ExitStack() as gates:
        for one in (parts := dict.fromkeys([home.local, home])):
            gates.enter_context(one.at(_GATE).lock())
        yield any(map(_has_jobs, parts))


def _has_jobs(home: Home) -> bool:
    for mark in home.temporary("jobs", ".lock"):
        if is_locked(home, mark):
            return True
        home.at(mark).remove()
    return False
