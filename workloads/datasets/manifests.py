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
    drawn: np.ndarray | None = None
    """As in its listing."""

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
    (labels, splits, hashes), facts = read_columns(home, _file(name), "label", "split", "sha256")
    drawn = read_columns(home, _file(name), "drawn")[0][0].astype(str) if facts.get("drawn") else None
    classes, shards, starts = tuple(facts["classes"]), tuple(facts["shards"]), np.cumsum([0, *facts["sizes"]])
    return Manifest(name, classes, labels, splits.astype(str), hashes, shards, starts, drawn)


def has_manifest(home: Home, name: str) -> bool:
    return home.exists(_file(name))


def read_paths(home: Home, name: str) -> np.ndarray:
    return read_columns(home, _file(name), "path")[0][0]


def read_columns(home: Home, file: str, *names: str) -> tuple[list[np.ndarray], dict[str, Any]]:
    """The named columns of a file from `write_columns`, and its facts."""
    try:
        content = pa.BufferReader(home.path(file).read_bytes())
        table = pq.read_table(content, columns=list(names), page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise home.damaged(file, " ".join(str(error).split())) from error
    facts = parse_checked(home.path(file), (table.schema.metadata or {}).get(b"cbmlab", b""), "manifest")
    return [column.to_numpy() for column in table.columns], facts


def write_columns(home: Home, file: str, columns: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    """Store a Parquet table of images, with checksums and the manifests' format version."""
    with home.at(file).writing() as path:
        table = pa.table(columns, metadata={"cbmlab": checked_json(facts, "manifest")})
        pq.write_table(table, path, write_page_checksum=True)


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
    if listing.drawn is not None:
        columns["drawn"] = listing.drawn
    if not marked:
        note_none_corrected(home, manifest_name(listing))
    return write_manifest(home, manifest_name(listing, bool(marked)), listing.classes, shards, columns)


def write_manifest(
    home: Home, name: str, classes: Sequence[str], shards: Mapping[str, int], columns: Mapping[str, Any]
) -> Manifest:
    """Store a manifest and return it. `shards` gives the number of images in each shard, in order."""
    facts: dict[str, Any] = {"classes": classes, "shards": list(shards), "sizes": list(shards.values())}
    write_columns(home, _file(name), columns, facts | ({"drawn": True} if "drawn" in columns else {}))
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
