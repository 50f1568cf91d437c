"""Upper bounds on the work for a dataset that cannot be drafted until something is downloaded or unpacked."""

from collections import defaultdict
from dataclasses import dataclass

from cbm.banks import Bank
from cbm.interface import Input
from cbm.methods import METHODS
from orchestration.planning.dataset_locations import DatasetLocation, naming_key
from orchestration.planning.slices import class_counts
from search_spaces.dimensions import examples, size
from search_spaces.study import Study
from workloads.banks.formats import read_bank_file
from workloads.catalog.schema import Remote
from workloads.catalog.sources import Source
from workloads.storage.home import Home
from workloads.storage.places import Place


@dataclass(frozen=True)
class Forecast:
    location: DatasetLocation
    download: Remote | None
    archives: tuple[Place, ...]
    """The images that are still to download, or to unpack."""
    classes: int
    images: int
    inputs: dict[str, set[Input]]
    """By encoder."""
    cells: int
    trials: int


def forecast(study: Study, home: Home, location: DatasetLocation) -> Forecast:
    source = location.images
    ready = not isinstance(source, Source) or source.is_ready(home)
    if isinstance(source, Source) and not (source.ordinary and ready):
        classes, images = source.entry.classes, sum(source.entry.sizes.values())
    else:
        listing, _ = location.listing(home)
        classes, images = len(listing.classes), len(listing.paths)
    if isinstance(location.bank, Place):
        with naming_key(location.name, "concepts"):
            read_bank_file(location.bank, location.class_list)

    # Which kinds of input a method needs does not depend on what the classes and concepts are called.
    names = tuple(f"class {label}" for label in range(classes))
    bank = Bank(names, tuple(range(classes)), names)
    rows, inputs = study.rows(location.name), defaultdict[str, set[Input]](set)
    for row in rows:
        method = METHODS[row.method]
        for settings in examples(row.space, method.needs_follow):
            needs = method.needs(method.config.model_validate(settings), names, bank)
            for encoder in study.encoder:
                inputs[encoder] |= {needs.stored} if needs.stored else set()
                if method.uses_words or method.uses_bank or (method.accepts_bank and location.bank):
                    inputs[study.scorer or encoder].add("embedding")
    repeats = len(class_counts(study, location.name, classes)) * len(study.shots) * len(study.encoder)
    return Forecast(
        location=location,
        download=source.download if isinstance(source, Source) and not ready else None,
        archives=source.archives if isinstance(source, Source) and not ready else (),
        classes=classes,
        images=images,
        inputs=dict(inputs),
        cells=repeats * len(rows),
        trials=repeats * sum(int(min(study.trials, size(row.space))) for row in rows),
    )
