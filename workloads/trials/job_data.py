"""What a job reads from the home: its classes, its bank, and each split's labels and features."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from cbm.banks import Bank
from cbm.evaluation import Outcome, evaluate
from cbm.interface import PIXELS, Model, Split
from cbm.methods import METHODS
from cbm.rows import Rows
from search_spaces.dimensions import Choice, Space
from workloads.datasets.manifests import read_manifest
from workloads.datasets.sampling import draw
from workloads.datasets.shard_rows import PixelRows
from workloads.features.store import read_texts
from workloads.features.stored_rows import StoredRows
from workloads.parsing.class_names import spoken
from workloads.storage import Home
from workloads.storage.disk import reporting_full_disk
from workloads.trials.inputs import Read, resolve_inputs
from workloads.trials.records import Job, StoredBank, bank_file
from workloads.trials.saved_models import read_model

if TYPE_CHECKING:
    from workloads.encoders.encoder import Encoder


class JobData:
    """A job's inputs. No split is opened until it is asked for."""

    def __init__(self, home: Home, job: Job) -> None:
        self._home, self._setup, self._fold, self.method = home, job.setup, job.fold, METHODS[job.setup.method]
        self.manifest = read_manifest(home, job.setup.manifest)
        self.rows = draw(self.manifest, job.setup.sampling, job.fold.seed)
        self.classes, self.spoken = (
            tuple(names[label] for label in self.rows.classes)
            for names in (self.manifest.classes, spoken(self.manifest.classes))
        )
        self.bank = Bank(**dict(home.read(bank_file(job.fold.bank), StoredBank))) if job.fold.bank else None
        space: Space = {name: Choice(values=(value,)) for name, value in job.settings.items()}
        self.inputs = resolve_inputs(self.method, space, self.spoken, [self.bank], job.setup.pool is not None)
        self.kind = next((read.kind for read in self.inputs.reads if read.field == "features"), None)

    def split(self, name: str, rows: np.ndarray | None = None) -> Split:
        """The `train`, `val` or `test` split with all of its inputs, or only these rows of the dataset."""
        rows = getattr(self.rows, name) if rows is None else rows
        labels_N = torch.from_numpy(np.searchsorted(self.rows.classes, self.manifest.labels[rows]))
        found = {read.field: self._open(read, rows) for read in self.inputs.reads if read.images == name}
        return Split(labels_N, found.pop("features", torch.zeros(len(rows), 0)), **found)

    def unlabelled(self) -> dict[str, Any]:
        """The inputs that belong to no split, by their field of `Task`."""
        return {read.field: self._open(read) for read in self.inputs.reads if read.images in ("pool", "shots")}

    def test_outcome(self, model: Model) -> Outcome:
        more = {"train": self.split("train"), "scorer_text_vectors": self.scorer_texts(), "scratch": self.scratch()}
        return evaluate(model, self.split("test"), "test", **more)

    def scorer_texts(self) -> dict[str, Tensor]:
        return read_texts(self._home, self._setup.scorer.info) if self._setup.scorer else {}

    def scratch(self) -> Path:
        """A folder for tables that are too large for memory."""
        with reporting_full_disk(folder := self._home.on_disk("cache")):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def tower(self) -> nn.Module:
        return self._encoder.fresh_tower()

    def saved_model(self, folder: str) -> Model:
        model = read_model(self._home, folder)[1]
        if self.kind == PIXELS:
            model.attach(self.tower())
        return model

    def _open(self, read: Read, rows: np.ndarray | None = None) -> Rows:
        home, setup = self._home, self._setup
        manifest = read_manifest(home, setup.pool.manifest) if setup.pool and read.images == "pool" else self.manifest
        rows = read.rows(manifest, self.rows, setup.sampling, self._fold.seed) if rows is None else rows
        if read.kind == PIXELS:
            return PixelRows(home, manifest, rows, self._encoder.geometry)
        encoders = {"encoder": setup.encoder.info, "scorer": setup.scorer.info if setup.scorer else None}
        info = encoders.get(read.model, self._fold.detections)
        assert info is not None
        return StoredRows(home, info, read.kind, manifest, rows)

    @cached_property
    def _encoder(self) -> "Encoder":
        from workloads.encoders.encoder import load_encoder  # open_clip takes seconds to import, and few fits need it.

        return load_encoder(self._home, self._setup.encoder, "cpu")
