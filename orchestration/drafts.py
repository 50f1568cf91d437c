"""A study's cells as far as listings and banks settle them."""

from dataclasses import dataclass

from cbm.interface import Needs
from cbm.methods import METHODS
from orchestration.slices import Slice, dataset_slices
from search_spaces.dimensions import examples
from search_spaces.rows import Row
from search_spaces.study import Study
from workloads.home import Home


@dataclass(frozen=True, eq=False)
class Draft:
    slice: Slice
    row: Row
    encoder: str
    scorer: str | None
    """None if the method uses none."""
    needs: tuple[Needs, ...]
    """Between them, all that any setting of the row's space needs."""


def draft_cells(study: Study, home: Home) -> list[Draft]:
    drafts = []
    for dataset in study.datasets:
        rows = study.rows(dataset)
        with_bank = [row.name for row in rows if METHODS[row.method].uses_bank]
        for part in dataset_slices(study, home, dataset, with_bank):
            for encoder in study.encoder:
                for row in rows:
                    method = METHODS[row.method]
                    configs = map(method.config.model_validate, examples(row.space))
                    needs = tuple(dict.fromkeys(method.needs(config, part.classes, part.bank) for config in configs))
                    scorer = (study.scorer or encoder) if any(need.scorer_texts for need in needs) else None
                    drafts.append(Draft(part, row, encoder, scorer, needs))
    return drafts
