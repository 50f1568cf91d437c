"""The stage that generates a study's banks, between packing and the search."""

from collections.abc import Sequence

import numpy as np

from orchestration.planning.missing_features import WantedFeatures, missing_jobs
from orchestration.planning.plan import Plan
from orchestration.progress import progress
from orchestration.runtime.ray_runner import Workers
from workloads.language.bank_requests import BankRequest
from workloads.language.client import LanguageModel
from workloads.language.generation import TURNS


def wishes_of(plan: Plan) -> dict[BankRequest, str]:
    """Those that are still open, each with its dataset."""
    return {
        request: draft.slice.dataset for draft in plan.drafts if draft.banks for request in draft.slice.open_requests
    }


def generate_banks(plan: Plan, workers: Workers) -> None:
    open_requests, demand = wishes_of(plan), WantedFeatures()
    for request, dataset in open_requests.items():
        if request.needs_embeddings:
            unused = np.zeros(len(plan.listings[dataset].paths), bool)
            demand.images.setdefault((dataset, "embedding"), unused)[request.rows] = True
            demand.texts |= dict.fromkeys(request.words)
    if demand.images:
        scorer = plan.encoders[next(iter(open_requests)).scorer]
        workers.run_jobs(scorer, missing_jobs(plan.home, demand, scorer.info, plan.manifests))
    grant(list(open_requests))


def grant(open_requests: Sequence[BankRequest]) -> None:
    """They share a home and an endpoint, and so one cap."""
    home, endpoint = open_requests[0].home, open_requests[0].endpoint
    model = LanguageModel(home, endpoint, "language_model") if endpoint else None
    questions = [question for request in open_requests for own in request.questions().values() for question in own]
    requests = len(model.unanswered(questions)) if model else 0
    if model:
        model.afford(requests)
    with progress("Generating concepts", requests, "requests") as bar:
        for request in open_requests:
            request.grant(model, bar.advance)


def first_requests(open_requests: Sequence[BankRequest]) -> int:
    """Before any is put again. Which images would be shown is not known yet, so those all count."""
    if not open_requests or (endpoint := open_requests[0].endpoint) is None:
        return 0
    texts = [
        q for request in open_requests if request.rows is None for own in request.questions().values() for q in own
    ]
    shown = sum(TURNS * len(request.spoken) for request in open_requests if request.how.generate == "images")
    return shown + len(LanguageModel(open_requests[0].home, endpoint, "language_model").unanswered(texts))
