"""The stage that searches each cell's space, confirms its best setting, and keeps MLflow and the report up to date."""

import logging
from collections import defaultdict
from collections.abc import Iterator

from cbm.errors import Damaged, InputError
from orchestration.planning.plan import Plan
from orchestration.planning.resolving import resolve, store_study
from orchestration.runtime.runner import Runner
from orchestration.search.history import History, read_histories
from orchestration.stages.judge import judge_models, most_requests
from orchestration.stages.recovery import check_models
from orchestration.tracking.tracker import Tracker
from search_spaces.dimensions import size
from workloads.language.client import requests_to

log = logging.getLogger(__name__)


def describe(plan: Plan) -> Iterator[str]:
    study, histories = plan.study, dict(zip(plan.ready, read_histories(plan.home, resolve(plan)), strict=True))
    left = defaultdict(list)
    for cell in plan.cells:
        unstarted = int(min(study.trials, size(cell.row.space))), study.seeds
        left[cell.slice.dataset].append(histories[cell].fits_left() if cell in histories else unstarted)
    for name, counts in left.items():
        yield "{}: {:,} trials and {:,} confirmation fits to run".format(name, *map(sum, zip(*counts, strict=True)))
    for name, ahead in plan.estimates.items():
        yield f"{name}: at most {ahead.trials:,} trials and {ahead.cells * study.seeds:,} confirmation fits to run"
    if study.judge:
        requests = sum(most_requests(study, cell, histories.get(cell)) for cell in plan.cells)
        yield f"The judge: about {requests_to(study.judge, requests)}, or fewer where questions repeat"


def run(plan: Plan, runner: Runner) -> None:
    home, study = plan.home, resolve(plan)
    histories, tracker = read_histories(home, study), Tracker(home, study)
    check_models(histories)
    store_study(plan, study)

    def on_change(history: History) -> None:
        runner.check_lock()
        tracker.follow([history])

    try:
        tracker.follow(histories)
        runner.search(histories, on_change)
        judge_models(home, plan.study, histories)
    except BaseException:
        tracker.follow(histories, running=False)
        raise
    try:
        tracker.mirror(histories)
    except Damaged:
        raise
    except Exception as error:  # The results are in the records, and must still be shown.
        cause = error if isinstance(error, InputError) else type(error).__name__
        log.warning("MLflow or the report is behind (%s). `cbmlab ui` brings them up to date.", cause)
