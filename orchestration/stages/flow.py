"""The stages in order: download, pack, encode, search and confirm. Each does only what is missing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cbm.errors import Damaged, InputError
from orchestration.cli.plan_text import describe
from orchestration.planning.disk import check_disk
from orchestration.planning.intake import survey
from orchestration.planning.plan import Plan, listings_of, make_plan, naming_encoder
from orchestration.progress import progress, say
from orchestration.results.leaderboard import leaderboard, read_histories
from orchestration.runtime.cluster import Cluster
from orchestration.runtime.node_checks import refuse_a_jobs_own_folder
from orchestration.runtime.ray_runner import Workers
from orchestration.search.cells import resolve, store, study_lock
from orchestration.search.history import History
from orchestration.stages.generate import generate_banks, wishes_of
from orchestration.stages.judge import judge_models
from orchestration.stages.recovery import check_models, remove_abandoned_files, with_recovery
from orchestration.stages.warnings import check_repeats, warn_of_cut_texts
from orchestration.tracking.tracker import Tracker
from search_spaces.study import Study
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest, find_manifest, pack
from workloads.detection import annotations
from workloads.detection.info import register_detector
from workloads.encoders.info import EncoderRef
from workloads.storage.home import Home

log = logging.getLogger(__name__)


def plan_study(study: Study, home: Home) -> list[str]:
    with Cluster() as cluster:
        return describe(make_plan(study, home, cluster.nodes()), home)


def pack_study(study: Study, home: Home) -> dict[str, Manifest]:
    def work() -> dict[str, Manifest]:
        drafts = survey(study, home).with_local(home).with_all(home).drafts
        return _pack(home, listings_of(drafts))

    refuse_a_jobs_own_folder(home)
    return with_recovery(home, work)


@contextmanager
def preparing(study: Study, home: Home) -> Iterator[tuple[Plan, Workers]]:
    """For the commands that stop short of the search."""
    with Cluster() as cluster:
        plan = make_plan(study, home, cluster.nodes())
        with Workers(cluster, plan) as workers:
            yield _prepare(plan, workers), workers


def encode_study(study: Study, home: Home) -> dict[str, EncoderRef]:
    def work() -> dict[str, EncoderRef]:
        with preparing(study, home) as (plan, workers):
            workers.encode(plan)
        return {name: plan.encoders[name] for name in plan.demands}

    return with_recovery(home, work)


def run_study(study: Study, home: Home) -> list[dict[str, Any]]:
    with Cluster() as cluster:
        return with_recovery(home, lambda: _run(make_plan(study, home, cluster.nodes()), cluster))


def _run(plan: Plan, cluster: Cluster) -> list[dict[str, Any]]:
    study, home = plan.study, plan.home
    with study_lock(home, study.name) as still_sole, Workers(cluster, plan) as workers:
        remove_abandoned_files(home)
        plan = _prepare(plan, workers)
        check_repeats(plan)
        snapshot = resolve(study, plan.drafts, plan.manifests, plan.encoders, plan.detectors)
        histories = read_histories(home, snapshot)
        check_models(histories)
        # Opened first, so that a wrong tracking address shows before hours of encoding.
        tracker = Tracker(home, snapshot)
        workers.encode(plan)
        warn_of_cut_texts(plan)
        store(home, snapshot, plan.drafts)

        def on_change(history: History) -> None:
            still_sole()
            tracker.follow([history])

        try:
            tracker.follow(histories)
            workers.search(histories, on_change)
            judge_models(home, study, histories)
        except BaseException:
            tracker.follow(histories, running=False)
            raise
        rows = leaderboard(histories)
        try:
            tracker.mirror(histories)
        except Damaged:
            raise
        except Exception as error:  # The results are in the records, and must still be shown.
            cause = error if isinstance(error, InputError) else type(error).__name__
            log.warning("MLflow or the report is behind (%s). `cbmlab ui` brings them up to date.", cause)
    return rows


def _prepare(plan: Plan, workers: Workers) -> Plan:
    """The plan with all packed, loaded and generated. Images download last, once all else is sound."""
    home = plan.home
    check_disk(plan)
    if plan.exact:
        return plan
    workers.admit()
    plan = _with_encoders(replace(plan, intake=plan.intake.with_local(home)))
    plan = _with_encoders(replace(plan, intake=plan.intake.with_all(home)))
    check_disk(plan)
    _pack(home, plan.listings)
    plan = replace(plan)  # A copy reads the home afresh.
    check_disk(plan)
    if wishes_of(plan):
        generate_banks(plan, workers)
        plan = replace(plan, intake=plan.intake.redrafted(home))
    return plan


def _with_encoders(plan: Plan) -> Plan:
    encoders = dict(plan.encoders)
    for name in plan.used_encoders:
        if name not in encoders:
            from workloads.encoders.encoder import register

            say(f"Loading {name}")
            with naming_encoder(plan.study, name):
                encoders[name] = EncoderRef(name=name, info=register(plan.home, name))
    detectors = dict(plan.detectors)
    for name in {draft.detector for draft in plan.drafts if draft.detector} - detectors.keys():
        say(f"Loading {name}")
        annotated = name.startswith(annotations.PREFIX)
        detectors[name] = annotations.annotation_folder(name) if annotated else register_detector(plan.home, name)
    return replace(plan, encoders=encoders, detectors=detectors)


def _pack(home: Home, listings: dict[str, Listing]) -> dict[str, Manifest]:
    manifests = {}
    for name, listing in listings.items():
        manifest = find_manifest(home, listing)
        if manifest is None:
            with progress(f"Packing {name}", len(listing.paths), "images") as bar:
                manifest = pack(home, listing, bar.advance)
        manifests[name] = manifest
    return manifests
