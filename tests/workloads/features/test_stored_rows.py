"""Parts of shards, coarser tokens, and the node's cache."""

import os

import numpy as np
import pytest
import torch
from generated import write_images

from cbm.errors import InputError
from orchestration.planning.missing_features import WantedFeatures, missing_jobs
from workloads.datasets import manifests
from workloads.encoders.encoder import Encoder, register
from workloads.encoders.info import EncoderRef
from workloads.features import stored_rows
from workloads.features.encoding import EncodingWorker
from workloads.features.stored_rows import StoredRows
from workloads.sources.image_folders import list_images
from workloads.storage import node_cache
from workloads.storage.home import Home

ALL = np.arange(96)


class Store:
    def __init__(self, home, images, encoder):
        self.home, self.manifest = home, manifests.pack(home, list_images(images))
        self.info = register(home, encoder)
        self.worker = EncodingWorker(home, EncoderRef(name=encoder, info=self.info), "cpu", batch_size=5, decoders=1)

    def encode(self, **rows_by_kind):
        demand = WantedFeatures({("d", kind): np.isin(ALL, rows) for kind, rows in rows_by_kind.items()})
        jobs = missing_jobs(self.home, demand, self.info, {"d": self.manifest})
        for job in jobs:
            self.worker.run(job)
        return sum(job.images for job in jobs)

    def read(self, kind, rows=ALL):
        return StoredRows(self.home, self.info, kind, self.manifest, np.array(rows))[torch.arange(len(rows))]


@pytest.fixture
def store(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setattr(manifests, "_MOST_IMAGES", 12)
    return lambda name: Store(Home(tmp_path / name), write_images(tmp_path / f"{name}-images"), tiny_encoder)


def test_only_the_rows_asked_for_are_encoded_and_none_twice(store, monkeypatch):
    whole, parts, seen = store("whole"), store("parts"), []
    whole.encode(pooled=ALL, tokens=ALL)
    images = Encoder.images
    monkeypatch.setattr(Encoder, "images", lambda *given: seen.extend(map(len, given[1])) or images(*given))
    assert parts.encode(pooled=[1, 7, 30], tokens=[7, 8]) == sum(seen) == 4
    with pytest.raises(InputError, match="lacks pooled features"):
        parts.read("pooled", [7, 8])
    assert parts.encode(pooled=[7, 30]) == 0
    assert parts.encode(pooled=ALL, tokens=[9, 50]) == 93 == sum(seen) - 4
    assert parts.encode(pooled=ALL) == 0
    for kind, rows in (("pooled", np.random.RandomState(0).permutation(96)), ("tokens", [50, 8, 8, 9, 7])):
        torch.testing.assert_close(parts.read(kind, rows), whole.read(kind)[rows], atol=4e-3, rtol=0)


def test_a_coarser_grid_is_the_mean_of_neighbouring_patches(store):
    one = store("one")
    one.encode(**{"tokens": ALL, "tokens-2": ALL})
    fine, coarse = one.read("tokens").float(), one.read("tokens-2").float()
    assert torch.equal(coarse[:, 0], fine[:, 0])
    expected = fine[:, 1:].reshape(96, 2, 2, 2, 2, -1).mean((2, 4)).flatten(1, 2)
    torch.testing.assert_close(coarse[:, 1:], expected, atol=4e-3, rtol=0)


def test_a_batch_that_overflows_the_device_goes_through_in_parts(home, tiny_encoder, monkeypatch):
    encoder = Encoder(home, tiny_encoder, torch.device("cpu"))
    pixels = list(np.random.RandomState(0).randint(0, 256, (2, 7, 32, 32, 3), dtype=np.uint8))
    roomy, tower, sizes, most = encoder.images(pixels, ["pooled"]), encoder.tower.forward, [], 3

    def cramped(images, wanted):
        sizes.append(len(images))
        if len(images) > most:
            raise torch.OutOfMemoryError
        return tower(images, wanted)

    monkeypatch.setattr(encoder.tower, "forward", cramped)
    torch.testing.assert_close(encoder.images(pixels, ["pooled"]), roomy, atol=4e-3, rtol=0)
    assert sizes == [14, 7, 3, 3, 3, 3, 2]
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        encoder.images(pixels, ["pooled"])


def test_tokens_beyond_the_nodes_cache_are_read_from_the_home(store, tmp_path, monkeypatch):
    one = store("one")
    one.encode(tokens=ALL, pooled=ALL)
    expected, limit = one.read("tokens"), 45_000
    monkeypatch.setenv("CBMLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CBMLAB_CACHE_GB", str(limit / 1e9))
    monkeypatch.setattr(stored_rows, "_FEWEST_BYTES_FOR_READERS", 0)

    def copies():
        return {path: path.stat() for path in (tmp_path / "cache").glob("*/[!.]*")}

    assert expected.nbytes > 2 * limit
    assert torch.equal(one.read("tokens"), expected)
    first = copies()
    assert limit / 2 < sum(stat.st_size for stat in first.values()) <= limit
    assert torch.equal(one.read("tokens"), expected)
    assert {path: stat.st_ino for path, stat in copies().items()} == {path: stat.st_ino for path, stat in first.items()}

    for path, stat in first.items():
        path.write_bytes(bytes(stat.st_size))
    assert torch.equal(one.read("tokens"), expected)
    assert not first.keys() & copies().keys()
    one.read("tokens")
    first = copies()

    for path in first:
        os.utime(path, (0, 0))
    one.read("pooled")
    assert sum(stat.st_size for stat in copies().values()) <= limit
    assert len(copies().keys() - first.keys()) == 8
    assert first.keys() - copies().keys()


def test_a_wrong_cache_size_is_refused(home, monkeypatch):
    monkeypatch.setenv("CBMLAB_CACHE_GB", "50GB")
    with pytest.raises(InputError, match="CBMLAB_CACHE_GB is '50GB'"):
        node_cache.NodeCache.of(home)
