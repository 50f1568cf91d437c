"""Reading some of a dataset's images out of its shards, in any order."""

import hashlib
import tarfile
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cbm.errors import InputError
from workloads.datasets.manifests import Manifest
from workloads.datasets.shards import shard_file
from workloads.images.decoding import Geometry, decode
from workloads.storage import Home


def read_images(home: Home, manifest: Manifest, rows: Sequence[int] | np.ndarray) -> list[Image.Image]:
    def read(row: int, shard: int) -> Image.Image:
        name = shard_file(manifest.shards[shard])
        spans, place = _spans(home, name), row - manifest.starts[shard]
        data = home.at(name).read_range(*spans[place]) if place < len(spans) else b""
        if hashlib.sha256(data).hexdigest() != manifest.hashes[row]:
            _spans.cache_clear()
            raise home.damaged(name, "its samples are not those that were packed")
        try:
            return decode(data)
        except ValueError as error:
            raise InputError(f"image {place + 1} of the shard {home.path(name)} cannot be decoded: {error}.") from error

    return home.map(read, rows, manifest.shard_of(np.asarray(rows, int)), threads=torch.get_num_threads())


class PixelRows:
    """A dataset's images as the encoder is shown them, read on demand. Each row is height × width × 3 bytes."""

    def __init__(self, home: Home, manifest: Manifest, rows: np.ndarray, geometry: Geometry) -> None:
        self._home, self._manifest, self._rows, self._geometry = home, manifest, rows, geometry
        self.shape = (len(rows), *self[torch.arange(1)].shape[1:])

    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        parts = (read_images(self._home, self._manifest, self._rows[part.numpy()]) for part in index_B.split(64))
        return torch.from_numpy(np.stack([np.asarray(self._geometry(image)) for part in parts for image in part]))


@lru_cache(maxsize=2**13)
def _spans(home: Home, name: str) -> list[tuple[int, int]]:
    """The byte offset and length of each image in a shard."""
    try:
        with home.path(name).open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
            return [(member.offset_data, member.size) for member in tar if not member.name.endswith(".json")]
    except (FileNotFoundError, tarfile.TarError) as error:
        raise home.damaged(name, "it is missing or cut short") from error
