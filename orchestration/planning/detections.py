"""Which images a second model must see for a study's cells, and which of those it has yet to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cbm.banks import Bank
from cbm.methods import METHODS
from orchestration.planning.missing_features import WantedFeatures, missing_jobs
from orchestration.planning.planned_cells import Draft
from workloads.datasets.manifests import Manifest
from workloads.datasets.sampling import first_shots
from workloads.detection.info import KIND, Detection, Detector
from workloads.encoders.info import EncoderRef
from workloads.features.encoding import EncodeJob
from workloads.storage.home import Home


@dataclass(frozen=True)
class DetectionWork:
    dataset: str
    detection: Detection
    jobs: list[EncodeJob]


def detection_of(draft: Draft, bank: Bank, detector: Detector, encoder: EncoderRef) -> Detection:
    if METHODS[draft.row.method].detects == "regions":
        return Detection(detector=detector, encoder=encoder)
    part = draft.slice
    owned = zip(part.classes, part.spoken, bank.by_class(len(part.classes)), strict=True)
    return Detection(detector=detector, prompts={name: (said, *texts) for name, said, texts in owned})


def rows_to_detect(draft: Draft) -> list[np.ndarray]:
    """For each seed. No test image is among them."""
    part = draft.slice
    if METHODS[draft.row.method].detects == "regions":
        most = max(needs.region_images for needs in draft.needs)
        return [first_shots(part.listing, part.sampling, seed, most) for seed in part.seeds]
    return [np.concatenate([drawn.train, drawn.val]) for drawn in part.draws]


def missing_detections(
    home: Home,
    drafts: Sequence[Draft],
    detectors: Mapping[str, Detector],
    encoders: Mapping[str, EncoderRef],
    manifests: Mapping[str, Manifest],
) -> list[DetectionWork]:
    wanted: dict[tuple[str, str], tuple[Detection, np.ndarray]] = {}
    for draft in (draft for draft in drafts if draft.detector):
        for bank, rows in zip(draft.banks, rows_to_detect(draft), strict=True):
            detection = detection_of(draft, bank, detectors[str(draft.detector)], encoders[draft.encoder])
            unused = np.zeros(len(draft.slice.listing.paths), bool)
            wanted.setdefault((draft.slice.dataset, detection.info.id), (detection, unused))[1][rows] = True
    return [
        DetectionWork(dataset, detection, jobs)
        for (dataset, _), (detection, used) in wanted.items()
        if (jobs := missing_jobs(home, WantedFeatures({(dataset, KIND): used}), detection.info, manifests))
    ]
