"""One fit, as a plain call: load the data, fit the method, score it and keep the record."""

import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from cbm.banks import Bank
from cbm.errors import FitError
from cbm.interface import Model, NoStages, Split, Task
from cbm.methods import METHODS
from cbm.metrics import accuracy, concept_efficient_accuracy
from workloads.cards import read_projection
from workloads.feature_store import StoredRows, read_texts
from workloads.home import Home
from workloads.manifests import read_manifest
from workloads.records import Job, Point, Record, StoredBank, bank_file, context
from workloads.sampling import draw
from workloads.saved_models import save_model
from workloads.stages import StageCache


def run_trial(
    home: Home, job: Job, device: str = "cpu", on_report: Callable[[Point], None] = lambda point: None
) -> Record:
    """A setting that gives no model is recorded as failed. Any other error is raised, and leaves no record."""
    setup, fold, method = job.setup, job.fold, METHODS[job.setup.method]
    manifest = read_manifest(home, setup.manifest)
    rows = draw(manifest, setup.sampling, fold.seed)
    classes = tuple(manifest.classes[label] for label in rows.classes)
    bank = Bank(**dict(home.read(bank_file(setup.bank), StoredBank))) if setup.bank else None
    config = method.config.model_validate(job.settings)
    needs = method.needs(config, classes, bank)

    def load(part: np.ndarray, with_scorer: bool) -> Split:
        card, scorer = setup.encoder.card, setup.scorer if with_scorer else None
        return Split(
            torch.from_numpy(np.searchsorted(rows.classes, manifest.labels[part])),
            StoredRows(home, card, needs.input, manifest, part) if needs.input else torch.zeros(len(part), 0),
            StoredRows(home, scorer.card, "embedding", manifest, part) if scorer else None,
        )

    curve: list[Point] = []

    def report(step: int, metrics: dict[str, float]) -> None:
        curve.append((step, metrics))
        on_report(curve[-1])

    task = Task(
        classes=classes,
        train=load(rows.train, with_scorer=True),
        val=load(rows.val, with_scorer=True),
        bank=bank,
        text_vectors=read_texts(home, setup.encoder.card) if needs.texts else {},
        scorer_text_vectors=read_texts(home, setup.scorer.card) if setup.scorer else {},
        projection_DE=read_projection(home, setup.encoder.card),
        seed=fold.seed,
        device=torch.device(device),
        report=report,
        # A published figure starts from cold, so that it owes nothing to what ran before.
        stages=NoStages() if fold.confirms else StageCache(home, context(setup, fold)),
    )
    outcome: dict[str, Any]
    started = time.time()
    try:
        model = method.fit(config, task).eval()
        metrics = {"fit_seconds": time.time() - started, **_score(model, task.val, "val")}
        if model.concepts is not None:
            metrics["concepts"] = len(model.concepts)
        if fold.test is not None:
            metrics |= _score(model, load(rows.test, with_scorer=False), "test")
        saved = save_model(home, job, model, classes, needs.input) if fold.confirms else None
        outcome = {"status": "complete", "metrics": metrics, "facts": model.facts, "model": saved}
    except FitError as error:
        outcome = {"status": "failed", "reason": str(error)}
    record = new_record(job, started, device, curve=curve, **outcome)
    home.write(job.record_file, record)
    return record


def new_record(job: Job, started: float, device: str, **outcome: Any) -> Record:
    return Record(
        key=job.key,
        settings=job.settings,
        seed=job.fold.seed,
        started=started,
        ended=time.time(),
        device=device,
        version=version("cbmlab"),
        **outcome,
    )


def _score(model: Model, split: Split, name: str) -> dict[str, float]:
    logits_NC = model.logits(split.features)
    if not logits_NC.isfinite().all():
        raise FitError(f"the model diverged: its logits on {name} are not finite")
    share = accuracy(logits_NC.argmax(1), split.labels_N)
    if model.concepts is None:
        return {f"{name}/accuracy": share}
    cea = concept_efficient_accuracy(share, concepts=len(model.concepts), classes=logits_NC.shape[1])
    return {f"{name}/accuracy": share, f"{name}/cea": cea}
