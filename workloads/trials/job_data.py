"""What a job reads from the home: its classes, its bank, and each split's labels and features."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from cbm.banks import Bank
from cbm.interface import PIXELS, Model, Split
from cbm.methods import METHODS
from cbm.rows import Rows
from workloads.datasets.manifests import read_manifest
from workloads.datasets.sampling import draw, first_shots
from workloads.datasets.shard_rows import PixelRows
from workloads.detection.info import KIND
from workloads.features.stored_rows import StoredRows
from workloads.parsing.class_names import spoken
from workloads.storage.home import Home
from workloads.trials.records import Job, StoredBank, bank_file
from workloads.trials.saved_models import read_model

if TYPE_CHECKING:
    from workloads.encoders.encoder import Encoder


class JobData:
    """No split is opened until it is asked for."""

    def __init__(self, home: Home, job: Job) -> None:
        self._home, self._setup, self._fold, self.method = home, job.setup, job.fold, METHODS[job.setup.method]
        self.manifest = read_manifest(home, job.setup.manifest)
        self.rows = draw(self.manifest, job.setup.sampling, job.fold.seed)
        self.classes, self.spoken = (
            tuple(names[label] for label in self.rows.classes)
            for names in (self.manifest.classes, spoken(self.manifest.classes))
        )
        self.bank = Bank(**dict(home.read(bank_file(job.fold.bank), StoredBank))) if job.fold.bank else None
        self.config = self.method.config.model_validate(job.settings)
        self.needs = self.method.needs(self.config, self.spoken, self.bank)

    def split(self, rows: np.ndarray, with_scorer: bool = False, fitting: bool = False) -> Split:
        home, manifest, scorer = self._home, self.manifest, self._setup.scorer
        return Split(
            torch.from_numpy(np.searchsorted(self.rows.classes, manifest.labels[rows])),
            self._features(rows),
            StoredRows(home, scorer.info, "embedding", manifest, rows) if scorer and with_scorer else None,
            self._detections(rows) if fitting and self.method.detects == "concepts" else None,
        )

    def pool(self) -> Rows | None:
        if self._setup.pool is None:
            return None
        manifest = read_manifest(self._home, self._setup.pool.manifest)
        return StoredRows(self._home, self._setup.encoder.info, "embedding", manifest, np.arange(len(manifest.labels)))

    def regions(self) -> Rows | None:
        if self.method.detects != "regions":
            return None
        return self._detections(
            first_shots(self.manifest, self._setup.sampling, self._fold.seed, self.needs.region_images)
        )

    def tower(self) -> nn.Module:
        return self._encoder.fresh_tower()

    def saved_model(self, folder: str) -> Model:
        model = read_model(self._home, folder)[1]
        if self.needs.input == PIXELS:
            model.attach(self.tower())
        return model

    def _features(self, rows: np.ndarray) -> Rows:
        if self.needs.input == PIXELS:
            return PixelRows(self._home, self.manifest, rows, self._encoder.geometry)
        if self.needs.input is None:
            return torch.zeros(len(rows), 0)
        return StoredRows(self._home, self._setup.encoder.info, self.needs.input, self.manifest, rows)

    def _detections(self, rows: np.ndarray) -> Rows:
        assert self._fold.detections is not None
        return StoredRows(self._home, self._fold.detections, KIND, self.manifest, rows)

    @cached_property
    def _encoder(self) -> "Encoder":
        from workloads.encoders.encoder import load_encoder  # open_clip takes seconds to import, and few fits need it.

        return load_encoder(self._home, self._setup.encoder, "cpu")
