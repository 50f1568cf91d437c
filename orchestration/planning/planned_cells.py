"""A study's cells before their images are packed: each one's data, bank and inputs."""

import logging
from dataclasses import dataclass, replace
from functools import cache

from cbm import controls
from cbm.banks import Bank
from cbm.errors import InputError
from cbm.evaluation.metric_table import options
from orchestration.planning.slices import Slice, dataset_slices
from search_spaces.dimensions import examples
from search_spaces.study_file.rows import Row
from search_spaces.study_file.study import TIMM, Study
from workloads.banks.vocabulary import common_words
from workloads.detection import annotations
from workloads.storage import Home, Place, derive_seed, place
from workloads.trials.inputs import Inputs, bank_for, resolve_inputs
from workloads.truth.predictions import GivenPredictions, read_given

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PlannedCell:
    slice: Slice
    row: Row
    banks: tuple[Bank, ...]
    """What the method is given at each seed: the slice's bank, a control made from that, or none."""
    inputs: Inputs
    encoder: str
    scorer: str | None
    detector: str | None
    """The names of the models behind its inputs. `scorer` and `detector` are None unless it reads from one."""
    imports: tuple[tuple[str, Place, GivenPredictions], ...] = ()
    """The imported rows that stand in its table, each with its file. One cell of a table holds them."""

    @property
    def pool(self) -> str | None:
        """The name of its unlabelled images, if it reads any."""
        return self.slice.pool_name if self.inputs.uses("encoder", "pool") else None


def plan_cells(study: Study, home: Home, dataset: str) -> list[PlannedCell]:
    """One dataset's cells. This lists and checks its images, and downloads any that it lacks."""
    rows = [(encoder, row) for encoder in study.encoder for row in study.rows(dataset, encoder)]
    slices = dataset_slices(study, home, dataset)
    for goal in options("labels").keys() & study.goals:
        labels, key = slices[0].labels, "concept_points" if goal.startswith("pointing") else "concept_labels"
        if (
            not labels
            or not len(labels.labelled(slices[0].whole.val))
            or (key == "concept_points" and not labels.parts_KP.any())
        ):
            raise InputError(f"objective is {goal}, but {dataset} has no {key} on validation images. Give them.")
    cells = []
    for part in slices:
        imports = tuple(_imported(part, label, place(file)) for label, file in study.imports(dataset).items())
        for encoder, row in rows:
            cell = _plan_cell(study, part, encoder, row)
            cells.append(replace(cell, imports=imports) if row.name == rows[0][1].name else cell)
    keys = study.datasets[dataset]
    used = {
        "annotations": any(cell.inputs.uses("detector") for cell in cells),
        "pool": any(cell.pool for cell in cells),
        "words": any(row.definition.uses_words for _, row in rows)
        or getattr(keys.concepts, "generate", None) == "words",
    }
    for key in (key for key, is_used in used.items() if getattr(keys, key) and not is_used):
        log.warning("datasets.%s.%s has no effect, since no row of the study reads it.", dataset, key)
    return cells


def _imported(part: Slice, label: str, file: Place) -> tuple[str, Place, GivenPredictions]:
    try:
        return label, file, read_given(file, part.listing, part.whole)
    except InputError as error:
        raise InputError(f"methods.{label}.predictions, on {part.dataset}: {error}") from error


def detector_of(study: Study, dataset: str, row: Row, inputs: Inputs) -> str | None:
    """The name of the detector, the proposer or the annotations that a row reads from, if any."""
    if not inputs.uses("detector"):
        return study.proposer if inputs.uses("proposer") else None
    given = study.datasets[dataset].annotations
    if not given and not study.detector:
        raise InputError(
            f"{row.name} needs an open-vocabulary detector. Set `detector`, such as IDEA-Research/grounding-dino-base, "
            f"or give the authors' files as datasets.{dataset}.annotations."
        )
    if given and row.control:
        raise InputError(f"{row.name} is a control, whose concepts no annotation has. Give a `detector` instead.")
    return annotations.PREFIX + given if given else study.detector


def _plan_cell(study: Study, part: Slice, encoder: str, row: Row) -> PlannedCell:
    method, seed, first = row.definition, derive_seed(study.seed, row.control), next(examples(row.space, ()))

    @cache
    def given(whole: Bank | None) -> Bank | None:
        bank = bank_for(method, whole, part.bank_name, part.classes, part.words)
        if whole and row.control:
            control = controls.shuffled(whole, len(part.classes), seed) if row.control == "shuffled" else None
            control = control or controls.random_words(whole, part.classes, common_words(), seed)
            bank = bank_for(method, control, part.bank_name, part.classes, part.words)
        for settings in (first | {name: end} for name in row.space for end in row.space[name].extremes):
            if bank and not part.open_requests:
                method.check(method.config.model_validate(settings), bank)
        return bank

    try:
        banks = list(map(given, part.banks))
        if method.uses_concept_labels and not (part.labels and len(part.labels.labelled(part.whole.train))):
            raise InputError(f"it needs labels on training images. Give datasets.{part.dataset}.concept_labels.")
    except InputError as error:
        raise InputError(f"{row.name} on {part.dataset}: {error}") from error
    inputs = resolve_inputs(method, row.space, part.spoken, banks, part.pool is not None)
    if inputs.texts and encoder.startswith(TIMM):
        if not method.learns_alignment:
            raise InputError(
                f"{row.name} compares images with texts in the encoder's own space, and {encoder} has no text tower. "
                "Give an image-text `encoder`, or leave the row out."
            )
        inputs = replace(inputs, texts=(), scorer_texts=tuple(dict.fromkeys(inputs.scorer_texts + inputs.texts)))
    scorer = (study.scorer or encoder) if inputs.uses("scorer") or inputs.scorer_texts else None
    detector = detector_of(study, part.dataset, row, inputs)
    return PlannedCell(part, row, tuple(filter(None, banks)), inputs, encoder, scorer, detector)
