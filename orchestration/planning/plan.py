"""Checking a study against its data, encoders and machines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from cbm.errors import Damaged, InputError
from orchestration.planning.detections import DetectionWork, missing_detections
from orchestration.planning.intake import Intake, survey
from orchestration.planning.missing_features import WantedFeatures, demands, missing_jobs
from orchestration.planning.planned_cells import Draft
from orchestration.planning.resources import NodeType, Pool, encoding_pool, trial_pool
from orchestration.runtime.node_checks import refuse_a_jobs_own_folder
from search_spaces.refusals import refusal
from search_spaces.study import Study
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest, find_manifest
from workloads.datasets.sampling import Draw
from workloads.detection import annotations
from workloads.detection.info import Detector, detector_file
from workloads.encoders.info import EncoderInfo, EncoderRef, Shapes, info_file, projection_file, shape_of, stored_bytes
from workloads.features.encoding import EncodeJob
from workloads.storage.home import Home
from workloads.storage.node_cache import NodeCache


@dataclass(frozen=True)
class Plan:
    study: Study
    home: Home
    intake: Intake
    shapes: dict[str, Shapes]
    encoders: dict[str, EncoderRef]
    detectors: dict[str, Detector]
    """Of both, those that the home already knows."""
    nodes: list[NodeType]
    trial_pool: Pool

    @property
    def drafts(self) -> list[Draft]:
        return self.intake.drafts

    @cached_property
    def listings(self) -> dict[str, Listing]:
        return listings_of(self.drafts)

    @cached_property
    def manifests(self) -> dict[str, Manifest]:
        """Of the datasets that are packed."""
        return {name: found for name, listing in self.listings.items() if (found := find_manifest(self.home, listing))}

    @cached_property
    def demands(self) -> dict[str, WantedFeatures]:
        return demands(self.drafts)

    @cached_property
    def encode_jobs(self) -> dict[str, list[EncodeJob]]:
        """By encoder, for the datasets that are drafted."""
        infos = {name: ref.info for name, ref in self.encoders.items()}
        datasets: dict[str, Listing | Manifest] = {**self.listings, **self.manifests}
        return {name: missing_jobs(self.home, need, infos.get(name), datasets) for name, need in self.demands.items()}

    @cached_property
    def detections(self) -> list[DetectionWork]:
        """For the cells that are settled."""
        return missing_detections(self.home, self.settled, self.detectors, self.encoders, self.manifests)

    @cached_property
    def settled(self) -> list[Draft]:
        """The drafts whose images are packed, whose models are known and whose banks are there."""
        return [
            draft
            for draft in self.drafts
            if {draft.slice.dataset, draft.pool} <= {*self.manifests, None}
            and {draft.encoder, draft.scorer} <= {*self.encoders, None}
            and draft.detector in (*self.detectors, None)
            and not (draft.banks and draft.slice.open_requests)
        ]

    def feature_bytes(self, encoder: str) -> int:
        jobs, shapes = self.encode_jobs[encoder], self.shapes[encoder]
        return sum(job.rows(kind) * stored_bytes(shapes, kind) for job in jobs for kind in job.inputs)

    @property
    def exact(self) -> bool:
        """Until all is packed and loaded, the home may turn out to hold the same images or weights already."""
        return len(self.settled) == len(self.drafts) and not self.intake.awaited

    @property
    def used_encoders(self) -> list[str]:
        awaited = (name for forecast in self.intake.awaited.values() for name in forecast.inputs)
        return list(dict.fromkeys([*self.demands, *awaited]))

    def whole(self, dataset: str) -> Draw:
        """A dataset's splits at its largest class count, which hold those of every other."""
        draws = (draft.slice.whole for draft in self.drafts if draft.slice.dataset == dataset)
        return max(draws, key=lambda drawn: len(drawn.classes))


def make_plan(study: Study, home: Home, nodes: list[NodeType]) -> Plan:
    """Downloads no dataset and no weights."""
    pool = trial_pool(study.resources, nodes)
    encoding_pool(study.resources, nodes)
    NodeCache.of(home)
    refuse_a_jobs_own_folder(home)
    intake = survey(study, home)
    shapes, encoders = {}, {}
    for name in dict.fromkeys([*study.encoder, *([study.scorer] if study.scorer else [])]):
        with naming_encoder(study, name):
            if (info := home.find(info_file(name), EncoderInfo)) and home.exists(projection_file(info)):
                shapes[name], encoders[name] = info.shapes, EncoderRef(name=name, info=info)
            else:
                from workloads.encoders.encoder import expected_shapes  # Imports open_clip, which takes seconds.

                shapes[name] = expected_shapes(name)
            kinds = [need.stored for draft in intake.drafts if draft.encoder == name for need in draft.needs]
            for kind in {*kinds, *(kind for ahead in intake.awaited.values() for kind in ahead.inputs.get(name, ()))}:
                if kind:
                    shape_of(shapes[name], kind)
    detectors = {}
    for name in {draft.detector for draft in intake.drafts if draft.detector}:
        if name.startswith(annotations.PREFIX):
            detectors[name] = annotations.annotation_folder(name)
        elif known := home.find(detector_file(name), Detector):
            detectors[name] = known.model_copy(update={"name": name})
    return Plan(study, home, intake, shapes, encoders, detectors, nodes, pool)


def listings_of(drafts: Sequence[Draft]) -> dict[str, Listing]:
    pools = {draft.pool: draft.slice.pool for draft in drafts if draft.pool and draft.slice.pool}
    return {draft.slice.dataset: draft.slice.listing for draft in drafts} | pools


@contextmanager
def naming_encoder(study: Study, name: str) -> Iterator[None]:
    try:
        yield
    except Damaged:
        raise
    except InputError as error:
        cause = str(error).rstrip(".")
        remedy = cause[0].upper() + cause[1:] + ("" if cause.endswith("?") else ".")
        raise refusal("encoder" if name in study.encoder else "scorer", name, remedy) from error
