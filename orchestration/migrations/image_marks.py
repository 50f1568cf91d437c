"""Earlier releases packed 16-bit images and transparent drawings without the marks that now say how to read them.

Planning and packing look manifests up through `current_manifest`, so that shards with such images are not reused.
"""

import logging

from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest, cut_into_shards, find_manifest, manifest_names
from workloads.images.decoding import highest_value, needs_ground
from workloads.storage import Home

log = logging.getLogger(__name__)


def current_manifest(home: Home, listing: Listing, depth: int | None = None) -> Manifest | None:
    """The listing's manifest, unless one of its images lacks a mark. An older one's images are read once to see."""
    manifest = find_manifest(home, listing, depth)
    if not manifest or manifest.marked or manifest.depth or home.exists(note := f"checked/{manifest.name}.8-bit"):
        return manifest
    drawings_are_marked = manifest.name == manifest_names(listing).with_drawings
    # The second release's note rules out drawings and dark 16-bit images, so photographs need not be read again.
    passed_over = (".jpg", ".jpeg") if home.exists(f"checked/{manifest.name}") else ()

    def lacks_a_mark(rows: range) -> bool:
        images = listing.read([row for row in rows if not listing.paths[row].lower().endswith(passed_over)])
        return any(highest_value(one) is not None or (not drawings_are_marked and needs_ground(one)) for one in images)

    log.warning("An earlier cbmlab packed %s. Its images are checked once for any that it misread.", listing.root)
    if any(home.map(lacks_a_mark, cut_into_shards(listing), threads=8)):
        log.warning("%s has 16-bit images or transparent drawings, so they are packed and encoded again.", listing.root)
        return None
    home.write_bytes(note, b"")
    return manifest
