"""The study file's schema. Values become typed here, once, and unknown keys are refused."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError, field_validator

from cbm.errors import InputError, listed, suggestion
from cbm.evaluation.metric_table import METRICS, objectives, options
from cbm.methods import METHODS
from search_spaces.objectives import Objective, Pruning, goals_of
from search_spaces.plugins import Kind, Plugin, installed, is_plugin, load_plugin
from search_spaces.study_file import limits
from search_spaces.study_file.datasets import Dataset, Methods, Name, OrEmpty
from search_spaces.study_file.refusals import first_refusal, refusal, sentence
from search_spaces.study_file.rows import Row, resolve_rows
from search_spaces.study_file.sections import Endpoint, Generation, Judge, Resources, Section, Text
from search_spaces.study_file.yaml_text import parse_yaml

TIMM = "timm:"
"""The prefix of an encoder that has no text tower."""
_OBJECTIVES = "it should be a metric that validation gives, or a list for a Pareto front"


def _counts(given: Any, fewest: int) -> tuple[int | None, ...]:
    counts = given if isinstance(given, list) else [given]
    if not counts or not all(count == "all" or (type(count) is int and count >= fewest) for count in counts):
        raise ValueError(f"it should list whole numbers from {fewest} up, or `all`")
    return _distinct([None if count == "all" else count for count in counts])


def _distinct(values: list[Any]) -> tuple[Any, ...]:
    if len(set(values)) < len(values):
        raise ValueError("one value is listed twice; remove the repeat")
    return tuple(values)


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
    metrics: Annotated[tuple[Text, ...], Field(strict=False)] = ()
    """Further columns of the tables. A metric that needs a saved model or a judge is computed only if it is listed."""
    compare: Annotated[tuple[Annotated[tuple[str, str], Field(strict=False)], ...], Field(strict=False)] = ()
    trials: int = Field(default=20, ge=1)
    pruning: Pruning = "eager"
    seeds: int = Field(default=4, ge=1, le=limits.SEEDS)
    seed: int = Field(default=0, ge=0)
    shots: Annotated[tuple[int | None, ...], BeforeValidator(lambda given: _counts(given, fewest=1))] = (None,)
    class_counts: Annotated[tuple[int | None, ...], BeforeValidator(lambda given: _counts(given, fewest=2))] = (None,)
    """In `shots` and `class_counts`, None stands for all."""
    language_model: Endpoint | None = None
    judge: Judge | None = None
    resources: Annotated[Resources, OrEmpty] = Resources()
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _plugins: dict[tuple[str, Kind], Plugin] = PrivateAttr(default_factory=dict)

    def plugin(self, key: str, spec: Any, kind: Kind) -> Plugin | None:
        """The plug-in that a value names, if it names one. Its source is read once, so an edit cannot split a run."""
        if not isinstance(spec, str) or spec in (METHODS if kind == "method" else {*METRICS, *options()}):
            return None
        if (spec, kind) not in self._plugins and is_plugin(spec, kind):
            try:
                self._plugins[spec, kind] = load_plugin(spec, kind, self._folder)
            except InputError as error:
                raise refusal(key, spec, sentence(str(error))) from error
        return self._plugins.get((spec, kind))

    @property
    def metric_plugins(self) -> dict[str, Plugin]:
        """The plug-in metrics of `metrics` and `objective`, by field."""
        given = [
            *(("metrics", spec) for spec in self.metrics),
            *(("objective", spec) for spec in goals_of(self.objective)),
        ]
        found: dict[str, Plugin] = {}
        for key, spec in given:
            plugin = None if spec in found else self.plugin(key, spec, "metric")
            if plugin and (plugin.name in METRICS or found.setdefault(plugin.name, plugin).digest != plugin.digest):
                raise refusal(key, spec, f"Another metric is called {plugin.name}. Rename the function.")
        return found

    def as_file(self) -> dict[str, Any]:
        """The study as the values of a file that works from any folder. `resources` is left out."""

        def anchored(spec: Any) -> Any:
            file, colon, name = spec.rpartition(":") if isinstance(spec, str) else ("", "", "")
            return (
                f"{os.path.normpath(self._folder / Path(file).expanduser())}:{name}"
                if colon and file.endswith(".py")
                else spec
            )

        values = self.model_dump(mode="json", exclude={"resources"})
        values = {key: value for key, value in values.items() if value is not None}
        values["datasets"] = {
            name: one.model_dump(mode="json", exclude_defaults=True) for name, one in self.datasets.items()
        }
        for label, row in values["methods"].items():
            if "method" in row or anchored(label) != label:
                row["method"] = anchored(row.get("method", label))
        goals = list(map(anchored, goals_of(self.objective)))
        return values | {
            "encoder": self.encoder[0] if len(self.encoder) == 1 else {"each": list(self.encoder)},
            "objective": goals[0] if len(goals) == 1 else goals,
            "metrics": list(map(anchored, self.metrics)),
            **{key: [count or "all" for count in values[key]] for key in ("shots", "class_counts")},
        }

    def field_of(self, metric: str) -> str:
        return plugin.name if (plugin := self._plugins.get((metric, "metric"))) else metric

    @property
    def goals(self) -> tuple[str, ...]:
        return tuple(map(self.field_of, goals_of(self.objective)))

    def imports(self, dataset: str) -> dict[str, str]:
        """The file of predictions for each of a dataset's imported rows."""
        found: dict[str, str] = {}
        for label in filter(self._is_imported, self.methods):
            given = self.methods[label] | self.datasets[dataset].methods.get(label, {})
            if given and (given.keys() != {"predictions"} or not isinstance(given["predictions"], str)):
                raise refusal(f"methods.{label}", given, "An imported row has one key, `predictions`, with a file.")
            if label in METHODS:
                raise InputError(f"methods.{label} is imported, so it cannot go by a method's name. Rename it.")
            found |= {label: given["predictions"]} if given else {}
        return found

    def _is_imported(self, label: str) -> bool:
        return any(
            "predictions" in own.get(label, {}) for own in (self.methods, *(d.methods for d in self.datasets.values()))
        )

    def rows(self, dataset: str, encoder: str | None = None) -> list[Row]:
        """A dataset's rows. Every encoder has the same ones, but a preset may give a row another space."""
        encoder, overrides = encoder or self.encoder[0], self.datasets[dataset].methods
        for label in overrides:
            if label not in self.methods:
                key = f"datasets.{dataset}.methods.{label}"
                raise InputError(f"{key} is not among the study's methods. {suggestion(label, self.methods)}")
        rows: list[Row] = []
        for label, given in self.methods.items():
            if self._is_imported(label):
                continue
            plugin = self.plugin(f"methods.{label}.method", given.get("method", label), "method")
            rows += resolve_rows(
                label, given, overrides.get(label, {}), dataset, encoder, self.scorer or encoder, plugin
            )
            limits.within(len(rows), limits.CELLS, "cells", "the study")
        if not rows:
            raise InputError("methods has only imported rows. Add one that runs here, such as `majority: {}`.")
        names = Counter([*(row.name for row in rows), *self.imports(dataset)])
        if repeats := sorted(name for name, count in names.items() if count > 1):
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
        if not all(isinstance(name, str) for name in names) or given == "pareto":
            raise ValueError(_OBJECTIVES)
        if sorted(names) == ["accuracy", "concepts"]:
            return "pareto"
        return _distinct(names) if len(names) > 1 else names[0]

    @field_validator("metrics", mode="before")
    @classmethod
    def _one_or_more(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [given]


def parse_study(content: Any, overrides: Sequence[str] = (), folder: Path | None = None) -> Study:
    """Check a study's values in full. Each override is `key.path=value`, with the value in YAML.

    Plug-ins are loaded, with their paths taken from `folder`, or else from the current one.
    """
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
    study._folder = folder or study._folder
    _check_metrics(study)
    _check_language_models(study)
    _check_encoders(study)
    cells = 0
    for dataset in study.datasets:
        cells += len(study.rows(dataset)) * len(study.encoder) * len(study.shots) * len(study.class_counts)
        limits.within(cells, limits.CELLS, "cells", "the study")
    _check_pairs(study)
    return study


def _check_metrics(study: Study) -> None:
    own = study.metric_plugins
    for name in map(study.field_of, study.metrics):
        if name not in (known := [*options(), *own]):
            raise refusal(
                "metrics", name, f"There is no such metric. {suggestion(name, [*known, *installed('metric')])}"
            )
    for name in study.goals:
        if name not in (known := [*objectives(), *own]):
            raise refusal("objective", name, f"{sentence(_OBJECTIVES)} {suggestion(name, known)}")
    for name in options("groups").keys() & study.metrics:
        if not any(dataset.subgroups for dataset in study.datasets.values()):
            raise refusal("metrics", name, "No dataset has `subgroups`. Name the column that gives each image's group.")


def _check_encoders(study: Study) -> None:
    if study.scorer and study.scorer.startswith(TIMM):
        raise refusal(
            "scorer", study.scorer, "It has no text tower. Give an image-text model, such as ViT-B-16/openai."
        )
    if not study.scorer and (name := next((name for name in study.encoder if name.startswith(TIMM)), None)):
        raise refusal("encoder", name, "It has no text tower, so it needs a `scorer`, such as ViT-B-16/openai.")


def _check_pairs(study: Study) -> None:
    for pair in study.compare:
        tables = [{*(row.name for row in study.rows(name)), *study.imports(name)} for name in study.datasets]
        for name in pair:
            if not any(name in rows for rows in tables):
                raise refusal("compare", name, f"The study has no such row. {suggestion(name, set().union(*tables))}")
        if pair[0] == pair[1] or study.compare.count(pair) + study.compare.count(pair[::-1]) > 1:
            raise refusal("compare", list(pair), "Give each pair once, with two different rows.")


def _check_language_models(study: Study) -> None:
    remedy = "is missing. Give it an `endpoint` and a `model`: nothing is sent to a server that is not named."
    if options("judge").keys() & study.metrics and not study.judge:
        raise InputError(f"metrics asks for CDR or CC, or for explanations_judged, but judge {remedy}")
    if study.judge and not options("judge").keys() & study.metrics:
        raise InputError("judge is given, but metrics lists neither cdr nor cc nor explanations_judged. Add one.")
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
