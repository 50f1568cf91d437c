"""A study's cells as far as listings and banks settle them."""

from dataclasses import dataclass

from cbm import controls
from cbm.banks import Bank
from cbm.interface import Needs
from cbm.methods import METHODS
from orchestration.slices import Slice, dataset_slices
from search_spaces.dimensions import examples
from search_spaces.rows import Row
from search_spaces.study import Study
from workloads.hashing import derive_seed
from workloads.home import Home
from workloads.vocabulary import common_words


@dataclass(frozen=True, eq=False)
class Draft:
    slice: Slice
    row: Row
    encoder: str
    scorer: str | None
    """None if the row has no concepts to score."""
    bank: Bank | None
    """What the method is given: the slice's, a control made from that, or none."""
    needs: tuple[Needs, ...]
    """Between them, all that any setting of the row's space needs."""

    @property
    def fits_with_scorer(self) -> bool:
        return any(need.scorer_texts for need in self.needs)


def draft_cells(study: Study, home: Home) -> list[Draft]:
    drafts = []
    for dataset in study.datasets:
        rows = {encoder: study.rows(dataset, encoder) for encoder in study.encoder}
        with_bank = [row.name for row in study.rows(dataset) if METHODS[row.method].uses_bank]
        for part in dataset_slices(study, home, dataset, with_bank):
            drafts += [_draft(study, part, encoder, row) for encoder in rows for row in rows[encoder]]
    return drafts


def _draft(study: Study, part: Slice, encoder: str, row: Row) -> Draft:
    method = METHODS[row.method]
    bank = part.bank if method.uses_bank or method.accepts_bank else None
    if bank and row.control == "shuffled":
        bank = controls.shuffled(bank, len(part.classes), derive_seed(study.seed, row.control))
    elif bank and row.control == "random-words":
        bank = controls.random_words(bank, part.classes, common_words(), derive_seed(study.seed, row.control))
    configs = map(method.config.model_validate, examples(row.space, method.needs_follow))
    needs = tuple(dict.fromkeys(method.needs(config, part.classes, bank) for config in configs))
    return Draft(part, row, encoder, (study.scorer or encoder) if bank else None, bank, needs)
