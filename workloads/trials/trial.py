"""One fit, as a plain call: load the data, fit the method, score it and keep the record."""

import math
import platform
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import torch

from cbm.contract import check_fitted
from cbm.errors import FitError, InputError, Unavailable
from cbm.evaluation.metric_table import measure
from cbm.evaluation.outcomes import evaluate
from cbm.interface import NoStages
from cbm.rows.reading import frugally
from workloads.storage import Home
from workloads.trials.checkpoints import StoredCheckpoints
from workloads.trials.confirmation import confirm
from workloads.trials.exams import sit
from workloads.trials.job_data import JobData
from workloads.trials.peak_memory import watch_memory
from workloads.trials.records import ExamResult, Job, Point, Record, context
from workloads.trials.stage_cache import StageCache

_NOT_THE_FITS = (InputError, Unavailable, torch.OutOfMemoryError)


def run_trial(
    home: Home,
    job: Job,
    device: str = "cpu",
    on_report: Callable[[Point], None] = lambda point: None,
    checkpoint_seconds: float | None = None,
) -> Record:
    """Run one fit, and store and return its record.

    A setting that gives no model is recorded as failed, as is an exception in the method, with its traceback. A
    fault of the home or the machine is raised, and leaves no record.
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
    # A confirmed model that only lacks a measure or an exam is not fitted again.
    record = home.find(job.record_file, Record) if job.fold.confirms and (job.measures or job.exams) else None
    if record is None:
        record = _fit(home, job, data, device, on_report, checkpoints)
        home.write(job.record_file, record)
        checkpoints.clear()
    if record.model:
        _examine(home, job, data, record, device)
    return job.stored(home) or record


def _examine(home: Home, job: Job, data: JobData, record: Record, device: str) -> None:
    """Store the measures and exams that a confirmed model lacks."""
    measures = [name for name in job.measures if name not in record.measures]
    exams = [exam for exam in job.exams if not job.exam_result(home, exam, record)]
    if not measures and not exams:
        return
    model = data.saved_model(str(record.model)).to(device)
    for exam in exams:
        try:
            result = sit(exam, data, model, "test")
        except _NOT_THE_FITS:
            raise
        except Exception:
            result = ExamResult(metrics={}, traceback=traceback.format_exc())
        home.write(job.exam_file(exam), result.model_copy(update={"fitted": record.started}))
    if measures:
        metrics = record.metrics | measure(data.test_outcome(model), "test", measures)
        home.write(
            job.record_file, record.model_copy(update={"metrics": metrics, "measures": (*record.measures, *measures)})
        )


def _fit(
    home: Home, job: Job, data: JobData, device: str, on_report: Callable[[Point], None], checkpoints: StoredCheckpoints
) -> Record:
    curve: list[Point] = []

    def report(step: int, metrics: dict[str, float]) -> None:
        # A fit that diverges may report a last loss that JSON cannot hold.
        curve.append((int(step), {name: float(value) for name, value in metrics.items() if math.isfinite(value)}))
        on_report(curve[-1])

    # A published figure starts from cold, so that it owes nothing to what ran before.
    stages = NoStages() if job.fold.confirms else StageCache(home, context(job.setup, job.fold))
    task = data.task(device=torch.device(device), report=report, stages=stages, checkpoints=checkpoints)
    outcome: dict[str, Any]
    checkpoints.started, peak_memory = time.time(), watch_memory(task.device)
    try:
        model = data.method.fit(data.method.config.model_validate(job.settings), task)
        seconds = time.time() - checkpoints.started
        if job.setup.plugin:
            check_fitted(data.method, model, task)
        on_val = evaluate(model.eval(), task.val, "val")
        on_val.costs.update(seconds=seconds, bytes=peak_memory())
        metrics = measure(on_val, "val", ("fit", "split"))
        for exam in () if job.fold.confirms else job.exams:
            metrics |= sit(exam, data, model, "val").metrics
        confirmed = confirm(home, job, data, model) if job.fold.confirms else {"metrics": {}}
        model.facts |= {"resumed": 1} if checkpoints.resumed else {}
        facts = {name: float(value) for name, value in model.facts.items() if math.isfinite(value)}
        outcome = confirmed | {"status": "complete", "metrics": metrics | confirmed["metrics"], "facts": facts}
        outcome["caveat"] = model.caveat
    except FitError as error:
        outcome = {"status": "failed", "reason": str(error)}
    except _NOT_THE_FITS:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        outcome = {"status": "failed", "reason": reason, "traceback": traceback.format_exc()}
    return new_record(job, checkpoints.started, device, curve=curve, **outcome)


def new_record(job: Job, started: float, device: str, **outcome: Any) -> Record:
    return Record(
        key=job.key,
        settings=job.settings,
        seed=job.fold.seed,
        started=started,
        ended=time.time(),
        device=device,
        hardware=torch.cuda.get_device_name()
        if device == "cuda" and torch.cuda.is_initialized()
        else platform.platform(),
        node=socket.gethostname(),
        version=version("cbmlab"),
        **outcome,
    )
