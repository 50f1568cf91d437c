"""The stage that finds what must stop a study, or be warned of, before hours are spent on encoding."""

import numpy as np

from cbm.errors import InputError
from orchestration.planning.plan import Plan
from orchestration.planning.resolving import resolve, store_study
from orchestration.runtime.runner import Runner
from orchestration.tracking.store import open_experiment


def run(plan: Plan, runner: Runner) -> None:
    _check_repeats(plan)
    study = resolve(plan)  # Refuses two names for the same weights.
    open_experiment(plan.home, plan.study.name)  # Refuses a wrong tracking address.
    if not plan.home.exists(f"{study.folder}/study.json"):
        store_study(plan, study)  # So that its leaderboard can be read while it encodes.


def _check_repeats(plan: Plan) -> None:
    """Warn of images that two splits share, as published splits do, and refuse a pool that holds test images."""
    for name in plan.study.datasets:
        whole, hashes = plan.whole(name), plan.manifests[name].hashes
        seen = set(hashes[whole.train])
        for split, rows, earlier in (("val", whole.val, "train"), ("test", whole.test, "train or val")):
            if len(repeats := _among(rows, hashes, seen)):
                example = plan.listings[name].paths[repeats[0]]
                repeated = f"{len(repeats)} of the {split} images are also in {earlier}"
                plan.warn(f"{name}: {repeated}, such as {example!r}.", name)
            seen.update(hashes[rows])
        for pool in {cell.pool for cell in plan.cells if cell.pool and cell.dataset == name}:
            if len(repeats := _among(whole.test, hashes, set(plan.manifests[pool].hashes))):
                raise InputError(
                    f"datasets.{name}.pool holds {len(repeats)} of the test images, such as "
                    f"{plan.listings[name].paths[repeats[0]]!r}. Remove them from it."
                )


def _among(rows: np.ndarray, hashes: np.ndarray, seen: set[str]) -> np.ndarray:
    return rows[np.array([sha256 in seen for sha256 in hashes[rows]], dtype=bool)]
