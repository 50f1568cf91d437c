"""A judge's stored verdicts on a model, and their summary."""

import statistics
from collections.abc import Sequence
from typing import Any

from cbm.evaluation.metric_table import options
from search_spaces.study_file.sections import Endpoint, Judge
from workloads.storage import Value, digest
from workloads.trials.records import Job

JUDGED = tuple(options("judge"))


class Judgement(Value):
    FORMAT = "judgement"
    verdicts: list[list[bool | None]]
    """The verdict on each top concept of each sampled image. None is an answer that was neither yes nor no."""


def model_for(judge: Judge, metric: str) -> str:
    return (metric == "cc" and judge.text_model) or judge.model


def judgement_file(job: Job, judge: Judge, metric: str) -> str:
    others = {*Endpoint.model_fields, "text_model", *(f"{other}_prompt" for other in JUDGED if other != metric)}
    asked = judge.for_answers() | judge.model_dump(exclude=others)
    del asked["model"]
    return f"judgements/{job.key}-{metric}-{digest(asked, model_for(judge, metric))}.json"


def summarise(judgements: Sequence[Judgement]) -> dict[str, Any] | None:
    """The mean share of yes among an image's readable answers, over all seeds, with Student's 95% interval."""
    from scipy.stats import t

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
    margin = float(t.ppf(0.975, len(shares) - 1)) * statistics.stdev(shares) / len(shares) ** 0.5
    return {"mean": mean, "low": max(0.0, mean - margin), "high": min(1.0, mean + margin), **counts}
