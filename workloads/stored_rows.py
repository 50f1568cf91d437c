"""Reading some rows of a dataset's features, as they are asked for."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from cbm.errors import InputError
from cbm.interface import Input
from workloads.cards import Card, shape_of
from workloads.feature_store import Inventory, Piece
from workloads.home import Home
from workloads.manifests import Manifest
from workloads.node_cache import NodeCache

_READERS, _FEWEST_BYTES_FOR_READERS = 8, 2**24


class StoredRows:
    """A row's place follows from the manifest, so the order in which shards were encoded plays no part.

    Files are read by ranges and not mapped, so a process holds only the rows that it is using.
    """

    def __init__(self, home: Home, card: Card, kind: Input, manifest: Manifest, rows: np.ndarray) -> None:
        self.shape = (len(rows), *shape_of(card.shapes, kind))
        self._home, self._cache, self._row_bytes = home, NodeCache.of(home), 2 * math.prod(self.shape[1:])
        self._pieces: list[Piece] = []
        self._piece_N, self._place_N = np.full(len(rows), -1), np.zeros(len(rows), int)
        inventory, shard_N = Inventory(home, card, kind), manifest.shard_of(rows)
        for members in _runs(np.argsort(shard_N, kind="stable"), shard_N):
            shard = shard_N[members[0]]
            offsets = rows[members] - manifest.starts[shard]
            for piece in inventory.pieces(manifest.shards[shard]):
                places = np.searchsorted(piece.offsets, offsets)
                held = piece.offsets.take(places, mode="clip") == offsets
                self._piece_N[members[held]], self._place_N[members[held]] = len(self._pieces), places[held]
                self._pieces.append(piece)
            if (self._piece_N[members] < 0).any():
                raise InputError(
                    f"{home.root} lacks {kind} features of the shard {manifest.shards[shard]}. Run the study again."
                )

    def __getitem__(self, index_B: Tensor, /) -> Tensor:
        batch = torch.empty((len(index_B), *self.shape[1:]), dtype=torch.float16)
        piece_B, place_B = self._piece_N[index_B.numpy()], self._place_N[index_B.numpy()]
        target, size = batch.numpy().reshape(-1).view(np.uint8).data, self._row_bytes
        # Rows that follow each other, both in a file and in the batch, take one read.
        firsts = np.flatnonzero((np.diff(piece_B, prepend=-1) != 0) | (np.diff(place_B, prepend=-2) != 1))
        ends = np.append(firsts[1:], len(index_B))

        def read(runs: np.ndarray) -> None:
            piece = self._pieces[piece_B[firsts[runs[0]]]]
            file = self._cache.open(piece.name)
            try:
                for first, end in zip(firsts[runs].tolist(), ends[runs].tolist(), strict=True):
                    left, position = target[first * size : end * size], piece.first_byte + int(place_B[first]) * size
                    while len(left):
                        if not (count := os.preadv(file, [left], position)):
                            raise self._home.damaged(piece.name, "it is cut short")
                        left, position = left[count:], position + count
            finally:
                os.close(file)

        by_piece = _runs(np.argsort(piece_B[firsts], kind="stable"), piece_B[firsts])
        if batch.nbytes < _FEWEST_BYTES_FOR_READERS:
            list(map(read, by_piece))
        else:
            with ThreadPoolExecutor(_READERS) as readers:
                list(readers.map(read, by_piece))
        return batch


def _runs(order: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """Cut an order wherever the value changes."""
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else []
