"""Listing a home's studies, forgetting one, and removing what none of them uses."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from cbm.errors import InputError, suggestion
from orchestration.housekeeping.leftovers import tidy
from orchestration.migrations.unlisted_work import BEFORE_UPGRADE, WHY_KEPT, keep_unlisted_work
from orchestration.search.cells import StoredStudy
from orchestration.search.history import read_histories
from orchestration.search.run_state import RunState, holding_jobs_back, is_locked, read_state, study_folder, study_lock
from orchestration.tracking.tracker import Tracker
from orchestration.usage import Prepared, bytes_of, read_prepared, removable, used_by
from workloads.storage import Home

log = logging.getLogger(__name__)

State = Literal["prepared", "running", "interrupted", "finished"]


@dataclass(frozen=True)
class Status:
    name: str
    state: State
    bytes: int
    """The size of its files, including those that it shares with other studies."""
    rows: int
    rows_done: int
    progress: str | None


@dataclass(frozen=True)
class _Known:
    """What the home has of a study."""

    study: StoredStudy | None
    """Its cells, once a run has stored them."""
    state: RunState | None
    """The state of its last run, if that has not ended."""
    prepared: list[Prepared]

    def used(self, home: Home) -> set[str]:
        return (used_by(home, self.study) if self.study else set[str]()).union(*(one.files for one in self.prepared))


def _studies(home: Home, only: str | None = None) -> dict[str, _Known]:
    found = {}
    for folder in home.hashed("studies"):
        study, state = home.find(f"{folder}/study.json", StoredStudy), read_state(home, folder)
        prepared = read_prepared(home, folder)
        if named := study or state or next(iter(prepared), None):
            found[named.name] = _Known(study, state, prepared)
    if only is not None and only not in found:
        hint = suggestion(only, found) if found else "Give its --home."
        raise InputError(f"{home.root} holds no study named {only!r}. {hint}")
    return found if only is None else {only: found[only]}


def statuses(home: Home, only: str | None = None) -> list[Status]:
    found, files = [], removable(home)
    for name, known in sorted(_studies(home, only).items()):
        study, state = known.study, known.state
        left = [any(history.fits_left()) for history in read_histories(home, study)] if study else []
        used = [file for own in known.used(home) for file in files.get(own, ())]
        size = sum(bytes_of(*file) for file in used) + sum(one.size for one in home.files(study_folder(name)).values())
        running = False
        with suppress(InputError):  # In a read-only home the lock cannot be tried.
            running = state is not None and is_locked(home, f"{study_folder(name)}/.lock")
        standing: State = "interrupted" if state or any(left) else "finished" if study else "prepared"
        progress = str(state) if state else None
        found.append(Status(name, "running" if running else standing, size, len(left), left.count(False), progress))
    return found


def delete_study(home: Home, name: str) -> None:
    """Forget a study, and move its runs to MLflow's deleted ones. What it stored stays until `collect_garbage`."""
    folder, parts = study_folder(name), dict.fromkeys([home.local, home])
    if home.path("").is_dir():
        tidy(home)
    # A deletion that was stopped leaves a folder that no longer says whose it is.
    known = _studies(home, None if any(part.exists(folder) for part in parts) else name).get(name)
    keep_unlisted_work(home)
    with study_lock(home, name):
        if known and known.study:
            try:
                Tracker(home, known.study).forget()
            except InputError as error:
                log.warning("The study's runs could not be removed from MLflow: %s", error)
        for file in sorted(home.names(folder), key=lambda file: not file.endswith("study.json")):
            home.at(file).remove()
    for part in parts:
        part.at(folder).remove()


def collect_garbage(home: Home, remove: bool) -> dict[str, tuple[int, int]]:
    """Count the files that no study uses, and their bytes, in each of the home's folders. `remove` deletes them."""
    if not home.path("").is_dir():
        return {}
    if remove:
        tidy(home)
    with holding_jobs_back(home) as busy:
        if busy:
            raise InputError(f"a job is running in {home.root}, and may need any file. Try again when it has ended.")
        keep_unlisted_work(home)
        studies = _studies(home)
        used = set[str]().union(*(known.used(home) for known in studies.values()))
        kept: tuple[str, ...] = ()
        if stopped := [name for name, known in studies.items() if known.state]:
            # Such a study may have been given new data, of which its stored cells say nothing.
            kept = ("shards/", "features/", "sources/", "downloads/", "cache/checkpoints/")
            log.warning("%s was interrupted, so all images and features stay. Finish or delete it.", ", ".join(stopped))
        if BEFORE_UPGRADE in studies:
            log.warning(WHY_KEPT)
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
