"""Finding the test images that repeat an image of training or validation, exactly or nearly."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from workloads.datasets.manifests import Manifest
from workloads.datasets.repeats import Repeats
from workloads.datasets.shard_rows import read_images
from workloads.storage import Home

_NEAR = 0.7
"""The greatest distance of a candidate, as a share of the median distance between the seen images of its class."""
_ALIKE, _SIDE = 0.985, 24
"""A candidate is a near repeat if thumbnails with this side correlate more than this."""
_BLOCK = 2048


def find_repeats(
    home: Home, manifest: Manifest, seen: np.ndarray, test: np.ndarray, vectors: Callable[[np.ndarray], Tensor] | None
) -> Repeats:
    """The test rows whose bytes are those of a `seen` row, or that are nearly the same picture as one of their class.

    Vectors only find candidates. Pixels decide, since an encoder also puts distinct images of a class very close.
    """
    hashes = set(manifest.hashes[seen])
    exact_N, near = np.array([sha256 in hashes for sha256 in manifest.hashes[test]], bool), []
    for label in np.intersect1d(manifest.labels[test[~exact_N]], manifest.labels[seen]) if vectors else ():
        assert vectors
        places, rows = np.flatnonzero((manifest.labels[test] == label) & ~exact_N), seen[manifest.labels[seen] == label]
        earlier_XE, tested_YE = (normalize(vectors(own).double(), dim=1) for own in (rows, test[places]))
        reach = _NEAR * torch.pdist(earlier_XE[:_BLOCK]).nanmedian().nan_to_num(torch.inf)
        for start in range(0, len(places), _BLOCK):
            distances_Y, nearest_Y = torch.cdist(tested_YE[start : start + _BLOCK], earlier_XE).min(1)
            close = (distances_Y <= reach).nonzero()[:, 0].tolist()
            near += [
                int(places[start + y])
                for y in close
                if _alike(home, manifest, test[places[start + y]], rows[nearest_Y[y]])
            ]
    return Repeats(exact=tuple(np.flatnonzero(exact_N).tolist()), near=tuple(sorted(near)))


def _alike(home: Home, manifest: Manifest, *rows: int) -> bool:
    """Whether two images are one picture, but for its size, compression, brightness or being mirrored."""
    small = (np.asarray(image.resize((_SIDE, _SIDE)), float) for image in read_images(home, manifest, rows))
    first, second = (pixels - pixels.mean((0, 1)) for pixels in small)
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(max((first * second).sum(), (first * second[:, ::-1]).sum()) > _ALIKE * lengths)
