"""Earlier releases kept no record of a drawn split. Planning recovers it from the manifests of their studies."""

from itertools import chain

from orchestration.search.cells import stored_studies
from workloads.datasets.kept_splits import KeptImage
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import has_manifest, manifest_names, read_manifest, read_paths
from workloads.datasets.sampling import sides_of
from workloads.images.marks import possible_hashes
from workloads.storage import Home

_COMPARED = 8
"""The number of images whose bytes are compared, to tell whether a manifest is of the same dataset."""


def inherited_split(home: Home, dataset: str, listing: Listing, seed: int) -> dict[str, KeptImage]:
    """The split of the stored manifest that is most like the listing, and of whose images it has more than half."""
    rows, own_names, found = {path: row for row, path in enumerate(listing.paths)}, manifest_names(listing), []
    cells = (cell for study in stored_studies(home) if study.seed == seed for cell in study.cells)
    folder = own_names.plain.rpartition("-")[0]
    names = {c.setup.manifest for c in cells if c.dataset == dataset or c.setup.manifest.rpartition("-")[0] == folder}
    for name in sorted(name for name in names if has_manifest(home, name)):
        paths = read_paths(home, name)
        manifest, shared = read_manifest(home, name), [old for old, path in enumerate(paths) if path in rows]
        if 2 * len(shared) > len(paths) and set(manifest.splits) - {"test"} == set(listing.splits) - {"test"}:
            some = shared[:: -(-len(shared) // _COMPARED)]
            hashes = map(possible_hashes, listing.read(sorted(rows[paths[old]] for old in some)))
            if set(chain(*hashes)) & set(manifest.hashes[some]):
                likeness = name in own_names, len(shared), -len(paths)
                found.append((likeness, paths, manifest))
    if not found:
        return {}
    _, paths, manifest = max(found, key=lambda one: one[0])
    images = zip(paths, manifest.hashes, sides_of(manifest, seed).tolist(), strict=True)
    return {path: KeptImage(None, sha256, side) for path, sha256, side in images}
