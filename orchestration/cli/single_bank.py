"""The work behind `cbmlab concepts`. Each command's options become a study of one dataset, which is never stored."""

from collections.abc import Mapping
from typing import Any

import torch

from cbm.errors import InputError, logged
from cbm.interface import stacked
from cbm.methods.ps_cbm.method import PsCbmConfig
from orchestration.planning.dataset_locations import locate_dataset
from orchestration.planning.missing_features import WantedFeatures
from orchestration.planning.plan import Plan, naming_encoder
from orchestration.planning.slices import dataset_slices
from orchestration.planning.study_files import load_study
from orchestration.runtime.runner import Runner
from orchestration.stages import download, generate, pack
from orchestration.stages.flow import carry_out, with_plan
from search_spaces.study_file.sections import Generation
from search_spaces.study_file.study import Study
from workloads import builtin, catalog
from workloads.banks.checks import selection_findings, text_findings
from workloads.banks.formats import read_bank_file
from workloads.banks.joining import names_in_bank, nearest
from workloads.features.store import read_texts
from workloads.features.stored_rows import StoredRows
from workloads.language.bank_requests import BankRequest
from workloads.language.generation import GeneratedBank
from workloads.language.knowledge import read_knowledge
from workloads.parsing.class_lists import read_class_list
from workloads.parsing.class_names import spoken
from workloads.storage import Home, place, source


def study_of(images: str | None, dataset: Mapping[str, Any], method: Mapping[str, Any], **keys: Any) -> Study:
    """Build a study of one dataset, leaving out values that are None. `images` is a source or a dataset's name."""

    def given(values: Any) -> Any:
        return {k: given(v) for k, v in values.items() if v is not None} if isinstance(values, Mapping) else values

    known = images in (*catalog.entries(), *builtin.NAMES) and not place(str(images)).exists()
    datasets = {str(images) if known else "images": {**dataset, "source": None if known else images}}
    return load_study(given({"name": "concepts", "datasets": datasets, "methods": method, "seeds": 1, **keys}))


def _bank_request(study: Study, home: Home, with_images: bool) -> BankRequest:
    ((name, dataset),) = study.datasets.items()
    assert isinstance(dataset.concepts, Generation)
    if with_images:
        part = dataset_slices(study, home, name)[0]
        for warning in part.warnings:
            logged(warning)
        return part.bank_requests[0]
    if dataset.concepts.generate in ("images", "words") or not dataset.classes:
        needed = "IMAGES, or a list of names as --classes" if not dataset.classes else "IMAGES"
        raise InputError(f"--from {dataset.concepts.generate} needs {needed}.")
    classes, texts = read_class_list(place(dataset.classes)), dataset.concepts.knowledge
    knowledge = read_knowledge(source(texts), classes) if texts else {}
    return BankRequest(
        home, dataset.concepts, study.language_model, dict(zip(classes, spoken(classes), strict=True)), knowledge
    )


def count_requests(study: Study, home: Home, with_images: bool) -> int:
    """The number of requests that generating the bank would make, before any retry."""
    request = _bank_request(study, home, with_images)
    return 0 if request.stored() else generate.first_requests([request])


def generate_bank(study: Study, home: Home, with_images: bool) -> GeneratedBank:
    """Generate the bank, unless the home has it. Images are packed only for a bank that is made from them."""
    request = _bank_request(study, home, with_images)
    if request.rows is None and not request.stored():
        generate.generate_banks([request])
    elif not request.stored():
        done = with_plan(study, home, lambda plan, runner: carry_out(plan, runner, download, pack, generate))
        request = done.cells[0].slice.bank_requests[0]
    bank = request.stored()
    assert bank is not None
    return bank


def check_bank(study: Study, home: Home, with_images: bool) -> dict[str, Any]:
    """The findings on the bank's texts and, with images, on what PS-CBM would keep of it."""
    from workloads.encoders.weights import cut_texts, load_tokenizer

    ((name, dataset),) = study.datasets.items()
    path, class_list = place(str(dataset.concepts)), place(dataset.classes) if dataset.classes else None
    if with_images:
        listing, _ = locate_dataset(study, name).listing(home)
        classes = listing.classes
        for note in listing.notes:
            logged(note)
    else:
        classes = tuple(read_class_list(class_list)) if class_list else ()
    found = read_bank_file(path, class_list, classes)
    flat, theirs = (found, {}) if isinstance(found, list) else ([], found)
    classes = classes or tuple(theirs)
    matched = names_in_bank(path, classes, list(theirs))
    by_class, spare = {c: theirs[matched[c]] if c in matched else [] for c in classes}, theirs.keys() - matched.values()
    findings = text_findings(by_class, flat)
    findings["unmatched_names"] = sorted(spare)
    findings["nearest_names"] = nearest([c for c in classes if c not in matched], sorted(spare))
    with naming_encoder(study, study.encoder[0]):
        texts = list(dict.fromkeys([*flat, *(text for own in by_class.values() for text in own)]))
        findings["cut_by_the_tokenizer"] = cut_texts(load_tokenizer(home, study.encoder[0]), texts)
    selects = with_images and not flat and not findings["classes_without_concepts"]
    return findings | {"selection": with_plan(study, home, _selection) if selects else None}


def _selection(plan: Plan, runner: Runner) -> dict[str, Any]:
    (cell,) = carry_out(plan, runner, download, pack).cells
    home, part, bank, encoder = plan.home, cell.slice, cell.banks[0], plan.encoders[cell.encoder]
    manifest, rows, wanted = plan.manifests[part.dataset], part.whole.train, WantedFeatures()
    wanted.add(part.dataset, part.listing, "embedding", rows)
    wanted.texts |= dict.fromkeys(bank.concepts)
    runner.encode(encoder, plan.jobs(cell.encoder, wanted))
    config = PsCbmConfig.model_validate(cell.row.first)
    return selection_findings(
        bank,
        part.classes,
        StoredRows(home, encoder.info, "embedding", manifest, rows),
        torch.from_numpy(manifest.labels[rows]),
        stacked(read_texts(home, encoder.info), bank.texts),
        (config.confidence_threshold, config.merge_threshold),
        config.max_exclusive,
    )
