"""The stage that generates a study's banks, between packing and the search."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cbm.errors import InputError
from orchestration.planning.missing_features import WantedFeatures
from orchestration.planning.plan import Plan
from orchestration.progress import progress
from orchestration.runtime.runner import Runner
from workloads.language.bank_requests import BankRequest
from workloads.language.client import LanguageModel, requests_to
from workloads.language.generation import TURNS


def describe(plan: Plan) -> Iterator[str]:
    if banks := list(_open_requests(plan)):
        server = plan.study.language_model
        cost = f", in at most {requests_to(server, first_requests(banks))}, plus retries" if server else ""
        yield f"{len(banks):,} banks{cost}"


def run(plan: Plan, runner: Runner) -> None:
    if not (banks := _open_requests(plan)):
        return
    wanted, scorer = WantedFeatures(), next(iter(banks)).scorer
    for bank, dataset in banks.items():
        if bank.needs_embeddings and bank.rows is not None:
            wanted.add(dataset, plan.listings[dataset], "embedding", bank.rows)
            wanted.texts |= dict.fromkeys(bank.words)
    if wanted.images:
        runner.encode(plan.model(scorer), plan.jobs(scorer, wanted))
    generate_banks([replace(bank, manifest=plan.manifests[dataset]) for bank, dataset in banks.items()])
    for dataset in dict.fromkeys(banks.values()):
        plan.list_dataset(dataset)
    if not plan.exact:
        raise InputError("a dataset's images changed while its bank was generated. Run the same command again.")


def generate_banks(banks: Sequence[BankRequest]) -> None:
    """Generate banks that share a home and an endpoint, under one cap on requests."""
    home, endpoint = banks[0].home, banks[0].endpoint
    model = LanguageModel(home, endpoint, "language_model") if endpoint else None
    questions = [question for bank in banks for own in bank.questions().values() for question in own]
    requests = len(model.unanswered(questions)) if model else 0
    if model:
        model.afford(requests)
    with progress("Generating concepts", requests, "requests") as advance:
        for bank in banks:
            bank.generate(model, advance)


def first_requests(banks: Sequence[BankRequest]) -> int:
    """The number of requests before any retry. Each that shows images counts, since its images are not chosen yet."""
    if (endpoint := banks[0].endpoint) is None:
        return 0
    texts = [q for bank in banks if bank.rows is None for own in bank.questions().values() for q in own]
    shown = sum(TURNS * len(bank.spoken) for bank in banks if bank.how.generate == "images")
    return shown + len(LanguageModel(banks[0].home, endpoint, "language_model").unanswered(texts))


def _open_requests(plan: Plan) -> dict[BankRequest, str]:
    """The banks that are still to generate, each with its dataset."""
    return {bank: cell.dataset for cell in plan.listed if cell.banks for bank in cell.slice.open_requests}
