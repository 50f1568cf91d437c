"""A new identity for the images that the first release decoded wrongly, and for no others.

Shards, features, detections and trials are all named by the bytes that are packed. Such an image is packed with a mark
after its last byte, which decoders ignore, so nothing that was made from its wrong pixels is found again.
"""

import logging
from collections.abc import Sequence

from workloads.datasets.images import is_corrected
from workloads.datasets.listings import Listing
from workloads.storage import Home

log = logging.getLogger(__name__)

MARK = b"\ncbmlab pixels 2\n"


def as_packed(image: bytes) -> bytes:
    """An image's bytes, and then the mark if it needs one and has none yet."""
    return image + MARK if not image.endswith(MARK) and is_corrected(image) else image


def note_none_corrected(home: Home, manifest: str) -> None:
    with home.at(_note(manifest)).writing() as path:
        path.touch()


def none_corrected(home: Home, manifest: str, listing: Listing, shards: Sequence[range]) -> bool:
    """Whether no image of a manifest needs the mark. If the first release packed it, they are read once to see."""
    if home.exists(_note(manifest)):
        return True
    log.warning("Checking the images of %s, once, for any that an earlier cbmlab decoded as black.", listing.root)
    if any(home.map(lambda rows: any(map(is_corrected, listing.read(rows))), shards, threads=8)):
        log.warning("%s has such images. What was made from them is made again.", listing.root)
        return False
    note_none_corrected(home, manifest)
    return True


def _note(manifest: str) -> str:
    return f"checked/{manifest}"
