"""The bytes that a study adds to the home, and refusing one that its disk cannot hold."""

import shutil

from cbm.errors import InputError
from orchestration.planning.plan import Plan
from orchestration.progress import in_units
from workloads.encoders.info import stored_bytes
from workloads.features.encoding import EncodeJob
from workloads.storage import Home, storage
from workloads.storage.disk import nearest_existing

_TAR_BYTES_PER_IMAGE = 1700
"""What a shard adds to each image: two tar headers, the JSON member, and padding."""


def feature_bytes(plan: Plan, encoder: str, jobs: list[EncodeJob]) -> int:
    return sum(job.rows(kind) * stored_bytes(plan.shapes[encoder], kind) for job in jobs for kind in job.inputs)


def needed_bytes(plan: Plan) -> int:
    """The size of the shards, features and downloads to come, without the features of datasets that are waiting."""
    unpacked = [listing for name, listing in plan.listings.items() if name not in plan.manifests]
    shards = sum(int(listing.sizes.sum()) + _TAR_BYTES_PER_IMAGE * len(listing.paths) for listing in unpacked)
    features = sum(feature_bytes(plan, name, plan.jobs(name)) for name in plan.wanted if isinstance(name, str))
    return shards + features + 2 * _archive_bytes(plan)  # An archive's images are kept twice: unpacked, and in shards.


def _archive_bytes(plan: Plan) -> int:
    sources = list(filter(None, (plan.locations[name].missing_images(plan.home) for name in plan.waiting)))
    local = sum(storage(archive).state().size for source in sources for archive in source.archives)
    return local + 10**6 * sum(source.download.megabytes or 0 for source in sources if source.download)


def free_bytes(home: Home) -> int:
    return shutil.disk_usage(nearest_existing(home.on_disk(""))).free


def check_disk(plan: Plan) -> None:
    """Refuse a study that surely cannot fit on the disk. Until the plan is exact, stored files may be reused."""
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
        tokens = any(kind.startswith(("tokens", "values")) for kinds in plan.used_encoders.values() for kind in kinds)
        raise InputError(
            f"the study needs {in_units(needed)} more in {home.root}, whose disk has {in_units(free)} free. "
            "Give another --home, or store less with `shots` or `class_counts`"
            + (", or with a method's `patch_grid`." if tokens else ".")
        )


def _reusable(home: Home) -> int:
    files = (path for folder in ("shards", "features") for path in home.on_disk(folder).rglob("[!.]*"))
    return sum(path.stat().st_size for path in files)
