"""CDR and CC, CoAt-CBM's Equations 4 and 5: how many of an image's top concepts a language model agrees with."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from cbm.metric_table import options
from cbm.rows import chunks
from search_spaces.sections import Judge
from workloads.datasets.shard_rows import read_images
from workloads.language.answers import verdict
from workloads.language.client import Answer, Question, filled
from workloads.storage import Home, Value, derive_seed, digest
from workloads.trials.job_data import JobData
from workloads.trials.records import Job

JUDGED = tuple(options("judge"))


class Judgement(Value):
    FORMAT = "judgement"
    verdicts: list[list[bool | None]]
    """The verdict on each top concept of each sampled image. None is an answer that was neither yes nor no."""


@dataclass(frozen=True)
class ModelQuestions:
    """One model's questions for one metric."""

    file: str
    model: str
    questions: list[list[Question]]

    def judgement(self, answers: Mapping[Question, Answer]) -> Judgement:
        return Judgement(verdicts=[[verdict(answers[question]) for question in own] for own in self.questions])


def model_for(judge: Judge, metric: str) -> str:
    return (metric == "cc" and judge.text_model) or judge.model


def judgement_file(job: Job, judge: Judge, metric: str) -> str:
    asked = judge.model_dump(include={"endpoint", "images", "max_tokens", "temperature", f"{metric}_prompt"})
    return f"judgements/{job.key}-{metric}-{digest(asked, model_for(judge, metric))}.json"


@torch.no_grad()
def model_questions(home: Home, job: Job, folder: str, judge: Judge, metrics: Sequence[str]) -> list[ModelQuestions]:
    """The judge's questions about a saved model, for each metric.

    Every model of a study is judged on the same images. One whose classes own no concepts has no questions.
    """
    data = JobData(home, job)
    model, chance = data.saved_model(folder), np.random.RandomState(derive_seed(job.setup.sampling.seed, "judge"))
    rows = np.sort(chance.permutation(data.rows.test)[: judge.images])
    test, asked = data.split("test", rows), {metric: list[list[Question]]() for metric in JUDGED}
    for index in chunks(test.features, 256) if model.concepts and model.tells_owners_apart else ():
        scores_BM = model.scores(test.features[index].float())
        answers = model.head(scores_BM).argmax(1)
        orders = model.concept_scores(scores_BM).argsort(dim=1, descending=True, stable=True)
        for row, label, answer, order in zip(rows[index.numpy()], test.labels_N[index], answers, orders, strict=True):
            top = order[: int(model.membership_CM[label].sum())].tolist()
            values = [{"concept": str(model.concepts and model.concepts[n]).removeprefix(model.NEAR)} for n in top]
            image: dict[str, Any] = {
                "images": (data.manifest.hashes[row],),
                "load": partial(read_images, home, data.manifest, [row]),
            }
            asked["cdr"].append([Question(filled(judge.cdr_prompt, one), **image) for one in values])
            asked["cc"].append(
                [Question(filled(judge.cc_prompt, one | {"class": data.spoken[answer]})) for one in values]
            )
    return [ModelQuestions(judgement_file(job, judge, name), model_for(judge, name), asked[name]) for name in metrics]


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
