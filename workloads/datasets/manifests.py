"""Packing a listing into shards, and the manifest that says where each image went."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workloads.datasets.corrected_images import MARK, as_packed, none_corrected, note_none_corrected
from workloads.datasets.listings import Listing
from workloads.datasets.shards import Sample, shard_file, write_shard
from workloads.storage import VERSIONS, Home, digest, named, storage
from workloads.storage.checksums import checked_json, parse_checked

_FEWEST_IMAGES, _MOST_IMAGES, _MOST_BYTES = 192, 1024, 2**28
_READERS, _FETCHERS = 8, 48


@dataclass(frozen=True, eq=False)
class Manifest:
    """A packed dataset. Its rows are those of its listing, and fill the shards in order."""

    name: str
    classes: tuple[str, ...]
    labels: np.ndarray
    splits: np.ndarray
    hashes: np.ndarray
    """Each image's SHA-256."""
    shards: tuple[str, ...]
    starts: np.ndarray
    """The first row of each shard, then the number of rows."""

    def shard_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def fingerprint(self, rows: np.ndarray) -> str:
        """A hash of these images and their class names, in order, and of nothing else."""
        return digest(self.hashes[rows].tolist(), np.array(self.classes)[self.labels[rows]].tolist())


def manifest_name(listing: Listing, corrected: bool = False) -> str:
    return named(listing.root.name, VERSIONS["manifest"], listing.signature, *["corrected"] * corrected)


def find_manifest(home: Home, listing: Listing) -> Manifest | None:
    """The listing's manifest, if it was packed and all of its shards are still there."""
    if not home.exists(_file(name := manifest_name(listing, corrected=True))):
        name = manifest_name(listing)
        if not home.exists(_file(name)) or not none_corrected(home, name, listing, cut_into_shards(listing)):
            return None
    manifest = read_manifest(home, name)
    return manifest if {*map(shard_file, manifest.shards)} <= {*home.names("shards")} else None


@lru_cache(maxsize=16)
def read_manifest(home: Home, name: str) -> Manifest:
    try:
        content = pa.BufferReader(home.path(_file(name)).read_bytes())
        table = pq.read_table(content, columns=["label", "split", "sha256"], page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise home.damaged(_file(name), " ".join(str(error).split())) from error
    facts = parse_checked(home.path(_file(name)), (table.schema.metadata or {}).get(b"cbmlab", b""), "manifest")
    labels, splits, hashes = (column.to_numpy() for column in table.columns)
    starts = np.cumsum([0, *facts["sizes"]])
    return Manifest(name, tuple(facts["classes"]), labels, splits.astype(str), hashes, tuple(facts["shards"]), starts)


def pack(home: Home, listing: Listing, advance: Callable[[int], None] = lambda images: None) -> Manifest:
    """Write the shards that are missing, then the manifest."""

    def write(rows: range) -> tuple[str, list[str]]:
        # On S3 each file is a wait, so many are asked for at once.
        apart = storage(listing.root).remote and listing.starts is None
        images = fetchers.map(lambda row: next(listing.read([row])), rows) if apart else listing.read(rows)
        classes = (listing.classes[listing.labels[row]] for row in rows)
        samples = list(map(Sample, listing.paths[rows.start : rows.stop], map(as_packed, images), classes))
        marked.extend(sample.path for sample in samples if sample.image.endswith(MARK))
        return write_shard(home, samples)

    marked: list[str] = []
    shards, hashes = {}, []
    with ThreadPoolExecutor(_FETCHERS) as fetchers, ThreadPoolExecutor(_READERS) as pool:
        for shard, written in pool.map(write, cut_into_shards(listing)):
            shards[shard] = len(written)
            hashes += written
            advance(len(written))
    columns = {"path": listing.paths, "label": listing.labels, "split": listing.splits, "sha256": hashes}
    if not marked:
        note_none_corrected(home, manifest_name(listing))
    return write_manifest(home, manifest_name(listing, bool(marked)), listing.classes, shards, columns)


def write_manifest(
    home: Home, name: str, classes: Sequence[str], shards: Mapping[str, int], columns: Mapping[str, Any]
) -> Manifest:
    """Store a manifest and return it. `shards` gives the number of images in each shard, in order."""
    facts = {"classes": classes, "shards": list(shards), "sizes": list(shards.values())}
    with home.at(_file(name)).writing() as path:
        pq.write_table(
            pa.table(columns, metadata={"cbmlab": checked_json(facts, "manifest")}), path, write_page_checksum=True
        )
    return read_manifest(home, name)


def _file(name: str) -> str:
    return f"datasets/{name}.parquet"


def cut_into_shards(listing: Listing) -> list[range]:
    """Divide a listing's rows into shards, each ending at a path chosen by its hash and not after a fixed count.

    Adding or removing an image then changes a shard or two, and the features of the rest are kept.
    """
    shards, start, size = [], 0, 0
    for row, path in enumerate(listing.paths):
        size += listing.sizes[row]
        count = row + 1 - start
        if (
            row + 1 == len(listing.paths)
            or listing.splits[row + 1] != listing.splits[row]
            or (count >= _FEWEST_IMAGES and zlib.crc32(path.encode()) % 251 == 0)
            or count == _MOST_IMAGES
            or size >= _MOST_BYTES
        ):
            shards.append(range(start, row + 1))
            start, size = row + 1, 0
    return shards
