"""One fit, as a plain call: load the data, fit the method, score it and keep the record."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import torch

from cbm.errors import FitError
from cbm.evaluation import evaluate
from cbm.interface import NoStages, Task
from cbm.metric_table import measure
from cbm.rows import frugally
from workloads.encoders.info import read_projection
from workloads.features.store import read_texts
from workloads.storage import Home
from workloads.trials.checkpoints import StoredCheckpoints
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
    checkpoint_seconds: float | None = None,
) -> Record:
    """Run one fit, and store and return its record.

    A setting that gives no model is recorded as failed. Any other error is raised, and leaves no record.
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
    if record.model and (lacking := [name for name in job.measures if name not in record.measures]):
        metrics = record.metrics | measure(
            data.test_outcome(data.saved_model(record.model).to(device)), "test", lacking
        )
        record = record.model_copy(update={"metrics": metrics, "measures": (*record.measures, *lacking)})
        home.write(job.record_file, record)
    return record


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
        train=data.split("train"),
        val=data.split("val"),
        bank=data.bank,
        text_vectors=read_texts(home, setup.encoder.info) if data.inputs.texts else {},
        scorer_text_vectors=data.scorer_texts() if setup.fits_with_scorer else {},
        projection_DE=read_projection(home, setup.encoder.info),
        tower=data.tower,
        seed=fold.seed,
        device=torch.device(device),
        report=report,
        # A published figure starts from cold, so that it owes nothing to what ran before.
        stages=NoStages() if fold.confirms else StageCache(home, context(setup, fold)),
        checkpoints=checkpoints,
        scratch=data.scratch(),
        **data.unlabelled(),
    )
    outcome: dict[str, Any]
    checkpoints.started, peak_memory = time.time(), watch_memory(task.device)
    try:
        model = data.method.fit(data.method.config.model_validate(job.settings), task).eval()
        seconds, on_val = time.time() - checkpoints.started, evaluate(model, task.val, "val")
        on_val.costs.update(seconds=seconds, bytes=peak_memory())
        metrics = measure(on_val, "val", ("fit", "split"))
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
