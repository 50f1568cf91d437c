"""Upper bounds on the work for a dataset that cannot be planned until something is downloaded or unpacked."""

from collections import defaultdict
from dataclasses import dataclass

from cbm.banks import Bank
from cbm.inputs import PIXELS, Input
from orchestration.planning.dataset_locations import DatasetLocation, naming_key
from orchestration.planning.planned_cells import detector_of
from orchestration.planning.slices import class_counts
from search_spaces.dimensions import size
from search_spaces.study_file.study import Study
from workloads.banks.formats import read_bank_file
from workloads.catalog.schema import Remote
from workloads.catalog.sources import Source
from workloads.parsing.documents import is_table, read_table
from workloads.storage import Home, Place
from workloads.trials.inputs import bank_for, resolve_inputs


@dataclass(frozen=True)
class Estimate:
    location: DatasetLocation
    download: Remote | None
    archives: tuple[Place, ...]
    """The images that are still to download (`download`), or to unpack (`archives`)."""
    classes: int
    images: int
    kinds: dict[str, set[Input]]
    """The kinds of features to store, by encoder."""
    detectors: set[str]
    cells: int
    trials: int


def estimate(study: Study, home: Home, location: DatasetLocation) -> Estimate:
    source, name = location.images, location.name
    absent = source if isinstance(source, Source) and not source.is_ready(home) else None
    if isinstance(source, Source) and (absent or not source.ordinary):
        known: tuple[str, ...] = ()
        classes, images = source.entry.classes, sum(source.entry.sizes.values())
    else:
        listing, _ = location.listing(home)
        known, classes, images = listing.classes, len(listing.classes), len(listing.paths)
    if isinstance(location.bank, Place):
        with naming_key(name, "concepts"):
            if is_table(location.bank) and not known:
                read_table(location.bank, "concept bank")  # Only the classes' names tell its rows from its columns.
            else:
                read_bank_file(location.bank, location.class_list, known)

    # Which kinds of input a method needs does not depend on what the classes and concepts are called.
    names = tuple(f"class {label}" for label in range(classes))
    bank = Bank(names, tuple(range(classes))) if location.bank else None
    rows, kinds, detectors = study.rows(name), defaultdict[str, set[Input]](set), set()
    for row in rows:
        method = row.definition
        inputs = resolve_inputs(method, row.space, names, [bank_for(method, bank, name, names, names)], False)
        detectors.add(detector_of(study, name, row, inputs))
        for encoder in study.encoder:
            for role, model in (("encoder", encoder), ("scorer", inputs.uses("scorer") and study.scorer)):
                kinds[model or encoder] |= {read.kind for read in inputs.reads if read.model == role} - {PIXELS}
    repeats = len(class_counts(study, name, classes)) * len(study.shots) * len(study.encoder)
    trials = repeats * sum(int(min(study.trials, size(row.space))) for row in rows)
    waiting = (absent.download, absent.archives) if absent else (None, ())
    named = {detector for detector in detectors if detector}
    return Estimate(location, *waiting, classes, images, dict(kinds), named, repeats * len(rows), trials)
