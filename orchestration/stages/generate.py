"""The stage that generates a study's banks, between packing and the search."""

from collections.abc import Sequence

import numpy as np

from orchestration.planning.missing_features import Demand, missing_jobs
from orchestration.planning.plan import Plan
from orchestration.progress import progress
from orchestration.runtime.ray_runner import Workers
from workloads.language.bank_requests import Wish
from workloads.language.client import LanguageModel
from workloads.language.generation import TURNS


def wishes_of(plan: Plan) -> dict[Wish, str]:
    """Those that are still open, each with its dataset."""
    return {wish: draft.slice.dataset for draft in plan.drafts if draft.banks for wish in draft.slice.wishes}


def generate_banks(plan: Plan, workers: Workers) -> None:
    wishes, demand = wishes_of(plan), Demand()
    for wish, dataset in wishes.items():
        if wish.needs_embeddings:
            unused = np.zeros(len(plan.listings[dataset].paths), bool)
            demand.images.setdefault((dataset, "embedding"), unused)[wish.rows] = True
            demand.texts |= dict.fromkeys(wish.words)
    if demand.images:
        scorer = plan.encoders[next(iter(wishes)).scorer]
        workers.run_jobs(scorer, missing_jobs(plan.home, demand, scorer.card, plan.manifests))
    grant(list(wishes))


def grant(wishes: Sequence[Wish]) -> None:
    """They share a home and an endpoint, and so one cap."""
    home, endpoint = wishes[0].home, wishes[0].endpoint
    model = LanguageModel(home, endpoint, "language_model") if endpoint else None
    questions = [question for wish in wishes for own in wish.questions().values() for question in own]
    requests = len(model.unanswered(questions)) if model else 0
    if model:
        model.afford(requests)
    with progress("Generating concepts", requests, "requests") as bar:
        for wish in wishes:
            wish.grant(model, bar.advance)


def first_requests(wishes: Sequence[Wish]) -> int:
    """Before any is put again. Which images would be shown is not known yet, so those all count."""
    if not wishes or (endpoint := wishes[0].endpoint) is None:
        return 0
    texts = [q for wish in wishes if wish.rows is None for own in wish.questions().values() for q in own]
    shown = sum(TURNS * len(wish.spoken) for wish in wishes if wish.how.generate == "images")
    return shown + len(LanguageModel(wishes[0].home, endpoint, "language_model").unanswered(texts))
