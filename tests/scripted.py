"""Real plans, schedules and records, with each fit's outcome scripted by the test."""

import math
import time

from orchestration.planning.plan import listings_of
from orchestration.planning.planned_cells import draft_cells
from orchestration.planning.study_files import load_study
from orchestration.results.leaderboard import read_histories
from orchestration.search.cells import resolve, store
from orchestration.search.schedule import Schedule
from workloads.datasets.manifests import pack
from workloads.encoders.info import EncoderInfo, EncoderRef
from workloads.trials.trial import new_record


def histories_of(home, dataset, methods, **keys):
    study = load_study(
        {"name": "s", "encoder": "lite", "datasets": {"d": dataset}, "methods": methods, "seeds": 2} | keys
    )
    drafts = draft_cells(study, home)
    encoders = {
        name: EncoderRef(name=name, info=EncoderInfo(id=name, fingerprint=name, shapes={}, weight_bytes=0))
        for name in [*study.encoder, study.scorer or "lite"]
    }
    snapshot = resolve(study, drafts, {name: pack(home, own) for name, own in listings_of(drafts).items()}, encoders)
    store(home, snapshot, drafts)
    return read_histories(home, snapshot)


def complete(job, accuracy, concepts=None, test=0.5, **more):
    metrics = {"val/accuracy": accuracy, **({"test/accuracy": test} if job.fold.test else {})}
    if concepts:
        metrics |= {"concepts": concepts, "val/cea": accuracy / concepts**0.25}
    return {"status": "complete", "metrics": metrics, **more}


def play(histories, outcome, most=math.inf):
    """Run fits one at a time, as workers would. Returns the jobs that ran."""
    schedule, jobs = Schedule(histories, "cpu"), []
    while len(jobs) < most and (fit := schedule.next()):
        jobs.append(fit.job)
        record = new_record(fit.job, time.time(), "cpu", **outcome(fit.job))
        if fit.job.fold.confirms or not any(schedule.report(fit, point) for point in record.curve):
            histories[0].home.write(fit.job.record_file, record)
            schedule.finish(fit, record)
    return jobs


def trials(jobs):
    return [job.settings for job in jobs if not job.fold.confirms]
