"""CDR and CC, CoAt-CBM's Equations 4 and 5: how many of an image's top concepts a language model agrees with."""

from functools import partial
from typing import Any

import numpy as np
import torch

from cbm.rows.reading import chunks
from search_spaces.study_file.sections import Judge
from workloads.datasets.shard_rows import read_images
from workloads.language.client import Question, filled
from workloads.language.judgements import JUDGED
from workloads.storage import Home, derive_seed
from workloads.trials.job_data import JobData
from workloads.trials.records import Job


@torch.no_grad()
def model_questions(home: Home, job: Job, folder: str, judge: Judge) -> dict[str, list[list[Question]]]:
    """The judge's questions about a saved model: for each metric, a list of questions for each image.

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
    return asked
