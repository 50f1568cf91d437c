"""The stage that searches each cell's space, confirms its best setting, and keeps MLflow and the report up to date."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Iterator

from cbm.errors import Damaged, InputError, without_secrets
from orchestration.planning.plan import Plan
from orchestration.planning.resolving import resolve, store_study
from orchestration.runtime.rates import note_fit_rates
from orchestration.runtime.runner import Runner
from orchestration.search.history import History, read_histories
from orchestration.stages.judge import judge_models, most_requests
from orchestration.stages.recovery import forget_faults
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
    if forget_faults(histories):
        histories = read_histories(home, study)
    store_study(plan, study)

    def on_change(history: History) -> None:
        runner.check_lock()
        tracker.follow([history])

    try:
        tracker.follow(histories)
        tracker.announce(
            histories, "This study is running. Its rows fill in below, and its verdict follows when it ends."
        )
        runner.search(histories, on_change)
        note_fit_rates(histories)
        judge_models(home, plan.study, histories)
    except BaseException:
        tracker.follow(histories, running=False)
        tracker.announce(histories, "This study was stopped before its end. The same command goes on with it.")
        raise
    for history in histories:
        for text in list(history.crashes())[:1]:
            log.warning(
                "%s on %s ended in an exception, and the next run tries again.\n%s",
                history.cell.row,
                history.cell.dataset,
                text,
            )
    try:
        tracker.mirror(histories)
    except Damaged:
        raise
    except Exception as error:  # The results are in the records, and must still be shown.
        cause = str(error) if isinstance(error, InputError) else f"\n{traceback.format_exc()}"
        log.warning("MLflow or the report is behind. `cbmlab ui` tries again. The cause: %s", without_secrets(cause))
