"""What `cbmlab plan` prints: the work that a study still needs."""

from collections import Counter
from urllib.parse import urlsplit

import numpy as np

from orchestration.planning.detections import rows_to_detect
from orchestration.planning.disk import free_bytes, in_units, needed_bytes
from orchestration.planning.estimates import Forecast
from orchestration.planning.plan import Plan
from orchestration.search.cells import resolve
from orchestration.search.history import History
from orchestration.stages.generate import first_requests, wishes_of
from orchestration.stages.judge import most_requests
from search_spaces.dimensions import size
from search_spaces.sections import Endpoint
from workloads.catalog.downloads import address
from workloads.encoders.info import stored_bytes
from workloads.storage.home import Home
from workloads.storage.places import without_secrets


def describe(plan: Plan, home: Home) -> list[str]:
    study, awaited = plan.study, plan.intake.awaited
    cells = len(plan.drafts) + sum(forecast.cells for forecast in awaited.values())
    lines = [f"Study {study.name}: {cells:,} cells, in {home.root}"]
    if awaited:
        lines += ["", "Download", *(f"  {name}: {_fetches(forecast, home)}" for name, forecast in awaited.items())]

    lines += ["", "Pack"]
    for name, listing in plan.listings.items():
        work, sizes = (0, 0) if name in plan.manifests else (len(listing.paths), listing.sizes.sum()), ""
        if name in study.datasets:
            whole = plan.whole(name)
            sizes = f" ({len(whole.classes):,} classes; {len(whole.train):,} train, {len(whole.val):,} val, "
            sizes += f"{len(whole.test):,} test)"
        lines.append(f"  {name}: {work[0]:,} images to pack, {in_units(work[1])}{sizes}")
    for name, forecast in awaited.items():
        lines.append(f"  {name}: at most {forecast.images:,} images to pack ({forecast.classes:,} classes)")

    if open_requests := list(wishes_of(plan)):
        lines += ["", "Generate", f"  {len(open_requests):,} banks"]
        if study.language_model:
            lines[-1] += f", in at most {_requests(first_requests(open_requests), study.language_model)}, plus retries"

    lines += ["", "Encode"]
    for name, jobs in plan.encode_jobs.items():
        stored = plan.feature_bytes(name)
        kinds = ", ".join(sorted({kind for job in jobs for kind in job.inputs}))
        lines.append(
            f"  {name}: {sum(job.images for job in jobs):,} images and {sum(len(job.texts) for job in jobs):,} texts "
            f"to encode, {in_units(stored)}" + (f" ({kinds})" if kinds else "")
        )
    for dataset, forecast in awaited.items():
        for name, inputs in forecast.inputs.items():
            if inputs:
                stored = forecast.images * sum(stored_bytes(plan.shapes[name], kind) for kind in inputs)
                lines.append(
                    f"  {name}, for {dataset}: at most {forecast.images:,} images to encode, "
                    f"{in_units(stored)} ({', '.join(sorted(inputs))})"
                )

    if any(draft.detector for draft in plan.drafts):
        lines += ["", "Detect", *_detections(plan)]

    known = plan.settled
    snapshot = resolve(study, known, plan.manifests, plan.encoders, plan.detectors)
    histories = {draft: History(home, snapshot, cell) for draft, cell in zip(known, snapshot.cells, strict=True)}
    left = {draft: history.fits_left() for draft, history in histories.items()}
    left |= {d: (int(min(study.trials, size(d.row.space))), study.seeds) for d in plan.drafts if d not in left}
    lines += ["", "Search and confirm"]
    for name in dict.fromkeys(draft.slice.dataset for draft in plan.drafts):
        trials, confirmations = map(sum, zip(*(left[d] for d in plan.drafts if d.slice.dataset == name), strict=True))
        lines.append(f"  {name}: {trials:,} trials and {confirmations:,} confirmation fits to run")
    for name, forecast in awaited.items():
        confirmations = forecast.cells * study.seeds
        lines.append(f"  {name}: at most {forecast.trials:,} trials and {confirmations:,} confirmation fits to run")
    if study.judge:
        requests = sum(most_requests(study, draft, histories.get(draft)) for draft in plan.drafts)
        lines += ["", "Judge", f"  about {_requests(requests, study.judge)}, or fewer where questions repeat"]
    disk = f"{in_units(needed_bytes(plan))} more{', beside the features that are only bounded' if awaited else ''}"
    free = "" if home.remote else f" Its disk has {in_units(free_bytes(home))} free."
    lines += ["", f"The home needs {disk}.{free}"]
    lines += [f"Trials run on {plan.trial_pool.device}, {plan.trial_pool.size:,} at a time."]
    if not plan.exact:
        lines.append("These are upper bounds: a run may find that it holds the same images or weights already.")
    return lines


def _requests(count: int, endpoint: Endpoint) -> str:
    over = f", which is over its max_requests of {endpoint.max_requests:,}" if count > endpoint.max_requests else ""
    return f"{count:,} requests to {endpoint.model} at {endpoint.endpoint}{over}"


def _detections(plan: Plan) -> list[str]:
    images = Counter({draft.detector: 0 for draft in plan.drafts if draft.detector})
    for work in plan.detections:
        images[work.detection.name] += sum(job.images for job in work.jobs)
    for draft in plan.drafts:
        if draft.detector and draft not in plan.settled:
            images[draft.detector] += len(np.unique(np.concatenate(rows_to_detect(draft))))
    return [f"  {name}: {count:,} images" for name, count in images.items()]


def _fetches(forecast: Forecast, home: Home) -> str:
    parts = []
    if remote := forecast.download:
        parts.append(f"{without_secrets(address(remote))}, about {in_units((remote.megabytes or 0) * 1e6)}")
    if files := [published.remote(file) for published, file in forecast.origin.missing_files(home)]:
        parts.append(
            f"{', '.join(file.name for file in files)} from {urlsplit(address(files[0])).netloc.rpartition('@')[2]}"
        )
    if forecast.archives:
        parts.append(f"{', '.join(archive.name for archive in forecast.archives)} to unpack into the home")
    return "; ".join(parts) or "nothing, but its batches become image files in the home"
