"""The stage that packs each dataset's images into shards, and stores its drawn split and concept labels."""

from collections.abc import Iterator

from orchestration.migrations.image_marks import current_manifest
from orchestration.planning.dataset_locations import naming_key
from orchestration.planning.plan import Plan
from orchestration.progress import in_units, progress
from orchestration.runtime.runner import Runner
from workloads.datasets.manifests import pack
from workloads.truth.joined import store_labels


def describe(plan: Plan) -> Iterator[str]:
    for name, listing in plan.listings.items():
        images, size = (0, 0) if name in plan.manifests else (len(listing.paths), listing.sizes.sum())
        counts = vars(plan.whole(name)) if name in plan.study.datasets else {}
        splits = " ({:,} classes; {:,} train, {:,} val, {:,} test)".format(*map(len, counts.values())) if counts else ""
        yield f"{name}: {images:,} images to pack, {in_units(size)}{splits}"
    for name, most in plan.waiting.items():
        yield f"{name}: at most {most.images:,} images to pack ({most.classes:,} classes)"


def run(plan: Plan, runner: Runner | None) -> None:
    for name, listing in plan.listings.items():
        # It is looked up again: datasets may share a pool, and a dataset that was just packed may give it a depth.
        depth = plan.depth_given(name)
        if (manifest := current_manifest(plan.home, listing, depth)) is None:
            with progress(f"Packing {name}", len(listing.paths), "images") as advance:
                manifest = pack(plan.home, listing, advance, depth)
        plan.manifests[name] = manifest
    for name, part in {cell.dataset: cell.slice for cell in plan.cells}.items():
        if part.kept_split:
            part.kept_split.store(part.listing, plan.manifests[name])
        if part.labels:
            with naming_key(name, "concept_points"):
                store_labels(plan.home, part.labels, part.listing)
