"""Listing a home's studies, forgetting one, and removing what none of them uses."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from cbm.errors import InputError, suggestion
from orchestration.housekeeping.usage import bytes_of, removable, used_by
from orchestration.search.cells import StoredStudy
from orchestration.search.history import read_histories
from orchestration.search.run_state import RunState, holding_jobs_back, is_locked, read_state, study_folder, study_lock
from orchestration.tracking.tracker import Tracker
from workloads.storage import Home

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    name: str
    state: Literal["running", "interrupted", "finished"]
    bytes: int
    """All that it uses, also what it shares with other studies."""
    rows: int
    rows_done: int
    progress: str | None


def _studies(home: Home, only: str | None = None) -> dict[str, tuple[StoredStudy | None, RunState | None]]:
    """Each study by name, with its cells if they are stored, and its last run's state if that has not ended."""
    found = {}
    for folder in home.names("studies"):
        study, state = home.find(f"{folder}/study.json", StoredStudy), read_state(home, folder)
        if known := study or state:
            found[known.name] = study, state
    if only is not None and only not in found:
        hint = suggestion(only, found) if found else "Give its --home."
        raise InputError(f"{home.root} holds no study named {only!r}. {hint}")
    return found if only is None else {only: found[only]}


def statuses(home: Home, only: str | None = None) -> list[Status]:
    found, files = [], removable(home)
    for name, (study, state) in sorted(_studies(home, only).items()):
        left = [any(history.fits_left()) for history in read_histories(home, study)] if study else []
        used = [file for own in (used_by(home, study) if study else ()) for file in files.get(own, ())]
        size = sum(bytes_of(*file) for file in used) + sum(one.size for one in home.files(study_folder(name)).values())
        running = False
        with suppress(InputError):  # In a read-only home the lock cannot be tried.
            running = state is not None and is_locked(home, f"{study_folder(name)}/.lock")
        standing: Literal["interrupted", "finished"] = "interrupted" if state or any(left) else "finished"
        found.append(
            Status(
                name,
                "running" if running else standing,
                size,
                len(left),
                left.count(False),
                str(state) if state else None,
            )
        )
    return found


def delete_study(home: Home, name: str) -> None:
    """Forget a study, and move its runs to MLflow's deleted ones. What it stored stays until `collect_garbage`."""
    study, _ = _studies(home, name)[name]
    with study_lock(home, name):
        if study:
            try:
                Tracker(home, study).forget()
            except InputError as error:
                log.warning("Its runs stay in MLflow: %s", error)
        for file in sorted(home.names(study_folder(name)), key=lambda file: not file.endswith("study.json")):
            home.at(file).remove()
    home.at(study_folder(name)).remove()


def collect_garbage(home: Home, remove: bool) -> dict[str, tuple[int, int]]:
    """The number and bytes of what no study uses, by the home's folder. With `remove`, that is deleted."""
    if not home.path("").is_dir():
        return {}
    with holding_jobs_back(home) as busy:
        studies = _studies(home)
        if busy:
            raise InputError(f"a job is running in {home.root}, and may need any file. Try again when it has ended.")
        used = set[str]().union(*(used_by(home, study) for study, _ in studies.values() if study))
        kept: tuple[str, ...] = ()
        if stopped := [name for name, (_, state) in studies.items() if state]:
            # Such a study may have been given new data, of which its stored cells say nothing.
            kept = ("shards/", "features/", "sources/", "downloads/", "cache/checkpoints/")
            log.warning("%s was interrupted, so all images and features stay. Finish or delete it.", ", ".join(stopped))
        unused = [
            file
            for name, own in removable(home).items()
            if name not in used and not name.startswith(kept)
            for file in own
        ]
        counts, sizes = Counter[str](), Counter[str]()
        # Records go before their models, so that one is never left without the other if this is stopped.
        for part, name in sorted(unused, key=lambda file: file[1]):
            counts[folder := name.partition("/")[0]] += 1
            sizes[folder] += bytes_of(part, name)
            if remove:
                part.at(name).remove()
    return {folder: (counts[folder], sizes[folder]) for folder in counts}
