"""A judge's exams, and the summary of its verdicts."""

import statistics
from collections.abc import Collection, Sequence
from typing import Any

from scipy.special import stdtrit

from cbm.evaluation.metric_table import options
from search_spaces.study_file.sections import Endpoint, Judge
from workloads.storage import digest
from workloads.trials.records import Exam, ExamResult

JUDGED = tuple(options("judge"))


def model_for(judge: Judge, metric: str) -> str:
    return (metric == "cc" and judge.text_model) or judge.model


def judge_exams(judge: Judge, metrics: Collection[str]) -> list[Exam]:
    """An exam for each of these metrics that a judge gives. Its source is a hash of all that affects the verdicts."""
    exams = []
    for metric in (metric for metric in JUDGED if metric in metrics):
        others = {*Endpoint.model_fields, "text_model", *(f"{other}_prompt" for other in JUDGED if other != metric)}
        asked = judge.for_answers() | judge.model_dump(exclude=others)
        del asked["model"]
        exams.append(Exam(kind="judge", name=metric, source=digest(asked, model_for(judge, metric))))
    return exams


def summarise(judgements: Sequence[ExamResult]) -> dict[str, Any] | None:
    """The mean share of yes among an image's readable answers, over all seeds, with Student's 95% interval."""
    answers = [found for judgement in judgements for own in judgement.verdicts for found in own]
    if not answers or not all(judgement.verdicts for judgement in judgements):
        return None
    shares = []
    for by_seed in zip(*(judgement.verdicts for judgement in judgements), strict=True):
        read = [[found for found in own if found is not None] for own in by_seed]
        shares += [statistics.fmean(statistics.fmean(own) for own in read if own)] if any(read) else []
    counts = {"images": len(shares), "answers": len(answers), "unparsed": answers.count(None)}
    if len(shares) < 2:
        return {"mean": None, "low": None, "high": None, **counts}
    mean = statistics.fmean(shares)
    margin = float(stdtrit(len(shares) - 1, 0.975)) * statistics.stdev(shares) / len(shares) ** 0.5
    return {"mean": mean, "low": max(0.0, mean - margin), "high": min(1.0, mean + margin), **counts}
