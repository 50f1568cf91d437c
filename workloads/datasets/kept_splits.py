"""Keeping a drawn split while images are added, removed or renamed, so that no test image becomes a training image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed
from workloads.datasets.copies import Progress, copies_among, read_hashes, sharing_a_size
from workloads.datasets.listings import UNSPLIT, Listing
from workloads.datasets.manifests import (
    Manifest,
    has_manifest,
    manifest_names,
    read_columns,
    read_manifest,
    read_paths,
    write_columns,
)
from workloads.datasets.sampling import completed_sides, fresh_sides, sides_of
from workloads.images.marks import possible_hashes
from workloads.storage import Home, digest, named

_COMPARED = 8
"""The number of images whose bytes show that a manifest is of the same dataset."""


class _Kept(NamedTuple):
    size: int | None
    sha256: str
    side: str


@dataclass(frozen=True)
class KeptSplit:
    """The home's record of a source's drawn split at one seed. It holds every image that the source ever had."""

    home: Home
    file: str
    seed: int

    @classmethod
    def of(cls, home: Home, listing: Listing, source: object, seed: int) -> "KeptSplit | None":
        """The record for a listing, or None if nothing of its split is drawn. `source` is JSON that identifies it."""
        if "val" in listing.splits:
            return None
        return cls(home, f"splits/{named(listing.root.name, source, UNSPLIT in listing.splits, seed)}.parquet", seed)

    def applied(
        self, listing: Listing, earlier: Callable[[], Iterable[str]], progress: Progress
    ) -> tuple[Listing, bool]:
        """The listing with its drawn split, and whether an empty home would draw another. It stores nothing.

        Until there is a record, `earlier` names the manifests that may hold a former state of the source.
        """
        recorded = self._read()
        kept = recorded or self._inherited(listing, earlier())
        known, copies = self._recognised(listing, kept, progress)
        sides = fresh = fresh_sides(listing, copies, self.seed)
        if kept:
            completed = completed_sides(listing, known, copies, self.seed)
            if not (divided := divided_groups(listing, np.where(listing.splits == "test", "", completed))):
                sides = completed
            elif recorded:
                raise self._unusable(f"has images of the group {listed(divided, 3)} on two sides")
        if lost := set(range(len(listing.classes))) - set(listing.labels[sides == "train"].tolist()):
            raise self._unusable(
                f"leaves {listed([listing.classes[label] for label in sorted(lost)])} none to train on"
            )
        if (sides != sides_of(listing, self.seed)).any():
            listing = replace(listing, drawn=sides, signature=digest(listing.signature, sides.tolist()))
        return listing, bool((sides != fresh).any())

    def store(self, listing: Listing, manifest: Manifest) -> None:
        """Add the images of a listing from `applied` to the record."""
        images = map(_Kept, listing.sizes.tolist(), manifest.hashes, sides_of(listing, self.seed).tolist())
        before = self._read()
        if (kept := before | dict(zip(listing.paths, images, strict=True))) != before:
            columns = dict(zip(_Kept._fields, zip(*kept.values(), strict=True), strict=True))
            write_columns(self.home, self.file, {"path": list(kept), **columns}, {"seed": self.seed})

    def _recognised(
        self, listing: Listing, kept: dict[str, _Kept], progress: Progress
    ) -> tuple[np.ndarray, list[list[int]]]:
        """Each image's side so far, or an empty text; and the sets of copies among the images whose side is drawn.

        An image whose path or size is new is looked up by its bytes first.
        """
        if UNSPLIT not in listing.splits:
            kept = {path: old for path, old in kept.items() if old.side != "test"}
        known, rows = (
            np.where(listing.splits == "test", "test", "").astype("<U5"),
            np.flatnonzero(listing.splits != "test"),
        )
        found = {row: old for row in rows.tolist() if (old := kept.get(listing.paths[row]))}
        hashes = {row: old.sha256 for row, old in found.items() if old.size in (None, listing.sizes[row])}
        changed = [row for row in (rows if kept else sharing_a_size(listing, rows)).tolist() if row not in hashes]
        by_bytes = {old.sha256: old for old in kept.values()} if changed else {}
        hashes |= read_hashes(self.home, listing, changed, by_bytes, progress)
        found |= {row: by_bytes[hashes[row]] for row in changed if hashes[row] in by_bytes}
        known[list(found)] = [old.side for old in found.values()]
        return known, copies_among(hashes)

    def _read(self) -> dict[str, _Kept]:
        if not self.home.exists(self.file):
            return {}
        paths, *columns = read_columns(self.home, self.file, "path", *_Kept._fields)[0]
        return dict(zip(paths, map(_Kept, *(column.tolist() for column in columns)), strict=True))

    def _inherited(self, listing: Listing, names: Iterable[str]) -> dict[str, _Kept]:
        """The split of the manifest that is most like the listing. They must share over half of its images."""
        rows, found = {path: row for row, path in enumerate(listing.paths)}, []
        for name in sorted(set(names)):
            if not has_manifest(self.home, name):
                continue
            paths = read_paths(self.home, name)
            manifest, shared = read_manifest(self.home, name), [old for old, path in enumerate(paths) if path in rows]
            if 2 * len(shared) > len(paths) and set(manifest.splits) - {"test"} == set(listing.splits) - {"test"}:
                some = shared[:: -(-len(shared) // _COMPARED)]
                hashes = map(possible_hashes, listing.read(sorted(rows[paths[old]] for old in some)))
                if set(chain(*hashes)) & set(manifest.hashes[some]):
                    likeness = name in manifest_names(listing), len(shared), -len(paths)
                    found.append((likeness, paths, manifest))
        if not found:
            return {}
        _, paths, manifest = max(found, key=lambda one: one[0])
        images = zip(paths, manifest.hashes, sides_of(manifest, self.seed).tolist(), strict=True)
        return {path: _Kept(None, sha256, side) for path, sha256, side in images}

    def _unusable(self, cause: str) -> InputError:
        return InputError(f"the split that was drawn before, and is kept, {cause}. Set another `seed` to draw anew.")


def divided_groups(listing: Listing, sides: np.ndarray) -> list[str]:
    """The groups that have images on two sides. An empty side is none."""
    if listing.groups is None:
        return []
    pairs = set(zip(listing.groups[sides != ""].tolist(), sides[sides != ""].tolist(), strict=True))
    names, counts = np.unique([group for group, _ in pairs], return_counts=True)
    return names[counts > 1].tolist()
