"""Keeping a drawn split while images are added, removed or renamed, so that no test image becomes a training image."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed
from workloads.datasets.copies import Progress, copies_among, read_hashes, sharing_a_size
from workloads.datasets.listings import UNSPLIT, Listing
from workloads.datasets.manifests import Manifest, read_columns, write_columns
from workloads.datasets.sampling import completed_sides, fresh_sides, sides_of
from workloads.storage import Home, digest, named


class KeptImage(NamedTuple):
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
        """The record for a listing, or None if its source gives all three splits. `source` identifies the source."""
        if "val" in listing.splits:
            return None
        return cls(home, f"splits/{named(listing.root.name, source, UNSPLIT in listing.splits, seed)}.parquet", seed)

    def applied(
        self, listing: Listing, inherited: Callable[[], dict[str, KeptImage]], progress: Progress
    ) -> tuple[Listing, bool]:
        """The listing with its drawn split, and whether an empty home would draw another. It stores nothing.

        Until there is a record, `inherited` gives the images whose sides an earlier release drew, by their paths.
        """
        recorded = self._read()
        kept = recorded or inherited()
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
        images = map(KeptImage, listing.sizes.tolist(), manifest.hashes, sides_of(listing, self.seed).tolist())
        before = self._read()
        if (kept := before | dict(zip(listing.paths, images, strict=True))) != before:
            columns = dict(zip(KeptImage._fields, zip(*kept.values(), strict=True), strict=True))
            write_columns(self.home, self.file, {"path": list(kept), **columns}, {"seed": self.seed})

    def _recognised(
        self, listing: Listing, kept: dict[str, KeptImage], progress: Progress
    ) -> tuple[np.ndarray, list[list[int]]]:
        """The side that each image already has, which is empty for a new one, and the sets of rows that are copies.

        An image whose path or size has changed is recognised by its bytes.
        """
        if UNSPLIT not in listing.splits:
            kept = {path: old for path, old in kept.items() if old.side != "test"}
        known = np.where(listing.splits == "test", "test", "").astype("<U5")
        rows = np.flatnonzero(listing.splits != "test")
        found = {row: old for row in rows.tolist() if (old := kept.get(listing.paths[row]))}
        hashes = {row: old.sha256 for row, old in found.items() if old.size in (None, listing.sizes[row])}
        changed = [row for row in (rows if kept else sharing_a_size(listing, rows)).tolist() if row not in hashes]
        by_bytes = {old.sha256: old for old in kept.values()} if changed else {}
        hashes |= read_hashes(self.home, listing, changed, by_bytes, progress)
        found |= {row: by_bytes[hashes[row]] for row in changed if hashes[row] in by_bytes}
        known[list(found)] = [old.side for old in found.values()]
        return known, copies_among(hashes)

    def _read(self) -> dict[str, KeptImage]:
        if not self.home.exists(self.file):
            return {}
        paths, *columns = read_columns(self.home, self.file, "path", *KeptImage._fields)[0]
        return dict(zip(paths, map(KeptImage, *(column.tolist() for column in columns)), strict=True))

    def _unusable(self, cause: str) -> InputError:
        return InputError(f"the split that an earlier run drew {cause}. Set another `seed` to draw anew.")


def divided_groups(listing: Listing, sides: np.ndarray) -> list[str]:
    """The groups that have images on two sides of a split. Images whose side is empty do not count."""
    if listing.groups is None:
        return []
    pairs = set(zip(listing.groups[sides != ""].tolist(), sides[sides != ""].tolist(), strict=True))
    names, counts = np.unique([group for group, _ in pairs], return_counts=True)
    return names[counts > 1].tolist()
