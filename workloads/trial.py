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
from cbm.evaluation.explanations import concept_levels, corrected_accuracies, presence_share
from cbm.evaluation.metric_table import as_stored, measure
from cbm.evaluation.outcomes import evaluate
from cbm.interface import Model, NoStages
from cbm.rows.reading import frugally
from workloads.encoders.gpus import telling_gpu_errors_apart
from workloads.storage import Home
from workloads.trials.checkpoints import StoredCheckpoints
from workloads.trials.exams import sit
from workloads.trials.job_data import JobData
from workloads.trials.model_files import read_predicted
from workloads.trials.peak_memory import watch_memory
from workloads.trials.records import ExamResult, Job, Point, Record, context
from workloads.trials.saved_models import save_model, save_predictions
from workloads.trials.stage_cache import StageCache

_NOT_THE_FITS = (InputError, Unavailable, torch.OutOfMemoryError)
"""Faults of the home or the machine. They say nothing of a setting, so they are raised and not recorded."""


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
        with suppress(RuntimeError):  # A GPU that has failed raises again, which would hide the first error.
            torch.cuda.empty_cache()  # The worker lives on, and other trials share its GPU.


def _run(
    home: Home, job: Job, device: str, on_report: Callable[[Point], None], checkpoints: StoredCheckpoints
) -> Record:
    data = JobData(home, job)
    # A confirmed model that only lacks an exam is not fitted again.
    record = job.find_record(home) if job.fold.confirms and job.exams else None
    if record is None:
        record = _fit(home, job, data, device, on_report, checkpoints)
        home.write(job.record_file, record)
        checkpoints.clear()
    _examine(home, job, data, record, device)
    return job.stored(home) or record


def _examine(home: Home, job: Job, data: JobData, record: Record, device: str) -> None:
    """Sit and store each exam that a confirmed model lacks, except a judge's."""
    if not (exams := [exam for exam in job.lacking(record) if exam.kind != "judge"]):
        return
    model = data.saved_model(folder := str(record.model)).to(device)
    for exam in exams:
        try:
            with telling_gpu_errors_apart():
                result = sit(exam, data, model, "test", lambda: read_predicted(home, folder))
        except _NOT_THE_FITS:
            raise
        except Exception:
            result = ExamResult(traceback=traceback.format_exc())
        job.store_result(home, record, exam, result.model_copy(update={"precisions": data.precisions}))


def _fit(
    home: Home, job: Job, data: JobData, device: str, on_report: Callable[[Point], None], checkpoints: StoredCheckpoints
) -> Record:
    curve: list[Point] = []

    def report(step: int, metrics: dict[str, float]) -> None:
        # A fit that diverges may report a last loss that JSON cannot hold.
        curve.append((int(step), {name: float(value) for name, value in metrics.items() if math.isfinite(value)}))
        on_report(curve[-1])

    # A confirmation shares no cached stage, so that a published figure does not depend on what ran before.
    stages = NoStages() if job.fold.confirms else StageCache(home, context(job.setup, job.fold))
    task = data.task(device=torch.device(device), report=report, stages=stages, checkpoints=checkpoints)
    outcome: dict[str, Any]
    checkpoints.started, peak_memory = time.time(), watch_memory(task.device)
    try:
        with telling_gpu_errors_apart():
            model = data.method.fit(data.method.config.model_validate(job.settings), task)
            seconds = time.time() - checkpoints.started
            if job.setup.plugin:
                check_fitted(data.method, model, task)
            on_val = evaluate(model.eval(), task.val, "val")
            on_val.costs.update(seconds=seconds, bytes=peak_memory())
            metrics = as_stored(measure(on_val, ("fit", "split"), model.bottleneck), "val")
            for exam in () if job.fold.confirms else job.exams:
                metrics |= sit(exam, data, model, "val", lambda: on_val.predicted).metrics
            confirmed = _confirm(home, job, data, model) if job.fold.confirms else {"metrics": {}}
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
    return new_record(job, checkpoints.started, device, curve=curve, precisions=data.precisions, **outcome)


def _confirm(home: Home, job: Job, data: JobData, model: Model) -> dict[str, Any]:
    """Save the model and test it. Returns the record's `model`, test `metrics` and `corrections`."""
    levels = concept_levels(model, data.split("train")) if model.bottleneck else None
    folder = save_model(home, job, model, levels, data.classes, data.kind)
    if job.fold.test is None:
        return {"model": folder, "metrics": {}}
    outcome, corrections = data.test_outcome(model), []
    save_predictions(home, folder, outcome, job.fold.seed)
    if levels and model.tells_owners_apart:
        corrections = corrected_accuracies(model, levels, outcome.split)
        model.facts["presence_share"] = presence_share(model, levels, data.split("train"))
    metrics = as_stored(measure(outcome, ("split", "test"), model.bottleneck), "test")
    return {"model": folder, "metrics": metrics, "corrections": corrections}


def new_record(job: Job, started: float, device: str, **outcome: Any) -> Record:
    on_gpu = device == "cuda" and torch.cuda.is_initialized()
    return Record(
        key=job.key,
        settings=job.settings,
        seed=job.fold.seed,
        started=started,
        ended=time.time(),
        device=device,
        hardware=torch.cuda.get_device_name() if on_gpu else platform.platform(),
        node=socket.gethostname(),
        version=version("cbmlab"),
        **outcome,
    )
