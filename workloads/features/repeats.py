"""Test images that repeat an image of training or validation, exactly or nearly."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from workloads.datasets.manifests import Manifest
from workloads.storage import Value

_NEAR = 0.45
"""How close a near repeat is, as a share of the usual distance from an earlier image to its nearest of its class."""
_BLOCK = 2048


class Repeats(Value):
    """Places in the test split."""

    exact: tuple[int, ...] = ()
    near: tuple[int, ...] = ()

    @property
    def places(self) -> list[int]:
        return [*self.exact, *self.near]


def find_repeats(
    manifest: Manifest, seen: np.ndarray, test: np.ndarray, vectors: Callable[[np.ndarray], Tensor] | None
) -> Repeats:
    """The test rows whose bytes are those of a `seen` row, or whose vector is very near one's of the same class.

    Nearness is relative, since encoders and datasets differ in how alike their distinct images are.
    """
    hashes = set(manifest.hashes[seen])
    exact_N = np.array([sha256 in hashes for sha256 in manifest.hashes[test]], bool)
    nearest_N, usual = torch.full((len(test),), torch.inf), [torch.zeros(0)]
    # Copies within training would make the usual distance nothing.
    distinct = np.sort(seen[np.unique(manifest.hashes[seen], return_index=True)[1]])
    for label in np.intersect1d(manifest.labels[test], manifest.labels[distinct]) if vectors else ():
        assert vectors
        places, rows = np.flatnonzero(manifest.labels[test] == label), distinct[manifest.labels[distinct] == label]
        earlier_XE, tested_YE = (normalize(vectors(own).double(), dim=1) for own in (rows, test[places]))
        nearest_N[places] = torch.cat(
            [torch.cdist(part, earlier_XE).amin(1) for part in tested_YE.split(_BLOCK)]
        ).float()
        if len(rows) > 1:
            usual.append(torch.cdist(earlier_XE[:_BLOCK], earlier_XE).kthvalue(2, dim=1).values.float())
    # The upper quartile, so that it is still that of distinct images where most have a near copy.
    reach = _NEAR * float(distances.quantile(0.75)) if len(distances := torch.cat(usual)) else 0
    near_N = (nearest_N.numpy() < reach) & ~exact_N
    return Repeats(exact=tuple(np.flatnonzero(exact_N).tolist()), near=tuple(np.flatnonzero(near_N).tolist()))
