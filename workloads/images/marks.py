"""The marks that are packed after an image's last byte, to say how to decode it where that is in doubt.

Shards, features, detections and trials are named by the packed bytes. So when an image is decoded in another way, they
are made again rather than reused. Other programs' decoders ignore a mark.
"""

import hashlib

from workloads.images.depths import LEAST_BITS, MOST_BITS, Depth

CORRECTED = b"\ncbmlab pixels 2\n"
"""Follows a drawing that gets a ground. In older shards it also follows a 16-bit image that was scaled by itself."""
OF_DEPTH = {depth: b"\ncbmlab depth %d\n" % depth for depth in range(LEAST_BITS, MOST_BITS + 1)}
"""Follows a 16-bit image, and gives its dataset's depth."""
_DEPTHS: dict[bytes, Depth] = {CORRECTED: "each", **{mark: depth for depth, mark in OF_DEPTH.items()}}


def marked_depth(image: bytes) -> Depth:
    """The depth that an image was packed with. With no mark, it is the full 16 bits."""
    return _DEPTHS.get(_mark(image), MOST_BITS)


def unmarked(image: bytes) -> bytes:
    return image.removesuffix(_mark(image))


def possible_hashes(image: bytes) -> list[str]:
    """Each SHA-256 that a manifest may have for an image. The first is that of its bytes with no mark."""
    plain, hashes = hashlib.sha256(unmarked(image)), []
    for mark in (b"", *_DEPTHS):
        (marked := plain.copy()).update(mark)
        hashes.append(marked.hexdigest())
    return hashes


def _mark(image: bytes) -> bytes:
    return next(filter(image.endswith, _DEPTHS), b"")
