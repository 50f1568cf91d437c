"""What a job reads from the home: its classes, its bank, and each split's labels and features."""

import numpy as np
import torch

from cbm.banks import Bank
from cbm.interface import Split
from cbm.methods import METHODS
from workloads.home import Home
from workloads.manifests import read_manifest
from workloads.records import Job, StoredBank, bank_file
from workloads.sampling import draw
from workloads.stored_rows import StoredRows


class JobData:
    """No split is opened until it is asked for."""

    def __init__(self, home: Home, job: Job) -> None:
        self._home, self._setup, self.method = home, job.setup, METHODS[job.setup.method]
        self._manifest = read_manifest(home, job.setup.manifest)
        self.rows = draw(self._manifest, job.setup.sampling, job.fold.seed)
        self.classes = tuple(self._manifest.classes[label] for label in self.rows.classes)
        self.bank = Bank(**dict(home.read(bank_file(job.setup.bank), StoredBank))) if job.setup.bank else None
        self.config = self.method.config.model_validate(job.settings)
        self.needs = self.method.needs(self.config, self.classes, self.bank)

    def split(self, rows: np.ndarray, with_scorer: bool = False) -> Split:
        home, manifest, kind, scorer = self._home, self._manifest, self.needs.input, self._setup.scorer
        return Split(
            torch.from_numpy(np.searchsorted(self.rows.classes, manifest.labels[rows])),
            StoredRows(home, self._setup.encoder.card, kind, manifest, rows) if kind else torch.zeros(len(rows), 0),
            StoredRows(home, scorer.card, "embedding", manifest, rows) if scorer and with_scorer else None,
        )
