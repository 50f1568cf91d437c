"""One fit, as a plain call: load the data, fit the method, score it and keep the record."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cbm.anec import anec
from cbm.errors import FitError
from cbm.evaluation import evaluate
from cbm.interface import NoStages, Task
from cbm.metrics import effective_concepts
from cbm.rows import frugally
from workloads.encoders.info import read_projection
from workloads.features.store import read_texts
from workloads.storage.home import Home, reporting_full_disk
from workloads.trials.checkpoints import DEFAULT_SECONDS, StoredCheckpoints
from workloads.trials.confirmation import confirm
from workloads.trials.job_data import JobData
from workloads.trials.peak_memory import watch_memory
from workloads.trials.records import Job, Point, Record, context
from workloads.trials.stage_cache import StageCache


def run_trial(
    home: Home,
    job: Job,
    device: str = "cpu",
    on_report: Callable[[Point], None] = lambda point: None,
    checkpoint_seconds: float = DEFAULT_SECONDS,
) -> Record:
    """A setting that gives no model is recorded as failed. Any other error is raised, and leaves no record.

    `on_report` gets each point that has a validation accuracy, once. A fit that runs out of GPU memory starts again
    with nothing kept on the device.
    """
    last_step, checkpoints = -1, StoredCheckpoints(home, job.key, checkpoint_seconds)

    def report_once(point: Point) -> None:
        nonlocal last_step
        if "val/accuracy" in point[1] and point[0] > last_step:
            last_step = point[0]
            on_report(point)

    try:
        with suppress(torch.OutOfMemoryError):
            return _run(home, job, device, report_once, checkpoints)
        torch.cuda.empty_cache()
        with frugally():
            return _run(home, job, device, report_once, checkpoints)
    finally:
        torch.cuda.empty_cache()  # The worker lives on, and other trials share its GPU.


def _run(
    home: Home, job: Job, device: str, on_report: Callable[[Point], None], checkpoints: StoredCheckpoints
) -> Record:
    data = JobData(home, job)
    # A confirmed model that only lacks a measure is not fitted again.
    record = home.find(job.record_file, Record) if job.measures else None
    if record is None:
        record = _fit(home, job, data, device, on_report, checkpoints)
        home.write(job.record_file, record)
        checkpoints.clear()
    if record.model and "anec" in job.measures:
        model = data.saved_model(record.model).to(device)
        found = anec(model, data.split(data.rows.train), data.split(data.rows.test), _scratch(home))
        metrics = record.metrics | {f"test/{name}": value for name, value in found.items()}
        record = record.model_copy(update={"metrics": metrics, "measures": (*record.measures, "anec")})
        home.write(job.record_file, record)
    return record


def _scratch(home: Home) -> Path:
    folder = home.on_disk("cache")
    with reporting_full_disk(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _fit(
    home: Home, job: Job, data: JobData, device: str, on_report: Callable[[Point], None], checkpoints: StoredCheckpoints
) -> Record:
    setup, fold = job.setup, job.fold
    curve: list[Point] = []

    def report(step: int, metrics: dict[str, float]) -> None:
        curve.append((step, metrics))
        on_report(curve[-1])

    task = Task(
        classes=data.spoken,
        train=data.split(data.rows.train, setup.fits_with_scorer, fitting=True),
        val=data.split(data.rows.val, setup.fits_with_scorer, fitting=True),
        bank=data.bank,
        text_vectors=read_texts(home, setup.encoder.info) if data.needs.texts else {},
        scorer_text_vectors=read_texts(home, setup.scorer.info) if setup.scorer and setup.fits_with_scorer else {},
        projection_DE=read_projection(home, setup.encoder.info),
        pool_NE=data.pool(),
        regions_NRE=data.regions(),
        tower=data.tower,
        seed=fold.seed,
        device=torch.device(device),
        report=report,
        # A published figure starts from cold, so that it owes nothing to what ran before.
        stages=NoStages() if fold.confirms else StageCache(home, context(setup, fold)),
        checkpoints=checkpoints,
        scratch=_scratch(home),
    )
    outcome: dict[str, Any]
    checkpoints.started, peak_memory = time.time(), watch_memory(task.device)
    try:
        model = data.method.fit(data.config, task).eval()
        metrics = {"fit_seconds": time.time() - checkpoints.started, **evaluate(model, task.val, "val").metrics}
        metrics["parameters"] = model.trained_weights()
        if peak := peak_memory():
            metrics["peak_memory"] = peak
        if model.bottleneck:
            metrics |= {"concepts": model.head.in_features, "nec": effective_concepts(model.head.weight)}
        confirmed = confirm(home, job, data, model) if fold.confirms else {"metrics": {}}
        model.facts |= {"resumed": 1} if checkpoints.resumed else {}
        outcome = confirmed | {"status": "complete", "metrics": metrics | confirmed["metrics"], "facts": model.facts}
        outcome["caveat"] = model.caveat
    except FitError as error:
        outcome = {"status": "failed", "reason": str(error)}
    return new_record(job, checkpoints.started, device, curve=curve, **outcome)


def new_record(job: Job, started: float, device: str, **outcome: Any) -> Record:
    return Record(
        key=job.key,
        settings=job.settings,
        seed=job.fold.seed,
        started=started,
        ended=time.time(),
        device=device,
        node=socket.gethostname(),
        version=version("cbmlab"),
        **outcome,
    )
