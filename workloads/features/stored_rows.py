"""Reading some rows of a dataset's features, as they are asked for."""

import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from cbm.errors import Damaged, InputError
from cbm.inputs import Input
from workloads.datasets.manifests import Manifest
from workloads.encoders.info import EncoderInfo, shape_of
from workloads.features.store import FeatureFile, Inventory
from workloads.storage import Home, Place, storage
from workloads.storage.home import READERS
from workloads.storage.node_cache import NodeCache

_FEWEST_BYTES_FOR_READERS = 2**24


class StoredRows:
    """Some rows of a dataset's stored features, read on demand.

    A row's place follows from the manifest, so the order in which shards were encoded plays no part.
    Files are read by ranges and not mapped, so a process holds only the rows that it is using. Each row is checked
    against its checksum when it is first read.
    """

    def __init__(self, home: Home, info: EncoderInfo, kind: Input, manifest: Manifest, rows: np.ndarray) -> None:
        self.shape = (len(rows), *shape_of(info.shapes, kind))
        self._remote, self._cache, self._row_bytes = home.remote, NodeCache.of(home), 2 * math.prod(self.shape[1:])
        self._files: list[FeatureFile] = []
        self._file_N, self._place_N = np.full(len(rows), -1), np.zeros(len(rows), int)
        self._checked_N = np.zeros(len(rows), bool)
        inventory, shard_N = Inventory(home, info, kind), manifest.shard_of(rows)
        groups = _runs(np.argsort(shard_N, kind="stable"), shard_N)
        found = home.map(inventory.files, (manifest.shards[shard_N[group[0]]] for group in groups))
        for members, files in zip(groups, found, strict=True):
            shard = shard_N[members[0]]
            offsets = rows[members] - manifest.starts[shard]
            for stored in files:
                places = np.searchsorted(stored.offsets, offsets)
                held = stored.offsets.take(places, mode="clip") == offsets
                self._file_N[members[held]], self._place_N[members[held]] = len(self._files), places[held]
                self._files.append(stored)
            if (self._file_N[members] < 0).any():
                raise InputError(
                    f"{home.root} lacks {kind} features of the shard {manifest.shards[shard]}. Run the study again."
                )
        self.precisions = {self._files[place].precision for place in np.unique(self._file_N)} - {""}
        """The kinds of number in which these rows were computed."""

    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        batch, index = torch.empty((len(index_B), *self.shape[1:]), dtype=torch.float16), index_B.numpy()
        file_B, place_B, checked_B = self._file_N[index], self._place_N[index], self._checked_N[index]
        target, size = batch.numpy().reshape(-1).view(np.uint8).data, self._row_bytes
        # Rows that follow each other, both in a file and in the batch, take one read.
        firsts = np.flatnonzero((np.diff(file_B, prepend=-1) != 0) | (np.diff(place_B, prepend=-2) != 1))
        starts, ends = firsts.tolist(), [*firsts[1:].tolist(), len(index_B)]
        files, places, checked = file_B.tolist(), place_B.tolist(), checked_B.tolist()

        def read(runs: np.ndarray) -> None:
            ranges = [(starts[run], ends[run]) for run in runs.tolist()]
            stored = self._files[files[ranges[0][0]]]
            spans = [(stored.first_byte + places[a] * size, target[a * size : b * size]) for a, b in ranges]
            fresh = [row for a, b in ranges for row in range(a, b) if not checked[row]]

            def is_whole(file: Place) -> bool:
                return storage(file).read_into(spans) and all(
                    zlib.crc32(target[row * size : (row + 1) * size]) == stored.checksums[places[row]] for row in fresh
                )

            with suppress(FileNotFoundError):
                if copy := self._cache.copy(stored.file, stored.state):
                    if is_whole(copy):
                        return
                    with FileLock(copy.with_name(".lock")):
                        copy.unlink()
            with suppress(FileNotFoundError):
                if is_whole(stored.file):
                    return
            raise Damaged(stored.file, "its rows are not those that were stored")

        by_file = _runs(np.argsort(file_B[firsts], kind="stable"), file_B[firsts])
        if len(by_file) > 1 and (batch.nbytes >= _FEWEST_BYTES_FOR_READERS or (self._remote and not checked_B.all())):
            with ThreadPoolExecutor(READERS) as readers:
                list(readers.map(read, by_file))
        else:
            list(map(read, by_file))
        self._checked_N[index] = True
        return batch


def _runs(order: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """Split the indices in `order` into runs that have equal `values`."""
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else []
