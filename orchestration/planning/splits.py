"""A dataset's split: keeping one that was drawn before, and saying where it came from and what it lacks."""

from functools import partial

import numpy as np

from cbm.errors import listed
from orchestration.migrations.drawn_splits import inherited_split
from orchestration.planning.dataset_locations import DatasetLocation
from orchestration.progress import progress
from search_spaces.study_file.study import Study
from workloads.datasets.kept_splits import KeptSplit, divided_groups
from workloads.datasets.listings import UNSPLIT, Listing
from workloads.datasets.sampling import Draw
from workloads.storage import Home


def with_kept_split(
    study: Study, home: Home, location: DatasetLocation, listing: Listing, of_catalog: str | None
) -> tuple[Listing, str, KeptSplit | None]:
    """The listing with any split that the home keeps for it, where its split came from, and the record to store."""
    dataset = study.datasets[location.name]
    kept = KeptSplit.of(home, listing, [dataset.source, dataset.columns.class_, dataset.columns.group], study.seed)
    comparing = partial(progress, f"Looking for copies in {location.name}", unit="images")
    inherited = partial(inherited_split, home, location.name, listing, study.seed)
    listing, differs = kept.applied(listing, inherited, comparing) if kept else (listing, False)
    drawn = f"drawn with seed {study.seed}"
    drawn += f", with each {dataset.columns.group!r} on one side" if dataset.columns.group else ""
    if UNSPLIT in listing.splits:
        origin = drawn
    else:
        origin = f"the source's own, from {listing.split_origin}"
        origin += "" if "val" in listing.splits else f"; validation is a tenth of train, {drawn}"
    since = "; kept from an earlier run, and an empty home would draw another" if differs else ""
    return listing, (of_catalog or origin) + since, kept


def split_notes(listing: Listing, drawn: Draw) -> list[str]:
    """Sentences on the classes that are never tested, and on groups that a given split divides."""
    notes = []
    untested = [listing.classes[label] for label in np.setdiff1d(drawn.classes, listing.labels[drawn.test])]
    if untested and len(drawn.test):
        count = f"{len(untested):,} of {len(drawn.classes):,}"
        notes.append(f"Classes with no test image, which no test figure covers: {count} ({listed(untested, 5)}).")
    if divided := divided_groups(listing, listing.splits):
        notes.append(f"Groups that the source's own split puts on two sides: {len(divided):,} ({listed(divided, 3)}).")
    return notes
