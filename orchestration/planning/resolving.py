"""Turning planned cells into stored ones, whose data is fingerprinted and whose models are identified."""

import platform
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version

import numpy as np

from cbm.banks import Bank
from cbm.errors import InputError
from cbm.evaluation.metric_table import options
from orchestration.migrations.prompts import changed_prompts
from orchestration.planning.missing_features import detector_use
from orchestration.planning.plan import Plan
from orchestration.planning.planned_cells import PlannedCell
from orchestration.planning.slices import Slice
from orchestration.search.cells import Cell, Imported, StoredStudy
from orchestration.search.history import History, read_histories
from search_spaces.edges import open_ends
from search_spaces.study_file.study import TIMM
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest
from workloads.datasets.repeats import Repeats
from workloads.storage import Home, digest, named, place
from workloads.trials.inputs import requires_bank
from workloads.trials.records import Exam, Fold, Pool, Setup, StoredBank, bank_file, table_exams
from workloads.truth.predictions import store_given
from workloads.truth.subgroups import groups_file

_LIBRARIES = (
    "cbmlab",
    "torch",
    "torchvision",
    "open_clip_torch",
    "timm",
    "transformers",
    "pillow",
    "numpy",
    "optuna",
    "ray",
)
_LABELS_REVISION = "2"
"""Raise it when the exam on concept labels gives more results, so that saved models sit it again.

MLflow's runs then only gain metrics, so a result whose meaning changes needs a new name.
"""
_UNEVEN = 3
"""Balanced accuracy is always shown if the largest test class is this many times the size of the smallest."""


