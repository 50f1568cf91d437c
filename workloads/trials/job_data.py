"""What a job reads from the home: its classes, its bank, and each split's labels and features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from cbm.banks import Bank
from cbm.evaluation.outcomes import Outcome, evaluate
from cbm.inputs import PIXELS
from cbm.interface import Model, Split, Task
from cbm.methods.ps_cbm.method import PsCbmConfig, merged_texts
from cbm.rows.reading import Rows
from search_spaces.dimensions import Choice, Space
from search_spaces.plugins import accept, method_for, method_named
from search_spaces.study_file.study import TIMM
from workloads.datasets.manifests import Manifest, read_manifest
from workloads.datasets.sampling import draw, extra_rows
from workloads.datasets.shard_rows import PixelRows
from workloads.encoders.info import read_projection
from workloads.features.store import read_texts
from workloads.features.stored_rows import StoredRows
from workloads.parsing.class_names import spoken
from workloads.storage import Home
from workloads.storage.disk import reporting_disk_faults
from workloads.trials.inputs import Read, resolve_inputs
from workloads.trials.records import Exam, Job, StoredBank, bank_file
from workloads.trials.saved_models import read_model
from workloads.truth.joined import ConceptLabels, stored_labels
from workloads.truth.subgroups import SplitGroups, groups_file

if TYPE_CHECKING:
    from workloads.encoders.encoder import Encoder


class JobData:
    """A job's inputs. No split is opened until it is asked for."""

    def __init__(self, home: Home, job: Job, plugins: str | Sequence[str] | None = None) -> None:
        """`plugins` names the method's code, for a job that was read from a home and carries none."""
        self.home, self._setup, self._fold = home, job.setup, job.fold
        self.model_folder, self.labels_name = f"models/{job.key}", job.setup.concept_labels
        accept(job.code)
        plugin, self._plugins = job.setup.plugin, plugins
        self.method = method_for(plugin, plugins) if plugin else method_named(job.setup.method)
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
        self.precisions: tuple[str, ...] = ()
        """The kinds of number in which the features that have been opened so far were computed."""

    def split(self, name: str, rows: np.ndarray | None = None) -> Split:
        """The `train`, `val` or `test` split with all of its inputs, or only these rows of the dataset."""
        rows = getattr(self.rows, name) if rows is None else rows
        labels_N = torch.from_numpy(np.searchsorted(self.rows.classes, self.manifest.labels[rows]))
        found = {read.field: self._open(read, rows) for read in self.inputs.reads if read.images == name}
        marked_NK = self._given_labels.marks(rows).labels_NK if self._given_labels and name != "test" else None
        return Split(labels_N, found.pop("features", torch.zeros(len(rows), 0)), **found, concept_labels_NK=marked_NK)

    def extra_test(self, exam: Exam) -> Split:
        manifest = read_manifest(self.home, exam.source)
        rows = np.setdiff1d(extra_rows(manifest, exam.classes, self.rows), np.array(exam.left_out, int))
        labels_N = torch.from_numpy(np.searchsorted(self.rows.classes, np.array(exam.classes)[manifest.labels[rows]]))
        read = Read("features", "encoder", self.kind, "test") if self.kind else None
        return Split(labels_N, self._open(read, rows, manifest) if read else torch.zeros(len(rows), 0))

    def groups(self, exam: Exam) -> SplitGroups:
        return self.home.read(groups_file(exam.source), SplitGroups)

    def task(self, **more: Any) -> Task:
        """All that the job's fit may see. `more` gives the fields that say how it runs."""
        home, encoder, borrows = self.home, self._setup.encoder.info, self._setup.encoder.name.startswith(TIMM)
        more |= {read.field: self._open(read) for read in self.inputs.reads if read.images in ("pool", "shots")}
        return Task(
            classes=self.spoken,
            train=self.split("train"),
            val=self.split("val"),
            bank=self.bank,
            labelled_concepts=self._given_labels.concepts if self._given_labels else (),
            concept_names=self._given_labels.names if self._given_labels else {},
            text_vectors=(self.scorer_texts() if borrows else read_texts(home, encoder)) if self.inputs.texts else {},
            scorer_text_vectors=self.scorer_texts() if self._setup.fits_with_scorer else {},
            projection_DE=read_projection(home, encoder),
            tower=self.tower,
            seed=self._fold.seed,
            scratch=self.scratch(),
            **more,
        )

    @property
    def concept_labels(self) -> ConceptLabels:
        assert self._setup.concept_labels
        return stored_labels(self.home, self._setup.concept_labels)

    def to_crop(self, points_P2: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return self._encoder.to_crop(points_P2, size)

    def test_outcome(self, model: Model) -> Outcome:
        more = {"train": self.split("train"), "scorer_text_vectors": self.scorer_texts(), "scratch": self.scratch()}
        return evaluate(model, self.split("test"), "test", **more)

    def scorer_texts(self) -> dict[str, Tensor]:
        return read_texts(self.home, self._setup.scorer.info) if self._setup.scorer else {}

    def scratch(self) -> Path:
        """A folder for tables that are too large for memory."""
        with reporting_disk_faults(folder := self.home.on_disk("cache")):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def tower(self) -> nn.Module:
        return self._encoder.fresh_tower()

    def saved_model(self, folder: str) -> Model:
        info, model = read_model(self.home, folder, self._plugins)
        if info.method == "ps-cbm" and model.members is None:  # The first release did not save them.
            members = merged_texts(PsCbmConfig(**self._setup.completed(info.settings)), self.task())
            if tuple(texts[0] for texts in members) != model.concepts:
                raise self.home.damaged(f"{folder}/model.json", "it does not say which concepts were merged")
            model.members = members
        if self.kind == PIXELS:
            model.attach(self.tower())
        return model

    def _open(self, read: Read, rows: np.ndarray | None = None, manifest: Manifest | None = None) -> Rows:
        home, setup, manifest = self.home, self._setup, manifest or self.manifest
        if setup.pool and read.images == "pool":
            manifest = read_manifest(home, setup.pool.manifest)
        rows = read.rows(manifest, self.rows, setup.sampling, self._fold.seed) if rows is None else rows
        if read.kind == PIXELS:
            return PixelRows(home, manifest, rows, self._encoder.geometry)
        encoders = {"encoder": setup.encoder.info, "scorer": setup.scorer.info if setup.scorer else None}
        info = encoders.get(read.model, self._fold.detections)
        assert info is not None
        stored = StoredRows(home, info, read.kind, manifest, rows)
        self.precisions = tuple(sorted({*self.precisions, *stored.precisions}))
        return stored

    @cached_property
    def _given_labels(self) -> ConceptLabels | None:
        """The labels that the fit learns from, if any."""
        if not self._fold.concept_labels:
            return None
        if self.bank and self.method.accepts_concept_labels:
            return self.concept_labels.about(self.bank.concepts, self.rows.train)
        return replace(self.concept_labels, names={})  # They are no part of the fit's key.

    @cached_property
    def _encoder(self) -> "Encoder":
        from workloads.encoders.encoder import load_encoder  # open_clip takes seconds to import, and few fits need it.

        return load_encoder(self.home, self._setup.encoder, "cpu")
