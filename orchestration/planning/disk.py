"""The bytes that a study adds to the home, and refusing one that its disk cannot hold."""

import shutil

from cbm.errors import InputError
from orchestration.planning.plan import Plan
from workloads.storage.home import Home
from workloads.storage.places import state

_TAR_BYTES_PER_IMAGE = 1700
"""Two headers, the JSON member, and padding."""


def needed_bytes(plan: Plan) -> int:
    """Shards, features and downloads. What is still to download is not drafted, so its features are left out."""
    unpacked = [listing for name, listing in plan.listings.items() if name not in plan.manifests]
    shards = sum(int(listing.sizes.sum()) + _TAR_BYTES_PER_IMAGE * len(listing.paths) for listing in unpacked)
    # An archive's images are kept twice: unpacked, and in shards.
    return shards + 2 * _archive_bytes(plan) + sum(map(plan.feature_bytes, plan.demands))


def _archive_bytes(plan: Plan) -> int:
    return sum(
        (ahead.download.megabytes or 0) * 10**6 if ahead.download else sum(state(a).size for a in ahead.archives)
        for ahead in plan.intake.awaited.values()
    )


def free_bytes(home: Home) -> int:
    root = home.on_disk("")
    return shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free


def check_disk(plan: Plan) -> None:
    """Refuses only what surely cannot fit, so it is worth asking again once the plan is exact."""
    home = plan.home
    if home.remote:
        if _archive_bytes(plan) > free_bytes(home):
            raise InputError(
                f"the study unpacks {in_units(_archive_bytes(plan))} in {home.local.root}, whose disk has "
                f"{in_units(free_bytes(home))} free. Set CBMLAB_CACHE to a folder on a larger one."
            )
        return
    needed, free = needed_bytes(plan), free_bytes(home)
    if needed > free and (plan.exact or needed > free + _reusable(home)):
        tokens = any(kind.startswith("tokens") for demand in plan.demands.values() for _, kind in demand.images)
        raise InputError(
            f"the study needs {in_units(needed)} more in {home.root}, whose disk has {in_units(free)} free. "
            "Give another --home, or store less with `shots` or `class_counts`"
            + (", or with coat-cbm's `patch_grid`." if tokens else ".")
        )


def _reusable(home: Home) -> int:
    files = (path for folder in ("shards", "features") for path in home.on_disk(folder).rglob("[!.]*"))
    return sum(path.stat().st_size for path in files)


def in_units(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
