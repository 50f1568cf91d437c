"""A study's plan: its cells, and what the home has of their images, models and features.

It is made once. `cbmlab plan` prints it, and `cbmlab run` carries it out, while each stage fills in what it has done.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from logging.handlers import BufferingHandler

from cbm.errors import Damaged, InputError
from cbm.inputs import Input
from orchestration.migrations.image_marks import current_manifest
from orchestration.planning.dataset_locations import check_sources, locate_dataset
from orchestration.planning.estimates import estimate
from orchestration.planning.missing_features import DetectorUse, WantedFeatures, missing_jobs, wanted_features
from orchestration.planning.planned_cells import PlannedCell, plan_cells
from orchestration.planning.slices import Slice
from search_spaces.study_file.refusals import refusal
from search_spaces.study_file.study import Study
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest
from workloads.datasets.repeats import Repeats
from workloads.datasets.sampling import Draw
from workloads.detection import annotations
from workloads.detection.info import Detection, Detector, detector_file
from workloads.encoders.info import EncoderInfo, EncoderRef, Shapes, info_file, projection_file, shape_of
from workloads.features.encoding import EncodeJob
from workloads.storage import Home


class Plan:
    def __init__(self, study: Study, home: Home) -> None:
        """Plan each dataset that needs no download, and estimate the others."""
        check_sources(study)
        self.study, self.home = study, home
        self.cells: list[PlannedCell] = []
        self.manifests: dict[str, Manifest] = {}
        """The manifests of the datasets and pools that are packed."""
        self.shapes: dict[str, Shapes] = {}
        self.encoders: dict[str, EncoderRef] = {}
        self.detectors: dict[str, Detector] = {}
        """`encoders` and `detectors` hold only the models that the home knows."""
        self.repeats: dict[tuple[Slice, str], Repeats] = {}
        """The repeated test images of each slice, by encoder."""
        self.warnings: dict[str, list[str]] = {}
        """What planning has warned of, by dataset."""
        locations = (locate_dataset(study, name) for name in study.datasets)
        self.estimates = {one.name: estimate(study, home, one) for one in locations if not one.is_ready(home)}
        """Upper bounds for the datasets that wait on a download or on unpacking."""
        for name in [name for name in study.datasets if name not in self.estimates]:
            self.add_dataset(name)

    def add_dataset(self, name: str) -> None:
        """Plan a dataset's cells in place of its estimate, or of its cells that had placeholders for banks."""
        with _collecting(self.warnings.setdefault(name, [])):
            new, order = plan_cells(self.study, self.home, name), list(self.study.datasets)
        others = [cell for cell in self.cells if cell.slice.dataset != name]
        self.cells = sorted(others + new, key=lambda cell: order.index(cell.slice.dataset))
        self.estimates.pop(name, None)
        vars(self).pop("wanted", None)
        self.manifests = {}
        for own, listing in self.listings.items():
            if found := current_manifest(self.home, listing, self.depth_given(own)):
                self.manifests[own] = found

    @property
    def listings(self) -> dict[str, Listing]:
        """The images of each planned dataset, and after those of each pool and extra test set."""
        extras = {extra.title: extra.listing for cell in self.cells for extra in cell.slice.extra_tests}
        pools = {cell.pool: cell.slice.pool for cell in self.cells if cell.pool and cell.slice.pool}
        return {cell.slice.dataset: cell.slice.listing for cell in self.cells} | pools | extras

    def depth_given(self, name: str) -> int | None:
        """For a pool or an extra test set, its packed dataset's depth, since one model sees the images of both."""
        for cell in self.cells:
            if name in (cell.pool, *(extra.title for extra in cell.slice.extra_tests)):
                manifest = self.manifests.get(cell.slice.dataset)
                return manifest.depth if manifest else None
        return None

    def find_models(self) -> None:
        """Check the encoders' names and shapes, and look up which models the home knows. Fetches no weights."""
        for name in dict.fromkeys([*self.study.encoder, *filter(None, [self.study.scorer])]):
            with naming_encoder(self.study, name):
                if (info := self.home.find(info_file(name), EncoderInfo)) and self.home.exists(projection_file(info)):
                    self.shapes[name], self.encoders[name] = info.shapes, EncoderRef(name=name, info=info)
                else:
                    from workloads.encoders.encoder import expected_shapes  # Imports open_clip, which takes seconds.

                    self.shapes[name] = expected_shapes(name)
                for kind in self.used_encoders.get(name, ()):
                    shape_of(self.shapes[name], kind)
        for name in self.used_detectors:
            if name.startswith(annotations.PREFIX):
                self.detectors[name] = annotations.annotation_folder(self.home, name)
            elif known := self.home.find(detector_file(name), Detector):
                self.detectors[name] = known.model_copy(update={"name": name})

    @cached_property
    def wanted(self) -> dict[str | DetectorUse, WantedFeatures]:
        return wanted_features(self.cells)

    @property
    def used_encoders(self) -> dict[str, set[Input]]:
        """The kinds of features that each encoder must give, for planned and estimated datasets alike."""
        used = {name: {kind for _, kind in one.images} for name, one in self.wanted.items() if isinstance(name, str)}
        for name, kinds in (item for ahead in self.estimates.values() for item in ahead.kinds.items()):
            used.setdefault(name, set()).update(kinds)
        return used

    @property
    def used_detectors(self) -> set[str]:
        planned = {cell.detector for cell in self.cells if cell.detector}
        return planned.union(*(ahead.detectors for ahead in self.estimates.values()))

    def model(self, use: str | DetectorUse) -> EncoderRef | Detection:
        """The model behind a key of `wanted`. Raises KeyError until the home knows it."""
        if isinstance(use, str):
            return self.encoders[use]
        encoder = self.encoders[use.encoder] if use.encoder else None
        return Detection(detector=self.detectors[use.name], prompts=dict(use.prompts), encoder=encoder)

    def info(self, use: str | DetectorUse) -> EncoderInfo | None:
        try:
            return self.model(use).info
        except KeyError:
            return None

    def jobs(self, use: str | DetectorUse, wanted: WantedFeatures | None = None) -> list[EncodeJob]:
        """The jobs that encode what the home lacks of `wanted`, which by default is all that the cells read."""
        return missing_jobs(self.home, wanted or self.wanted[use], self.info(use), {**self.listings, **self.manifests})

    @property
    def ready(self) -> list[PlannedCell]:
        """The cells whose images are packed, whose models are known and whose banks are there."""
        return [
            cell
            for cell in self.cells
            if {cell.slice.dataset, cell.pool, *(extra.title for extra in cell.slice.extra_tests)}
            <= {*self.manifests, None}
            and {cell.encoder, cell.scorer} <= {*self.encoders, None}
            and cell.detector in (*self.detectors, None)
            and not (cell.banks and cell.slice.open_requests)
        ]

    @property
    def exact(self) -> bool:
        """Whether every cell is ready. Until then, the home may turn out to hold the same images or weights."""
        return len(self.ready) == len(self.cells) and not self.estimates

    def whole(self, dataset: str) -> Draw:
        """A dataset's splits at its largest class count, which hold those of every other."""
        draws = (cell.slice.whole for cell in self.cells if cell.slice.dataset == dataset)
        return max(draws, key=lambda drawn: len(drawn.classes))


@contextmanager
def _collecting(warnings: list[str]) -> Iterator[None]:
    """Keep a copy of each warning that is logged."""
    kept, loggers = BufferingHandler(sys.maxsize), [logging.getLogger(name) for name in ("workloads", "orchestration")]
    for logger in loggers:
        if not logger.hasHandlers() and logging.lastResort:  # Python prints a warning only while no handler takes it.
            logger.addHandler(logging.lastResort)
        logger.addHandler(kept)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(kept)
            logger.removeHandler(logging.lastResort or kept)
        warnings[:] = dict.fromkeys([*warnings, *(record.getMessage() for record in kept.buffer)])


@contextmanager
def naming_encoder(study: Study, name: str) -> Iterator[None]:
    """Put the study's key and the encoder's name before an InputError."""
    try:
        yield
    except Damaged:
        raise
    except InputError as error:
        cause = str(error).rstrip(".")
        remedy = cause[0].upper() + cause[1:] + ("" if cause.endswith("?") else ".")
        raise refusal("encoder" if name in study.encoder else "scorer", name, remedy) from error
