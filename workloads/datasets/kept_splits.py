"""Keeping a drawn split while images are added, removed or renamed, so that no test image becomes a training image."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed
from workloads.datasets.corrected_images import MARK
from workloads.datasets.listings import UNSPLIT, Listing
from workloads.datasets.manifests import (
    Manifest,
    has_manifest,
    manifest_name,
    read_columns,
    read_manifest,
    read_paths,
    write_columns,
)
from workloads.datasets.sampling import completed_sides, sides_of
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

    def applied(self, listing: Listing, earlier: Callable[[], Iterable[str]]) -> tuple[Listing, bool]:
        """The listing with its drawn split, and whether an empty home would draw another. It stores nothing.

        Until there is a record, `earlier` names the manifests that may hold a former state of the source.
        """
        given = np.where(listing.splits == "test", "test", "")
        by_seed = sides_of(listing, self.seed)
        sides = fresh = by_seed if listing.groups is None else completed_sides(listing, given, self.seed)
        recorded = self._read()
        if kept := recorded or self._inherited(listing, earlier()):
            known = _known_sides(listing, kept)
            if UNSPLIT not in listing.splits:
                known = np.where((given == "test") | (known == "test"), given, known)
            if not (divided := divided_groups(listing, np.where(given == "test", "", known))):
                sides = completed_sides(listing, known, self.seed)
            elif recorded:
                raise self._unusable(f"has images of the group {listed(divided, 3)} on two sides")
        if lost := set(range(len(listing.classes))) - set(listing.labels[sides == "train"].tolist()):
            raise self._unusable(
                f"leaves {listed([listing.classes[label] for label in sorted(lost)])} none to train on"
            )
        if (sides != by_seed).any():
            listing = replace(listing, drawn=sides, signature=digest(listing.signature, sides.tolist()))
        return listing, bool((sides != fresh).any())

    def store(self, listing: Listing, manifest: Manifest) -> None:
        """Add the images of a listing from `applied` to the record."""
        images = map(_Kept, listing.sizes.tolist(), manifest.hashes, sides_of(listing, self.seed).tolist())
        before = self._read()
        if (kept := before | dict(zip(listing.paths, images, strict=True))) != before:
            columns = dict(zip(_Kept._fields, zip(*kept.values(), strict=True), strict=True))
            write_columns(self.home, self.file, {"path": list(kept), **columns}, {"seed": self.seed})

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
                hashes = _hashes(listing, sorted(rows[paths[old]] for old in some))
                if set(chain(*hashes)) & set(manifest.hashes[some]):
                    likeness = (
                        name in (manifest_name(listing), manifest_name(listing, corrected=True)),
                        len(shared),
                        -len(paths),
                    )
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


def _known_sides(listing: Listing, kept: dict[str, _Kept]) -> np.ndarray:
    """Each image's side so far, or an empty text. One whose path or size is new is looked up by its bytes first."""
    found = [kept.get(path) for path in listing.paths]
    changed = [row for row, old in enumerate(found) if old is None or old.size not in (None, listing.sizes[row])]
    by_bytes = {old.sha256: old for old in kept.values()} if changed else {}
    for row, (unmarked, marked) in zip(changed, _hashes(listing, changed), strict=True):
        found[row] = by_bytes.get(unmarked) or by_bytes.get(marked) or found[row]
    return np.array([old.side if old else "" for old in found])


def _hashes(listing: Listing, rows: list[int]) -> Iterator[tuple[str, str]]:
    """The two hashes that a manifest may have for each image: without and with the mark of a corrected one."""
    return ((hashlib.sha256(data).hexdigest(), hashlib.sha256(data + MARK).hexdigest()) for data in listing.read(rows))
