"""The study file's schema. Values become typed here, once, and unknown keys are refused."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator

from cbm.errors import InputError, listed, suggestion
from cbm.metric_table import objectives, options
from search_spaces import limits
from search_spaces.datasets import Dataset, Methods, Name, OrEmpty
from search_spaces.refusals import first_refusal
from search_spaces.rows import Row, resolve_rows
from search_spaces.sections import Endpoint, Generation, Judge, Resources, Section
from search_spaces.yaml_text import parse_yaml

Objective = str | tuple[str, ...]
"""A metric, or several for a Pareto front. `pareto` stands for accuracy and the number of concepts."""


def goals_of(objective: Objective) -> tuple[str, ...]:
    if isinstance(objective, str):
        return ("accuracy", "concepts") if objective == "pareto" else (objective,)
    return objective


def _known_metric(name: str) -> str:
    if name not in options():
        raise ValueError(f"there is no such metric. {suggestion(name, options())}")
    return name


def _counts(given: Any, fewest: int) -> tuple[int | None, ...]:
    counts = given if isinstance(given, list) else [given]
    if not counts or not all(count == "all" or (type(count) is int and count >= fewest) for count in counts):
        raise ValueError(f"it should list whole numbers from {fewest} up, or `all`")
    return _distinct([None if count == "all" else count for count in counts])


def _distinct(values: list[Any]) -> tuple[Any, ...]:
    if len(set(values)) < len(values):
        raise ValueError("one value is listed twice; remove the repeat")
    return tuple(values)


Metric = Annotated[str, AfterValidator(_known_metric)]


class Study(Section):
    version: int = 1
    name: Name
    encoder: tuple[str, ...] = ("ViT-B-16/openai",)
    scorer: str | None = Field(default=None, min_length=1)
    detector: str | None = Field(default=None, min_length=1)
    proposer: str = Field(default="facebook/detr-resnet-50", min_length=1)
    datasets: dict[Name, Annotated[Dataset, OrEmpty]] = Field(min_length=1)
    methods: Methods = Field(min_length=1)
    objective: Objective = "accuracy"
    metrics: Annotated[tuple[Metric, ...], Field(strict=False)] = ()
    """Further columns of the tables. All but those that read a saved model or a judge are computed in any case."""
    trials: int = Field(default=20, ge=1)
    seeds: int = Field(default=4, ge=1, le=limits.SEEDS)
    seed: int = Field(default=0, ge=0)
    shots: Annotated[tuple[int | None, ...], BeforeValidator(lambda given: _counts(given, fewest=1))] = (None,)
    class_counts: Annotated[tuple[int | None, ...], BeforeValidator(lambda given: _counts(given, fewest=2))] = (None,)
    """In these two, None is all."""
    language_model: Endpoint | None = None
    judge: Judge | None = None
    resources: Annotated[Resources, OrEmpty] = Resources()

    def rows(self, dataset: str, encoder: str | None = None) -> list[Row]:
        """Every encoder has the same rows, but a preset may give one of them another space."""
        encoder, overrides = encoder or self.encoder[0], self.datasets[dataset].methods
        for label in overrides:
            if label not in self.methods:
                key = f"datasets.{dataset}.methods.{label}"
                raise InputError(f"{key} is not among the study's methods. {suggestion(label, self.methods)}")
        rows: list[Row] = []
        for label, given in self.methods.items():
            rows += resolve_rows(label, given, overrides.get(label, {}), dataset, encoder, self.scorer or encoder)
            limits.within(len(rows), limits.CELLS, "cells", "the study")
        if repeats := sorted(name for name, count in Counter(row.name for row in rows).items() if count > 1):
            raise InputError(f"methods gives two rows the name {listed(repeats)}. Rename one.")
        return rows

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != 1:
            raise ValueError("this cbmlab reads version 1; a later one needs an upgrade")
        return version

    @field_validator("methods", mode="before")
    @classmethod
    def _without_rows_that_are_off(cls, methods: Any) -> Any:
        """`false` leaves a row out, as in `--set methods.vlg-cbm=false`."""
        return {name: row for name, row in methods.items() if row is not False} if type(methods) is dict else methods

    @field_validator("encoder", mode="before")
    @classmethod
    def _one_or_each(cls, given: Any) -> tuple[str, ...]:
        names = given["each"] if isinstance(given, dict) and given.keys() == {"each"} else [given]
        if not isinstance(names, list) or not names or not all(isinstance(name, str) and name for name in names):
            raise ValueError("it should be an encoder's name, or {each: [name, ..]}")
        return _distinct(names)

    @field_validator("objective", mode="before")
    @classmethod
    def _objective(cls, given: Any) -> Objective:
        names = given if isinstance(given, list) and given else [given]
        for name in names:
            if name not in objectives():
                hint = suggestion(str(name), objectives())
                raise ValueError(f"it should be a metric that validation gives, or a list for a Pareto front. {hint}")
        if sorted(names) == ["accuracy", "concepts"]:
            return "pareto"
        return _distinct(names) if len(names) > 1 else names[0]

    @field_validator("metrics", mode="before")
    @classmethod
    def _one_or_more(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [given]


def parse_study(content: Any, overrides: Sequence[str] = ()) -> Study:
    """Check a study's values in full. Each override is `key.path=value`, with the value in YAML."""
    if not isinstance(content, Mapping):
        raise InputError("a study should hold keys and values: at least name, datasets and methods.")
    content = dict(content)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not all(key.split(".")):
            raise InputError(f"--set {override!r} should read key.path=value, such as trials=40.")
        content = _replaced(content, key, parse_yaml(text, f"--set {key}"))
    try:
        study = Study.model_validate(content)
    except ValidationError as error:
        raise first_refusal(error, Study) from error
    _check_language_models(study)
    cells = 0
    for dataset in study.datasets:
        cells += len(study.rows(dataset)) * len(study.encoder) * len(study.shots) * len(study.class_counts)
        limits.within(cells, limits.CELLS, "cells", "the study")
    return study


def _check_language_models(study: Study) -> None:
    remedy = "is missing. Give it an `endpoint` and a `model`: nothing is sent to a server that is not named."
    if options("judge").keys() & study.metrics and not study.judge:
        raise InputError(f"metrics asks for CDR or CC, but judge {remedy}")
    if study.judge and not options("judge").keys() & study.metrics:
        raise InputError("judge is given, but metrics lists neither cdr nor cc. Add one, or both.")
    for name, dataset in study.datasets.items():
        way = dataset.concepts.generate if isinstance(dataset.concepts, Generation) else None
        if way == "words" and not dataset.words:
            raise InputError(f"datasets.{name}.words is missing. Give the list that the concepts are chosen from.")
        if way not in (None, "words") and not study.language_model:
            raise InputError(f"datasets.{name}.concepts is generated from {way}, but language_model {remedy}")


def _replaced(content: Any, key: str, value: Any) -> dict[str, Any]:
    """A copy with one value set, so that the caller's mapping and YAML's aliases stay as they are."""
    content = content if isinstance(content, dict) else {}
    # A name may hold dots, so the longest name that is there already is taken whole.
    present = [name for name in content if isinstance(name, str) and f"{key}.".startswith(f"{name}.")]
    head = max(present, key=len, default=key.partition(".")[0])
    rest = key[len(head) + 1 :]
    return {**content, head: _replaced(content.get(head), rest, value) if rest else value}
