"""A study as it is kept in the home: its cells, with their data fingerprinted and their spaces resolved."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import ValidationInfo, field_validator, model_validator

from cbm.errors import InputError, suggestion
from cbm.evaluation.metric_table import METRICS, Metric, plugin_metric
from cbm.inputs import Input
from cbm.late import key_fields
from orchestration.search.run_state import read_state, study_folder
from search_spaces.dimensions import Choice, Settings, Space
from search_spaces.edges import Ends
from search_spaces.objectives import Objective, Pruning, goals_of
from search_spaces.plugins import Plugin, code_of
from search_spaces.study_file.sections import Control, Judge
from workloads.datasets.repeats import Repeats
from workloads.language.judgements import judge_exams
from workloads.storage import Home, Value, named
from workloads.trials.older_results import without_measures
from workloads.trials.records import Exam, Fold, Job, Setup, context, table_exams
from workloads.truth.subgroups import SplitGroups, groups_file


class Imported(Value):
    """A row whose predictions were made elsewhere."""

    row: str
    file: str
    stored: str


class Cell(Value):
    """One dataset, class count, number of shots, encoder and method row: one line of the leaderboard."""

    dataset: str
    row: str
    setup: Setup
    space: Space
    first: Settings
    open_ends: Ends | None = None
    """The ends of its space that a wider search could pass. None where the stored study does not say."""
    control: Control | None
    classes: int
    val_images: int
    bank_name: str | None
    detector: str | None = None
    split: str | None
    skipped: tuple[str, ...]
    caveats: tuple[str, ...] = ()
    """Warnings that its bank or pool was made from more than its training images."""
    notes: tuple[str, ...] = ()
    """Sentences about its data. All cells on the same data have the same ones."""
    exams: tuple[Exam, ...] = ()
    """The exams of its confirmed models that read labels, groups, a test set or a plug-in. `metrics` adds more."""
    search_exams: tuple[Exam, ...] = ()
    """The exams that its trials sit on validation, because the objective needs them."""
    imports: tuple[Imported, ...] = ()
    images: dict[str, int] | None = None
    """The number of images in each split. In a few-shot cell, `train` counts only the shots."""
    uneven: bool = False
    """Whether the test split's classes differ greatly in size."""
    repeats: Repeats = Repeats()
    kinds: tuple[Input, ...] | None = None
    """The encoder's features that it reads. None where the stored study does not say."""
    fingerprint: str
    """A hash of the training, validation and test images, before any shots are drawn."""
    search: Fold
    confirmations: tuple[Fold, ...]

    _from_older = model_validator(mode="before")(without_measures)

    @field_validator("space")
    @classmethod
    def _with_late_settings(cls, space: Space, info: ValidationInfo) -> Space:
        """Add the settings that are newer than the stored study, each fixed at the value that it had in effect."""
        late = info.data["setup"].completed({}) if "setup" in info.data else {}
        return space | {name: Choice(values=(value,)) for name, value in late.items() if name not in space}

    @cached_property
    def id(self) -> str:
        """The cell's stored name. It leaves out the space and the test images, so its folder outlives either."""
        sampling = key_fields(self.setup.sampling)
        return named(f"{self.dataset} {self.row}", self.dataset, self.row, sampling, context(self.setup, self.search))

    @property
    def conditions(self) -> tuple[Any, ...]:
        """The `conditions` of its row on the leaderboard."""
        shots, encoder = self.setup.sampling.shots or "all", self.setup.encoder
        return self.dataset, self.fingerprint, shots, encoder.name, encoder.info.fingerprint

    def test_groups(self, home: Home) -> SplitGroups | None:
        """The groups of its test images, if its dataset has subgroups."""
        files = (groups_file(exam.source) for exam in self.exams if exam.kind == "groups")
        return next((home.read(file, SplitGroups) for file in files), None)

    def job(self, settings: Settings, fold: Fold, requested: Sequence[Exam] = ()) -> Job:
        """The job that fits a setting on a fold. `requested` holds more exams for a confirmation."""
        exams = self.search_exams
        if fold.confirms:
            without_test = ("extra test", "answering")
            exams = tuple(exam for exam in (*self.exams, *requested) if fold.test or exam.kind in without_test)
        sources = [self.setup.plugin.digest] if self.setup.plugin else []
        code = code_of([*sources, *(exam.source for exam in exams)])
        return Job(setup=self.setup, fold=fold, settings=settings, exams=exams, code=code)


class StoredStudy(Value):
    """The study as it was last run. With the records, it is all that a leaderboard needs."""

    FORMAT = "study"
    name: str
    objective: Objective
    metrics: tuple[str, ...]
    trials: int
    seed: int
    judge: Judge | None
    cells: tuple[Cell, ...]
    pruning: Pruning = "median"
    metric_plugins: dict[str, Plugin] = {}
    compare: tuple[tuple[str, str], ...] = ()
    given: dict[str, Any] | None = None
    """The study file's values, with defaults filled in and paths made absolute."""
    sources: tuple[str, ...] | None = None
    """The folders of its images that lie within the home. None where the stored study does not say."""
    versions: dict[str, str] = {}
    mixes_searches: bool = True
    """Whether trials drawn for another space or objective count. They do only in a study that an earlier cbmlab ran
    last, so that its results read as they did."""

    def metric(self, name: str) -> Metric:
        """A built-in or a plug-in metric, as far as tables and the search need it."""
        if plugin := self.metric_plugins.get(name):
            return plugin_metric(name, plugin.definition, plugin.better)
        return METRICS[name]

    @property
    def asked(self) -> set[str]:
        """The names in its `metrics` and its `objective`."""
        return {*self.metrics, *goals_of(self.objective)}

    @property
    def asked_built_in(self) -> set[str]:
        """Those that are no plug-in's. A stored plug-in may have a name that a built-in metric has taken since."""
        return self.asked - self.metric_plugins.keys()

    def requested_exams(self, cell: Cell) -> list[Exam]:
        """A cell's exams for the metrics of the table that are only measured on request."""
        judged = judge_exams(self.judge, self.asked) if self.judge and cell.search.bank else []
        return table_exams(self.asked_built_in, cell.setup.bottleneck) + judged

    @property
    def folder(self) -> str:
        return study_folder(self.name)


class NotPlannedYet(InputError):
    """A study that has started, but whose cells are not stored yet."""


def stored_studies(home: Home) -> list[StoredStudy]:
    found = (home.find(f"{folder}/study.json", StoredStudy) for folder in home.hashed("studies"))
    return [study for study in found if study]


def stored_study(home: Home, name: str) -> StoredStudy:
    if study := home.find(f"{study_folder(name)}/study.json", StoredStudy):
        return study
    if state := read_state(home, study_folder(name)):
        raise NotPlannedYet(f"{name} has no results yet. {state}")
    names = [study.name for study in stored_studies(home)]
    remedy = suggestion(name, names) if names else "Run one first, or give its --home."
    raise InputError(f"{home.root} holds no study named {name!r}. {remedy}")
