"""The stage that checks the packed images, the encoders and MLflow before hours are spent on encoding."""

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
        whole, manifest, paths = plan.whole(name), plan.manifests[name], plan.listings[name].paths
        for split, rows, others, where in (
            ("val", whole.val, whole.train, "train"),
            ("test", whole.test, np.union1d(whole.train, whole.val), "train or val"),
        ):
            if len(repeats := manifest.repeating(rows, manifest.hashes[others])):
                repeated = f"{len(repeats)} of the {split} images are also in {where}"
                plan.warn(f"{name}: {repeated}, such as {paths[repeats[0]]!r}.", name)
        for pool in {cell.pool for cell in plan.cells if cell.pool and cell.dataset == name}:
            if len(repeats := manifest.repeating(whole.test, plan.manifests[pool].hashes)):
                raise InputError(
                    f"datasets.{name}.pool holds {len(repeats)} of the test images, such as {paths[repeats[0]]!r}. "
                    "Remove them from it."
                )
