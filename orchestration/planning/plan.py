"""A study's plan: its cells, what the home has of their images, models and features, and what the user should hear.

`cbmlab plan` prints it. `cbmlab run` carries it out, and each stage fills in what it has learned or done.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from cbm.errors import Damaged, InputError
from cbm.inputs import Input
from orchestration.migrations.image_marks import current_manifest
from orchestration.planning.dataset_locations import locate_dataset
from orchestration.planning.missing_features import DetectorUse, WantedFeatures, missing_jobs, wanted_features
from orchestration.planning.planned_cells import PlannedCell, dataset_warnings, plan_cells, stored_kinds, waiting_cells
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
        """Make all of the study's cells, and list the images of each dataset that needs no download."""
        self.study, self.home = study, home
        self.locations = {name: locate_dataset(study, name) for name in study.datasets}
        self.waiting = {name: one.size(home) for name, one in self.locations.items() if not one.is_ready(home)}
        """The sizes of the datasets that cannot be listed until something is downloaded or unpacked."""
        self.cells: list[PlannedCell] = []
        self.manifests: dict[str, Manifest] = {}
        """The manifests of the datasets and pools that are packed."""
        self.shapes: dict[str, Shapes] = {}
        self.encoders: dict[str, EncoderRef] = {}
        self.detectors: dict[str, Detector] = {}
        """`encoders` and `detectors` hold only the models that the home knows."""
        self.repeats: dict[tuple[Slice, str], Repeats] = {}
        """The repeated test images of each slice, by encoder."""
        self.warnings: dict[str | None, list[str]] = {}
        """The warnings on each dataset, and under None those on the whole study."""
        self.untold: list[str] = []
        """The warnings that the caller has yet to print."""
        for name, size in self.waiting.items():
            self.cells += waiting_cells(study, self.locations[name], size.classes)
        for name in [name for name in study.datasets if name not in self.waiting]:
            self.list_dataset(name)

    def warn(self, text: str, dataset: str | None = None) -> None:
        if text not in (own := self.warnings.setdefault(dataset, [])):
            own.append(text)
            self.untold.append(text)

    def list_dataset(self, name: str) -> None:
        """Read a dataset's images and bank, downloading what is missing, and make its cells anew from them."""
        new, order = plan_cells(self.study, self.home, name), list(self.study.datasets)
        for text in dataset_warnings(self.study, new):
            self.warn(text, name)
        others = [cell for cell in self.cells if cell.dataset != name]
        self.cells = sorted(others + new, key=lambda cell: order.index(cell.dataset))
        self.waiting.pop(name, None)
        vars(self).pop("wanted", None)
        self.manifests = {}
        for own, listing in self.listings.items():
            if found := current_manifest(self.home, listing, self.depth_given(own)):
                self.manifests[own] = found

    @property
    def listed(self) -> list[PlannedCell]:
        """The cells whose dataset is not `waiting`. After the download stage, that is all of them."""
        return [cell for cell in self.cells if cell.sliced]

    @property
    def listings(self) -> dict[str, Listing]:
        """The images of each listed dataset, and after those of each pool and extra test set."""
        others = {name: listing for cell in self.listed for name, listing in cell.other_images.items()}
        return {cell.dataset: cell.slice.listing for cell in self.listed} | others

    def depth_given(self, name: str) -> int | None:
        """For a pool or an extra test set, its packed dataset's bit depth, since one model sees the images of both."""
        packed = (cell for cell in self.listed if cell.dataset in self.manifests)
        return next((self.manifests[cell.dataset].depth for cell in packed if name in cell.other_images), None)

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
        return wanted_features(self.listed)

    @property
    def used_encoders(self) -> dict[str, set[Input]]:
        return stored_kinds(self.cells)

    @property
    def used_detectors(self) -> set[str]:
        return {cell.detector for cell in self.cells if cell.detector}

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
            for cell in self.listed
            if {cell.dataset, *cell.other_images} <= self.manifests.keys()
            and {cell.encoder, cell.scorer} <= {*self.encoders, None}
            and cell.detector in (*self.detectors, None)
            and not (cell.banks and cell.slice.open_requests)
        ]

    @property
    def exact(self) -> bool:
        """Whether every cell is ready. Until then, the counts of the work that is left are upper bounds."""
        return len(self.ready) == len(self.cells)

    def whole(self, dataset: str) -> Draw:
        """A dataset's splits at its largest class count. They contain its splits at every smaller count."""
        draws = (cell.slice.whole for cell in self.cells if cell.dataset == dataset)
        return max(draws, key=lambda drawn: len(drawn.classes))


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
