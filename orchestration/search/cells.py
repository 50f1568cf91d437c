"""A study as it is kept in the home: its cells, with their data fingerprinted and their spaces resolved."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any

from pydantic import ValidationInfo, field_validator

from cbm.banks import Bank
from cbm.controls import Control
from cbm.errors import InputError, suggestion
from cbm.late import key_fields
from cbm.methods import METHODS
from orchestration.planning.detections import detection_of
from orchestration.planning.planned_cells import Draft
from orchestration.planning.slices import Slice
from search_spaces.dimensions import Choice, Settings, Space
from search_spaces.sections import Judge
from search_spaces.study import Metric, Objective, Study
from workloads.datasets.manifests import Manifest
from workloads.detection.info import Detector
from workloads.encoders.info import EncoderRef
from workloads.storage.hashing import digest, named
from workloads.storage.home import Home, Value
from workloads.storage.locks import locked
from workloads.storage.places import place
from workloads.trials.records import Fold, Job, Pool, Setup, StoredBank, bank_file, context


class Cell(Value):
    """One dataset, class count, number of shots, encoder and method row: one line of the leaderboard."""

    dataset: str
    row: str
    setup: Setup
    space: Space
    first: Settings
    control: Control | None
    measures: tuple[str, ...]
    classes: int
    val_images: int
    bank_name: str | None
    detector: str | None = None
    split: str | None
    skipped: tuple[str, ...]
    caveats: tuple[str, ...] = ()
    """What its bank or pool knows beyond its training images."""
    fingerprint: str
    """Of the training, validation and test images, before any shots are drawn."""
    search: Fold
    confirmations: tuple[Fold, ...]

    @field_validator("space")
    @classmethod
    def _with_late_settings(cls, space: Space, info: ValidationInfo) -> Space:
        """A study that was stored before a setting was added has it fixed, at the value that it had in effect."""
        late = info.data["setup"].completed({}) if "setup" in info.data else {}
        return space | {name: Choice(values=(value,)) for name, value in late.items() if name not in space}

    @cached_property
    def id(self) -> str:
        """Leaves out the space and the test images, so that trials outlive a change to either."""
        sampling = key_fields(self.setup.sampling)
        return named(f"{self.dataset} {self.row}", self.dataset, self.row, sampling, context(self.setup, self.search))

    def job(self, settings: Settings, fold: Fold) -> Job:
        return Job(setup=self.setup, fold=fold, settings=settings, measures=self.measures if fold.test else ())


class StoredStudy(Value):
    """The study as it was last run. With the records, it is all that a leaderboard needs."""

    name: str
    objective: Objective
    metrics: tuple[Metric, ...]
    trials: int
    seed: int
    judge: Judge | None
    cells: tuple[Cell, ...]

    @property
    def folder(self) -> str:
        return study_folder(self.name)


def study_folder(name: str) -> str:
    return f"studies/{named(name, name)}"


def resolve(
    study: Study,
    drafts: Sequence[Draft],
    manifests: Mapping[str, Manifest],
    encoders: Mapping[str, EncoderRef],
    detectors: Mapping[str, Detector] = MappingProxyType({}),
) -> StoredStudy:
    @cache
    def folds(part: Slice) -> tuple[str, list[Fold]]:
        fingerprint = manifests[part.dataset].fingerprint
        train, val, test = (fingerprint(rows) for rows in (part.whole.train, part.whole.val, part.whole.test))
        return digest(train, val, test), [
            Fold(
                seed=seed,
                train=train if drawn is part.whole else fingerprint(drawn.train),
                val=val,
                test=test if number and len(drawn.test) else None,
                confirms=number > 0,
            )
            for number, (seed, drawn) in enumerate(zip(part.seeds, part.draws, strict=True))
        ]

    def with_bank(draft: Draft, bank: Bank) -> dict[str, Any]:
        found = draft.detector and detection_of(draft, bank, detectors[draft.detector], encoders[draft.encoder]).info
        return {"bank": _bank_name(bank), "detections": found}

    cells = []
    for draft in drafts:
        part, method = draft.slice, METHODS[draft.row.method]
        (fingerprint, own), pool = folds(part), manifests[draft.pool] if draft.pool else None
        if draft.banks:
            given = {bank: with_bank(draft, bank) for bank in set(draft.banks)}
            own = [fold.model_copy(update=given[bank]) for fold, bank in zip(own, draft.banks, strict=True)]
        search, *confirmations = own
        setup = Setup(
            method=draft.row.method,
            revision=method.revision,
            manifest=manifests[part.dataset].name,
            sampling=part.sampling,
            encoder=encoders[draft.encoder],
            scorer=encoders[draft.scorer] if draft.scorer else None,
            fits_with_scorer=draft.fits_with_scorer,
            pool=pool and Pool(manifest=pool.name, fingerprint=digest(pool.hashes.tolist())),
        )
        cells.append(
            Cell(
                dataset=part.dataset,
                row=draft.row.name,
                setup=setup,
                space=draft.row.space,
                first=draft.row.first,
                control=draft.row.control,
                measures=("anec",) if "anec" in study.metrics and method.model.bottleneck else (),
                classes=len(part.classes),
                val_images=len(part.whole.val),
                bank_name=_shown_bank(study, draft),
                detector=draft.detector,
                split=part.split,
                skipped=part.skipped,
                caveats=tuple(_caveats(draft, manifests[part.dataset], pool)),
                fingerprint=fingerprint,
                search=search,
                confirmations=tuple(confirmations),
            )
        )
    if len({cell.id for cell in cells}) < len(cells):
        raise InputError("encoder lists two names for the same weights. Remove one.")
    return StoredStudy(
        **study.model_dump(include={"name", "objective", "metrics", "trials", "seed", "judge"}), cells=tuple(cells)
    )


def store(home: Home, snapshot: StoredStudy, drafts: Sequence[Draft]) -> None:
    for bank in {bank for draft in drafts for bank in draft.banks}:
        home.write(bank_file(_bank_name(bank)), StoredBank(**vars(bank)))
    home.write(f"{snapshot.folder}/study.json", snapshot)


def stored_studies(home: Home) -> list[StoredStudy]:
    found = (home.find(f"{folder}/study.json", StoredStudy) for folder in home.names("studies"))
    return [snapshot for snapshot in found if snapshot]


def stored_study(home: Home, name: str) -> StoredStudy:
    if snapshot := home.find(f"{study_folder(name)}/study.json", StoredStudy):
        return snapshot
    names = [snapshot.name for snapshot in stored_studies(home)]
    remedy = suggestion(name, names) if names else "Run one first, or give its --home."
    raise InputError(f"{home.root} holds no study named {name!r}. {remedy}")


@contextmanager
def study_lock(home: Home, name: str) -> Iterator[Callable[[], None]]:
    """Two runs of one study would each spend its whole budget. Yields a check that it is still this run's."""
    busy = f"the study {name!r} is already running in {home.root}. Wait for it, or stop it."
    with ExitStack() as locks:
        for one in dict.fromkeys([home.local, home]):
            check = locks.enter_context(locked(one, f"{study_folder(name)}/.lock", busy))
        yield check


def _bank_name(bank: Bank) -> str:
    return named((*bank.texts, *bank.words)[0], bank.texts, bank.owners, bank.words)


def _caveats(draft: Draft, manifest: Manifest, pool: Manifest | None) -> Iterator[str]:
    part, method = draft.slice, METHODS[draft.row.method]
    if part.bank_caveat and (method.uses_bank or (method.uses_words and not part.words)):
        yield part.bank_caveat
    if pool and (extra := set(pool.hashes).intersection(manifest.hashes) - set(manifest.hashes[part.draws[0].train])):
        yield f"its pool holds {len(extra):,} of the dataset's images that are not among its training images"


def _shown_bank(study: Study, draft: Draft) -> str | None:
    words = study.datasets[draft.slice.dataset].words
    if draft.banks and not draft.banks[0].texts and words:
        return place(words).name
    return draft.slice.bank_name if draft.banks else None
