"""What `cbmlab pack` and `cbmlab encode` have made for a study. It stays until that study is deleted."""

from collections.abc import Iterator

from orchestration.planning.plan import Plan
from orchestration.planning.resolving import source_in
from orchestration.usage import keep_files
from workloads.datasets.shards import shard_file
from workloads.truth.joined import labels_file


def keep_prepared(plan: Plan) -> None:
    """Keep the plan's images and features from `gc`. That covers each whose name is known, even before it is made."""
    keep_files(plan.home, plan.study.name, set(_files_of(plan)))


def _files_of(plan: Plan) -> Iterator[str]:
    yield from filter(None, (source_in(plan.home, listing) for listing in plan.listings.values()))
    yield from (labels_file(cell.slice.labels.name) for cell in plan.listed if cell.slice.labels)
    # A bank may be generated from embeddings that no cell reads.
    folders = {(name, f"{one.info.id}/embedding") for name in plan.manifests for one in plan.encoders.values()}
    for use, wanted in plan.wanted.items():
        if info := plan.info(use):
            folders |= {(name, f"{info.id}/{kind}") for name, kind in wanted.images}
    for name, manifest in plan.manifests.items():
        yield from map(shard_file, manifest.shards)
        yield from (f"features/{folder}/{shard}" for own, folder in folders if own == name for shard in manifest.shards)
