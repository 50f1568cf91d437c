"""Whether a manifest that an earlier version packed has the images as they are read now."""

import logging
from collections.abc import Sequence

from workloads.datasets.listings import Listing
from workloads.images.decoding import highest_value, needs_ground
from workloads.storage import Home

log = logging.getLogger(__name__)


def note_current(home: Home, manifest: str) -> None:
    with home.at(_note(manifest)).writing() as path:
        path.touch()


def is_current(home: Home, manifest: str, listing: Listing, shards: Sequence[range], corrected: bool) -> bool:
    """Whether none of a manifest's images lacks its mark. Unless the home has a note of that, they are read to see.

    The manifest is one with no depth. `corrected` says that its drawings are marked.
    """
    if home.exists(_note(manifest)):
        return True
    # This older note rules out drawings and dark 16-bit images, so the photographs need not be read a second time.
    passed_over = (".jpg", ".jpeg") if home.exists(f"checked/{manifest}") else ()

    def lacks_a_mark(rows: range) -> bool:
        images = listing.read([row for row in rows if not listing.paths[row].lower().endswith(passed_over)])
        return any(highest_value(image) is not None or (not corrected and needs_ground(image)) for image in images)

    log.warning("Checking the images of %s, once, for any that an earlier cbmlab read otherwise.", listing.root)
    if any(home.map(lacks_a_mark, shards, threads=8)):
        log.warning("%s has 16-bit images or transparent drawings. What was made of them is made again.", listing.root)
        return False
    note_current(home, manifest)
    return True


def _note(manifest: str) -> str:
    return f"checked/{manifest}.8-bit"
