"""Checking a study against its data, encoders and machines, and counting the work that it still needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from cbm.errors import InputError
from orchestration.cells import resolve
from orchestration.demand import Demand, demands, missing_jobs
from orchestration.drafts import Draft
from orchestration.forecasts import Forecast
from orchestration.history import History
from orchestration.intake import Intake, survey
from orchestration.resources import NodeType, Pool, encoding_pool, trial_pool
from search_spaces.dimensions import size
from search_spaces.refusals import refusal
from search_spaces.study import Study
from workloads.cards import Card, EncoderRef, Shapes, card_file, stored_bytes
from workloads.catalog.downloads import address
from workloads.home import Home
from workloads.image_folders import Listing
from workloads.manifests import Manifest, find_manifest
from workloads.sampling import Draw


@dataclass(frozen=True)
class Plan:
    study: Study
    home: Home
    intake: Intake
    shapes: dict[str, Shapes]
    encoders: dict[str, EncoderRef]
    """Those that the home already knows."""
    nodes: list[NodeType]
    trial_pool: Pool

    @property
    def drafts(self) -> list[Draft]:
        return self.intake.drafts

    @cached_property
    def listings(self) -> dict[str, Listing]:
        return {draft.slice.dataset: draft.slice.listing for draft in self.drafts}

    @cached_property
    def manifests(self) -> dict[str, Manifest]:
        """Of the datasets that are packed."""
        return {name: found for name, listing in self.listings.items() if (found := find_manifest(self.home, listing))}

    @cached_property
    def demands(self) -> dict[str, Demand]:
        return demands(self.drafts)

    @property
    def used_encoders(self) -> list[str]:
        awaited = (name for forecast in self.intake.awaited.values() for name in forecast.inputs)
        return list(dict.fromkeys([*self.demands, *awaited]))

    def whole(self, dataset: str) -> Draw:
        """A dataset's splits at its largest class count, which hold those of every other."""
        draws = (draft.slice.whole for draft in self.drafts if draft.slice.dataset == dataset)
        return max(draws, key=lambda drawn: len(drawn.classes))


def make_plan(study: Study, home: Home, nodes: list[NodeType]) -> Plan:
    """Downloads no dataset and no weights."""
    pool = trial_pool(study.resources, nodes)
    encoding_pool(study.resources, nodes)
    intake = survey(study, home)
    shapes, encoders = {}, {}
    for name in dict.fromkeys([*study.encoder, *([study.scorer] if study.scorer else [])]):
        with blaming_encoder(study, name):
            if card := home.find(card_file(name), Card):
                shapes[name], encoders[name] = card.shapes, EncoderRef(name=name, card=card)
            else:
                from workloads.encoders import expected_shapes  # Imports open_clip, which takes seconds.

                shapes[name] = expected_shapes(name)
    return Plan(study, home, intake, shapes, encoders, nodes, pool)


@contextmanager
def blaming_encoder(study: Study, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cause = str(error).rstrip(".")
        remedy = cause[0].upper() + cause[1:] + ("" if cause.endswith("?") else ".")
        raise refusal("encoder" if name in study.encoder else "scorer", name, remedy) from error


def describe(plan: Plan, home: Home) -> list[str]:
    """The lines that `cbmlab plan` prints."""
    study, awaited = plan.study, plan.intake.awaited
    cells = len(plan.drafts) + sum(forecast.cells for forecast in awaited.values())
    lines = [f"Study {study.name}: {cells:,} cells, in {home.root}"]
    if awaited:
        lines += ["", "Download", *(f"  {name}: {_fetches(forecast, home)}" for name, forecast in awaited.items())]

    lines += ["", "Pack"]
    for name, listing in plan.listings.items():
        whole = plan.whole(name)
        work = (0, 0) if name in plan.manifests else (len(listing.paths), listing.sizes.sum())
        lines.append(
            f"  {name}: {work[0]:,} images to pack, {_bytes(work[1])} ({len(whole.classes):,} classes; "
            f"{len(whole.train):,} train, {len(whole.val):,} val, {len(whole.test):,} test)"
        )
    for name, forecast in awaited.items():
        lines.append(f"  {name}: at most {forecast.images:,} images to pack ({forecast.classes:,} classes)")

    lines += ["", "Encode"]
    for name, demand in plan.demands.items():
        card = plan.encoders[name].card if name in plan.encoders else None
        jobs = missing_jobs(home, demand, card, {**plan.listings, **plan.manifests})
        stored = sum(job.images * stored_bytes(plan.shapes[name], kind) for job in jobs for kind in job.inputs)
        kinds = ", ".join(sorted({kind for job in jobs for kind in job.inputs}))
        lines.append(
            f"  {name}: {sum(job.images for job in jobs):,} images and {sum(len(job.texts) for job in jobs):,} texts "
            f"to encode, {_bytes(stored)}" + (f" ({kinds})" if kinds else "")
        )
    for dataset, forecast in awaited.items():
        for name, inputs in forecast.inputs.items():
            if inputs:
                stored = forecast.images * sum(stored_bytes(plan.shapes[name], kind) for kind in inputs)
                lines.append(
                    f"  {name}, for {dataset}: at most {forecast.images:,} images to encode, "
                    f"{_bytes(stored)} ({', '.join(sorted(inputs))})"
                )

    known = [
        d for d in plan.drafts if d.slice.dataset in plan.manifests and {d.encoder, d.scorer} <= {*plan.encoders, None}
    ]
    snapshot = resolve(study, known, plan.manifests, plan.encoders)
    left = {draft: History(home, snapshot, cell).fits_left() for draft, cell in zip(known, snapshot.cells, strict=True)}
    left |= {d: (int(min(study.trials, size(d.row.space))), study.seeds) for d in plan.drafts if d not in left}
    lines += ["", "Search and confirm"]
    for name in plan.listings:
        trials, confirmations = map(sum, zip(*(left[d] for d in plan.drafts if d.slice.dataset == name), strict=True))
        lines.append(f"  {name}: {trials:,} trials and {confirmations:,} confirmation fits to run")
    for name, forecast in awaited.items():
        confirmations = forecast.cells * study.seeds
        lines.append(f"  {name}: at most {forecast.trials:,} trials and {confirmations:,} confirmation fits to run")
    lines += ["", f"Trials run on {plan.trial_pool.device}, {plan.trial_pool.size:,} at a time."]
    if awaited or len(known) < len(plan.drafts):
        lines.append("These are upper bounds: a run may find that it holds the same images or weights already.")
    return lines


def _fetches(forecast: Forecast, home: Home) -> str:
    parts = []
    if remote := forecast.download:
        parts.append(f"{address(remote)}, about {_bytes((remote.megabytes or 0) * 1e6)}")
    if files := [published.remote(file) for published, file in forecast.origin.missing_files(home)]:
        parts.append(f"{', '.join(file.name for file in files)} from {urlsplit(address(files[0])).netloc}")
    if forecast.archives:
        parts.append(f"{', '.join(archive.name for archive in forecast.archives)} to unpack into the home")
    return "; ".join(parts) or "nothing, but its batches become image files in the home"


def _bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
