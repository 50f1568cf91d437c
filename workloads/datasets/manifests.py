"""Packing a listing into shards, and the manifest that says where each image went."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cbm.errors import InputError
from workloads.datasets.listings import Listing
from workloads.datasets.shards import Sample, shard_file, write_shard
from workloads.images.decoding import highest_value, needs_ground
from workloads.images.depths import MOST_BITS, check_depth, depth_for
from workloads.images.marks import CORRECTED, OF_DEPTH, unmarked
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
    """Each image's side of a drawn split, as in its listing."""
    depth: int | None = None
    """The number of bits at which its 16-bit images are read, if it has any."""
    marked: bool = False
    """Whether it says that every image which needs a mark has one. The manifests of earlier releases do not."""

    def shard_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def repeating(self, rows: np.ndarray, hashes: Iterable[str]) -> np.ndarray:
        """Those of the rows whose image has one of these hashes."""
        known = set(hashes)  # np.isin would compare every pair of texts.
        return rows[np.array([sha256 in known for sha256 in self.hashes[rows]], dtype=bool)]

    def fingerprint(self, rows: np.ndarray) -> str:
        """A hash of these images and their class names, in order, and of nothing else."""
        return digest(self.hashes[rows].tolist(), np.array(self.classes)[self.labels[rows]].tolist())


class ManifestNames(NamedTuple):
    """The names that a listing's manifest may have. Its images decide which, and the first that fits them is used."""

    with_depth: str
    with_drawings: str
    plain: str


def manifest_names(listing: Listing, depth: int | None = None) -> ManifestNames:
    name = partial(named, listing.root.name, VERSIONS["manifest"], listing.signature)
    return ManifestNames(name("depth", depth), name("corrected"), name())


def find_manifest(home: Home, listing: Listing, depth: int | None = None) -> Manifest | None:
    """The listing's manifest, if it was packed with this `depth` and all of its shards are still there.

    One that is not `marked` may hold misread images, so plans ask through `orchestration.migrations.image_marks`.
    """
    if not (name := next((name for name in manifest_names(listing, depth) if has_manifest(home, name)), None)):
        return None
    manifest = read_manifest(home, name)
    return manifest if {*map(shard_file, manifest.shards)} <= {*home.names("shards")} else None


@lru_cache(maxsize=16)
def read_manifest(home: Home, name: str) -> Manifest:
    (labels, splits, hashes), facts = read_columns(home, _file(name), "label", "split", "sha256")
    drawn = read_columns(home, _file(name), "drawn")[0][0].astype(str) if facts.get("drawn") else None
    classes, shards, starts = tuple(facts["classes"]), tuple(facts["shards"]), np.cumsum([0, *facts["sizes"]])
    depth, marked = facts.get("depth"), facts.get("marked", False)
    return Manifest(name, classes, labels, splits.astype(str), hashes, shards, starts, drawn, depth, marked)


def has_manifest(home: Home, name: str) -> bool:
    return home.exists(_file(name))


def read_paths(home: Home, name: str) -> np.ndarray:
    return read_columns(home, _file(name), "path")[0][0]


def read_columns(home: Home, file: str, *names: str) -> tuple[list[np.ndarray], dict[str, Any]]:
    """Read the named columns of a file that `write_columns` stored, and the facts that were stored with them."""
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


def pack(
    home: Home, listing: Listing, advance: Callable[[int], None] = lambda images: None, depth: int | None = None
) -> Manifest:
    """Write the shards that are missing, then the manifest.

    16-bit images are marked with `depth`, or else with the fewest bits that hold them all.
    """
    highest: dict[int, int] = {}
    drawings: set[int] = set()

    def marked(row: int, image: bytes, bits: int | None) -> bytes:
        if (value := highest_value(image)) is not None:
            highest[row] = value
            try:
                check_depth(value, bits or MOST_BITS)
            except ValueError as error:
                raise InputError(f"{listing.root}: {listing.paths[row]!r} cannot be read: {error}.") from error
            return unmarked(image) + OF_DEPTH[bits or MOST_BITS]
        if needs_ground(image):
            drawings.add(row)
            return unmarked(image) + CORRECTED
        return image

    def write(bits: int | None, rows: range) -> tuple[str, list[str]] | None:
        """Write a shard, unless it needs a depth and that is not known yet."""
        # On S3 each file is a wait, so many are asked for at once.
        apart = storage(listing.root).remote and listing.starts is None
        images = fetchers.map(lambda row: next(listing.read([row])), rows) if apart else listing.read(rows)
        samples = [
            Sample(listing.paths[row], marked(row, image, bits), listing.classes[listing.labels[row]])
            for row, image in zip(rows, images, strict=True)
        ]
        return None if bits is None and any(row in highest for row in rows) else write_shard(home, samples)

    parts, written, bits = cut_into_shards(listing), dict[range, tuple[str, list[str]]](), depth
    with ThreadPoolExecutor(_FETCHERS) as fetchers, ThreadPoolExecutor(_READERS) as pool:
        # The first round sees every value, so the second has the depth. 8-bit images need only the first.
        while left := [rows for rows in parts if rows not in written]:
            for rows, shard in zip(left, pool.map(partial(write, bits), left), strict=True):
                if shard:
                    written[rows] = shard
                    advance(len(rows))
            bits = (bits or depth_for(max(highest.values()))) if highest else None
    shards = {written[rows][0]: len(rows) for rows in parts}
    hashes = [sha256 for rows in parts for sha256 in written[rows][1]]
    columns = {"path": listing.paths, "label": listing.labels, "split": listing.splits, "sha256": hashes}
    if listing.drawn is not None:
        columns["drawn"] = listing.drawn
    names = manifest_names(listing, depth)
    name = names.with_depth if highest else names.with_drawings if drawings else names.plain
    return write_manifest(home, name, listing.classes, shards, columns, bits)


def write_manifest(
    home: Home,
    name: str,
    classes: Sequence[str],
    shards: Mapping[str, int],
    columns: Mapping[str, Any],
    depth: int | None = None,
) -> Manifest:
    """Store a manifest and return it. `shards` gives the number of images in each shard, in order."""
    facts: dict[str, Any] = {"classes": classes, "shards": list(shards), "sizes": list(shards.values()), "depth": depth}
    write_columns(home, _file(name), columns, facts | {"drawn": "drawn" in columns, "marked": True})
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
