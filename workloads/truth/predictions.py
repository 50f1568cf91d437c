"""Predictions that were made elsewhere, joined to a study's test images."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from cbm.errors import InputError, listed, suggestion
from workloads.datasets.image_names import rows_named
from workloads.datasets.listings import Listing
from workloads.datasets.sampling import Draw
from workloads.parsing.class_names import match_names
from workloads.parsing.documents import IMAGE_COLUMNS, read_table
from workloads.storage import Home, Place, named

_PREDICTED = ("predicted", "prediction", "predicted class", "predicted label", "pred", "y pred")
_CLASS = ("class", "label")


@dataclass(frozen=True, eq=False)
class GivenPredictions:
    """True and predicted classes, in the test split's order and numbered as a fit sees them. S counts the seeds."""

    labels_N: np.ndarray
    predictions_SN: np.ndarray

    @property
    def name(self) -> str:
        return named("predictions", self.labels_N.tolist(), self.predictions_SN.tolist())


def read_given(file: Place, listing: Listing, drawn: Draw) -> GivenPredictions:
    """Read a table of `image` and `predicted`, and perhaps `seed`. Each seed must cover the test split exactly."""
    table = read_table(file, "predictions").under(IMAGE_COLUMNS, _PREDICTED)
    if not table or not table.rows:
        raise InputError(f"{file} needs a header with `image` and `predicted`, and a row for each test image.")

    def labels(names: list[str]) -> np.ndarray:
        classes = {listing.classes[label]: place for place, label in enumerate(drawn.classes)}
        matched = match_names(sorted({*names}), list(classes))
        if unknown := sorted({*names} - matched.keys()):
            raise InputError(
                f"{file} has the class {listed(unknown, 3)}, which the study lacks. {suggestion(unknown[0], classes)}"
            )
        return np.array([classes[matched[name]] for name in names])

    images, places_by_seed = table.cells(*IMAGE_COLUMNS), defaultdict(list)
    rows = rows_named(listing, images, preferred=drawn.test)
    if strays := [images[place] for place in np.flatnonzero(~np.isin(rows, drawn.test))]:
        raise InputError(
            f"{file} has {len(strays):,} images that are not in the test split: {listed(strays, 3)}. Remove them."
        )
    labels_N, predicted = np.searchsorted(drawn.classes, listing.labels[drawn.test]), labels(table.cells(*_PREDICTED))
    claimed = table.cells(*_CLASS)
    if claimed and len(wrong := np.flatnonzero(labels(claimed) != labels_N[np.searchsorted(drawn.test, rows)])):
        raise InputError(f"{file} gives {images[wrong[0]]!r} another true class than the dataset does.")
    for place, seed in enumerate(table.cells("seed") or [""] * len(rows)):
        places_by_seed[seed].append(place)
    for seed, places in places_by_seed.items():
        counts_N = np.bincount(np.searchsorted(drawn.test, rows[places]), minlength=len(drawn.test))
        for fault, own in (("lacks", drawn.test[counts_N == 0]), ("repeats", drawn.test[counts_N > 1])):
            if len(own):
                names, which = listed([listing.paths[row] for row in own], 3), f", seed {seed}," * bool(seed)
                raise InputError(f"{file}{which} {fault} {len(own):,} of the {len(drawn.test):,} test images: {names}.")
    return GivenPredictions(
        labels_N, np.stack([predicted[own][rows[own].argsort()] for own in places_by_seed.values()])
    )


def store_given(home: Home, given: GivenPredictions) -> None:
    home.write_tensors(given_file(given.name), vars(given), "predictions")


def stored_given(home: Home, name: str) -> GivenPredictions:
    return GivenPredictions(**home.read_arrays(given_file(name), "predictions"))


def given_file(name: str) -> str:
    return f"predictions/{name}.safetensors"
