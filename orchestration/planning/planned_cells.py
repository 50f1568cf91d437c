"""A study's cells as far as listings and banks settle them."""

from dataclasses import dataclass, replace
from functools import cache

from cbm import controls
from cbm.banks import Bank
from cbm.errors import InputError, listed
from cbm.interface import Needs
from cbm.methods import METHODS
from orchestration.planning.slices import Slice, dataset_slices
from search_spaces.dimensions import examples
from search_spaces.rows import Row
from search_spaces.study import Study
from workloads.banks.vocabulary import common_words, words_of
from workloads.detection import annotations
from workloads.storage.hashing import derive_seed
from workloads.storage.home import Home


@dataclass(frozen=True, eq=False)
class Draft:
    slice: Slice
    row: Row
    encoder: str
    scorer: str | None
    """None if the row has no concepts to score."""
    banks: tuple[Bank, ...]
    """What the method is given at each seed: the slice's, a control made from that, or none."""
    needs: tuple[Needs, ...]
    """Between them, all that any setting of the row's space needs."""
    detector: str | None

    @property
    def fits_with_scorer(self) -> bool:
        return any(need.scorer_texts for need in self.needs)

    @property
    def pool(self) -> str | None:
        return self.slice.pool_name if self.slice.pool and METHODS[self.row.method].uses_pool else None


def draft_cells(study: Study, home: Home) -> list[Draft]:
    drafts = []
    for dataset in study.datasets:
        rows = {encoder: study.rows(dataset, encoder) for encoder in study.encoder}
        for part in dataset_slices(study, home, dataset):
            drafts += [_draft(study, part, encoder, row) for encoder in rows for row in rows[encoder]]
    return drafts


def detector_of(study: Study, dataset: str, row: Row) -> str | None:
    detects, given = METHODS[row.method].detects, study.datasets[dataset].annotations
    if detects != "concepts":
        return study.proposer if detects else None
    if not given and not study.detector:
        raise InputError(
            f"{row.name} needs an open-vocabulary detector. Set `detector`, such as IDEA-Research/grounding-dino-base, "
            f"or give the authors' files as datasets.{dataset}.annotations."
        )
    if given and row.control:
        raise InputError(f"{row.name} is a control, whose concepts no annotation has. Give a `detector` instead.")
    return annotations.PREFIX + given if given else study.detector


def _draft(study: Study, part: Slice, encoder: str, row: Row) -> Draft:
    method = METHODS[row.method]
    given = cache(lambda bank: _given(study, part, row, bank))
    try:
        banks = tuple(bank for bank in map(given, part.banks) if bank)
        first = next(examples(row.space, ()))
        for settings in (first | {name: end} for name in row.space for end in row.space[name].extremes):
            for bank in set(banks) if not part.open_requests else ():
                method.check(method.config.model_validate(settings), bank)
    except InputError as error:
        raise InputError(f"{row.name} on {part.dataset}: {error}") from error
    configs = list(map(method.config.model_validate, examples(row.space, method.needs_follow)))
    distinct: list[Bank | None] = [*dict.fromkeys(banks)] or [None]
    needs = tuple(dict.fromkeys(method.needs(config, part.spoken, bank) for config in configs for bank in distinct))
    scorer = (study.scorer or encoder) if banks else None
    return Draft(part, row, encoder, scorer, banks, needs, detector_of(study, part.dataset, row))


def _given(study: Study, part: Slice, row: Row, bank: Bank | None) -> Bank | None:
    method, seed = METHODS[row.method], derive_seed(study.seed, row.control)
    if bank and not bank.owners and method.uses_owners:
        raise InputError(f"{part.bank_name} is a flat list. Give a bank that says which classes own its concepts.")
    if bank and method.uses_owners and (bare := sorted(set(range(len(part.classes))) - set(bank.owners))):
        names = listed([part.classes[label] for label in bare])
        raise InputError(f"{part.bank_name} has no concept for {names}. Give each class one or more concepts.")
    if bank and row.control == "shuffled":
        bank = controls.shuffled(bank, len(part.classes), seed)
    elif bank and row.control == "random-words":
        bank = controls.random_words(bank, part.classes, common_words(), seed)
    own = bank if method.uses_bank or method.accepts_bank else None
    if not method.uses_words:
        return own
    concepts = bank.concepts if bank else ()
    words = part.words or tuple(dict.fromkeys((*words_of(concepts), *(concepts if method.uses_phrases else ()))))
    if not words:
        raise InputError(f"{part.bank_name} has no words to choose from. Give the dataset a list as `words`.")
    return replace(own or Bank((), ()), words=words)
