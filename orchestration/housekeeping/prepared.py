"""What `cbmlab pack` and `cbmlab encode` have made for a study. It stays until that study is deleted."""

from collections.abc import Iterator
from contextlib import suppress

from cbm.errors import InputError
from orchestration.housekeeping.usage import removable, used_by
from orchestration.planning.plan import Plan
from orchestration.planning.resolving import source_in
from orchestration.search.cells import StoredStudy
from orchestration.search.run_state import study_folder
from workloads.datasets.shards import shard_file
from workloads.storage import Home, Value, digest
from workloads.truth.joined import labels_file

BEFORE_UPGRADE = "before-upgrade"
"""The study that stands for whatever an earlier cbmlab packed or encoded without saying for which."""
_MIGRATED = "migrations/prepared"


class Prepared(Value):
    """Some of a study's files, by the names that `removable` gives them. Each command adds a list of its own."""

    FORMAT = "prepared"
    name: str
    files: tuple[str, ...]


def read_prepared(home: Home, folder: str) -> list[Prepared]:
    return home.read_all([name for name in home.hashed(folder) if name.startswith(f"{folder}/prepared-")], Prepared)


def keep_prepared(plan: Plan) -> None:
    """Keep from `gc` the plan's images and features, as far as their names are known, made yet or not."""
    _keep(plan.home, plan.study.name, set(_files_of(plan)))


def keep_earlier_work(home: Home) -> None:
    """Once for each home, give the shards and features that no study uses to the study `BEFORE_UPGRADE`.

    Earlier versions left no list of what `pack` and `encode` had made. Call this before a home is changed.
    """
    if home.exists(_MIGRATED):
        return
    unused = {name for name in removable(home) if name.startswith(("shards/", "features/", "sources/"))}
    for folder in home.hashed("studies"):
        with suppress(InputError):  # Nothing says what a damaged study uses, so that is kept too.
            unused -= used_by(home, home.read(f"{folder}/study.json", StoredStudy))
    if any(not name.startswith("sources/") for name in unused):
        _keep(home, BEFORE_UPGRADE, unused)
    home.write_bytes(_MIGRATED, b"")


def _keep(home: Home, study: str, files: set[str]) -> None:
    folder = study_folder(study)
    if new := sorted(files.difference(*(one.files for one in read_prepared(home, folder)))):
        home.write(f"{folder}/prepared-{digest(new)}.json", Prepared(name=study, files=tuple(new)))


def _files_of(plan: Plan) -> Iterator[str]:
    yield from filter(None, (source_in(plan.home, listing) for listing in plan.listings.values()))
    yield from (labels_file(cell.slice.labels.name) for cell in plan.cells if cell.slice.labels)
    # A bank may be generated from embeddings that no cell reads.
    folders = {(name, f"{one.info.id}/embedding") for name in plan.manifests for one in plan.encoders.values()}
    for use, wanted in plan.wanted.items():
        if info := plan.info(use):
            folders |= {(name, f"{info.id}/{kind}") for name, kind in wanted.images}
    for name, manifest in plan.manifests.items():
        yield from map(shard_file, manifest.shards)
        yield from (f"features/{folder}/{shard}" for own, folder in folders if own == name for shard in manifest.shards)