def resolve(plan: Plan) -> StoredStudy:
    """The study as it is stored, with the plan's `ready` cells."""

    @cache
    def folds(part: Slice) -> tuple[str, list[Fold]]:
        fingerprint = plan.manifests[part.dataset].fingerprint
        train, val, test = (fingerprint(rows) for rows in (part.whole.train, part.whole.val, part.whole.test))
        trains = [train if drawn is part.whole else fingerprint(drawn.train) for drawn in part.draws]
        tested = test if len(part.whole.test) else None
        return digest(train, val, test), [
            Fold(seed=seed, train=own, val=val, test=tested if number else None, confirms=number > 0)
            for number, (seed, own) in enumerate(zip(part.seeds, trains, strict=True))
        ]

    cells = tuple(_cell(plan, cell, *folds(cell.slice)) for cell in plan.ready)
    if len({cell.id for cell in cells}) < len(cells):
        raise InputError("encoder lists two names for the same weights. Remove one.")
    study, plugins = plan.study, plan.study.metric_plugins
    return StoredStudy(
        **study.model_dump(include={"name", "trials", "pruning", "seed", "judge", "compare"}),
        objective=study.field_of(study.objective) if isinstance(study.objective, str) else study.goals,
        metrics=tuple(dict.fromkeys([*map(study.field_of, study.metrics), *plugins])),
        metric_plugins=plugins,
        given=study.as_file(),
        sources=tuple(sorted({name for listing in plan.listings.values() if (name := source_in(plan.home, listing))})),
        versions={"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
        mixes_searches=False,
        cells=cells,
    )


def ready_histories(plan: Plan) -> dict[PlannedCell, History]:
    """The records that the home has of each `ready` cell."""
    return dict(zip(plan.ready, read_histories(plan.home, resolve(plan)), strict=True))


def store_study(plan: Plan, study: StoredStudy) -> None:
    for bank in {bank for cell in plan.ready for bank in cell.banks}:
        plan.home.write(bank_file(_bank_name(bank)), StoredBank(**vars(bank)))
    for _, _, given in (one for cell in plan.ready for one in cell.imports):
        store_given(plan.home, given)
    for groups in {one for cell in plan.ready for one in cell.slice.split_groups.values()}:
        plan.home.write(groups_file(groups.name), groups)
    plan.home.write(f"{study.folder}/study.json", study)


def _cell(plan: Plan, cell: PlannedCell, fingerprint: str, folds: list[Fold]) -> Cell:
    part, row, method = cell.slice, cell.row, cell.row.definition
    manifest, pool = plan.manifests[part.dataset], plan.manifests[cell.pool] if cell.pool else None

    @cache
    def with_bank(bank: Bank) -> dict[str, object]:
        return {"bank": _bank_name(bank), "detections": cell.detector and plan.info(detector_use(cell, bank))}

    if cell.banks:
        folds = [fold.model_copy(update=with_bank(bank)) for fold, bank in zip(folds, cell.banks, strict=True)]
    if prompts := changed_prompts(row, cell.banks, part.listing.classes, part.whole.classes.tolist()):
        folds = [fold.model_copy(update={"prompts": prompts}) for fold in folds]
    if seen := cell.given_labels:
        folds = [fold.model_copy(update={"concept_labels": own}) for fold, own in zip(folds, seen, strict=True)]
    exams = list(_extra_exams(plan, part))
    left_out = [
        f"Test set {exam.name}: {len(exam.left_out):,} of its images are in training or validation, and are not scored."
        for exam in exams
        if exam.left_out
    ]
    own = {name: Exam(kind="metric", source=one.digest, name=name) for name, one in plan.study.metric_plugins.items()}
    exams += own.values()
    aims = {exam: f"{name} {exam.source}" for name, exam in own.items() if name in plan.study.goals}
    aims |= {exam: exam.name for exam in table_exams(plan.study.goals, method.model.bottleneck)}
    if part.labels and (cell.banks or method.model.bottleneck):
        exams.append(Exam(kind="labels", source=part.labels.name, name=_LABELS_REVISION))
        if method.model.bottleneck and options("labels").keys() & plan.study.goals:
            aims[exams[-1]] = part.labels.fingerprint(np.union1d(part.draws[0].train, part.whole.val))
    if method.model.bottleneck:
        exams.append(Exam(kind="answering"))
    if groups := part.split_groups:
        exams.append(Exam(kind="groups", source=groups["test"].name))
        if options("groups").keys() & plan.study.goals:
            aims[Exam(kind="groups", source=groups["val"].name)] = groups["val"].fingerprint
    setup = Setup(
        method=row.method,
        revision=method.revision,
        manifest=manifest.name,
        sampling=part.sampling,
        encoder=plan.encoders[cell.encoder],
        scorer=plan.encoders[cell.scorer] if cell.scorer else None,
        fits_with_scorer=cell.inputs.uses("scorer", "train")
        or (method.learns_alignment and cell.encoder.startswith(TIMM)),
        pool=pool and Pool(manifest=pool.name, fingerprint=digest(pool.hashes.tolist())),
        concept_labels=part.labels and part.labels.name,
        plugin=row.plugin,
        bottleneck=method.model.bottleneck,
    )
    sizes = np.unique(part.listing.labels[part.whole.test], return_counts=True)[1]
    words = plan.study.datasets[part.dataset].words
    shown_bank = place(words).name if words and cell.banks and not cell.banks[0].texts else part.bank_name
    return Cell(
        dataset=part.dataset,
        row=row.name,
        setup=setup,
        space=row.space,
        first=row.first,
        open_ends=open_ends(method.config, row.space),
        control=row.control,
        classes=len(part.classes),
        val_images=len(part.whole.val),
        bank_name=shown_bank if cell.banks else None,
        detector=cell.detector,
        split=part.split,
        skipped=part.skipped,
        caveats=tuple(_caveats(cell, manifest, pool)),
        fingerprint=fingerprint,
        notes=(*part.notes, *left_out),
        images={name: len(getattr(part.draws[0], name)) for name in ("train", "val", "test")},
        uneven=bool(len(sizes) and sizes.max() >= _UNEVEN * sizes.min()),
        repeats=plan.repeats.get((part, cell.encoder), Repeats()),
        kinds=tuple(sorted({read.kind for read in cell.inputs.reads if read.model == "encoder"})),
        exams=tuple(exams),
        search_exams=tuple(aims),
        imports=tuple(Imported(row=label, file=file.name, stored=given.name) for label, file, given in cell.imports),
        search=folds[0].model_copy(update={"objective": " ".join(aims.values()) or None}),
        confirmations=tuple(folds[1:]),
    )


def _extra_exams(plan: Plan, part: Slice) -> Iterator[Exam]:
    """An exam for each extra test set, without its copies of training and validation images."""
    seen = plan.manifests[part.dataset].hashes[np.union1d(part.whole.train, part.whole.val)]
    for extra in part.extra_tests:
        manifest, rows = plan.manifests[extra.title], extra.rows(part.whole)
        copies = tuple(manifest.repeating(rows, seen).tolist())
        if len(copies) == len(rows):
            key = f"datasets.{part.dataset}.extra_tests.{extra.name}"
            raise InputError(f"{key} holds only training and validation images. Give other images, or remove it.")
        yield Exam(kind="extra test", source=manifest.name, name=extra.name, classes=extra.classes, left_out=copies)


def source_in(home: Home, listing: Listing) -> str | None:
    """The name in the home of the folder that holds a listing's images, or None if they lie outside it."""
    inside = str(listing.root).removeprefix(f"{home.on_disk('sources')}/")
    return None if inside == str(listing.root) else f"sources/{inside.partition('/')[0]}"


def _bank_name(bank: Bank) -> str:
    return named((*bank.texts, *bank.words)[0], bank.texts, bank.owners, bank.words)


def _caveats(cell: PlannedCell, manifest: Manifest, pool: Manifest | None) -> Iterator[str]:
    part = cell.slice
    if part.bank_caveat and requires_bank(cell.row.definition, bool(part.words)):
        yield part.bank_caveat
    if pool and (extra := set(pool.hashes).intersection(manifest.hashes) - set(manifest.hashes[part.draws[0].train])):
        yield f"its pool holds {len(extra):,} of the dataset's images that are not among its training images"
