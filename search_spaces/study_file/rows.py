"""Expanding a study's `methods` into leaderboard rows, each with a complete and validated search space."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import ValidationError

from cbm.config import Config
from cbm.errors import InputError, suggestion
from cbm.interface import Method
from cbm.methods import METHODS
from search_spaces.dimensions import Choice, Dimension, Range, Settings, Space, searched, spell
from search_spaces.plugins import Plugin, installed, method_named
from search_spaces.presets import preset
from search_spaces.study_file import limits
from search_spaces.study_file.refusals import refusal, remedy_of
from search_spaces.study_file.sections import Control

_FORMS = "Give a value, a list of choices, {low: .., high: .., log: ..}, {each: [..]} or {value: ..}."


@dataclass(frozen=True)
class Row:
    name: str
    method: str
    space: Space
    first: Settings
    """The settings of the first trial: the authors' values, or else the defaults, where the space contains them."""
    control: Control | None
    plugin: Plugin | None = None

    @property
    def definition(self) -> Method:
        return method_named(self.method)


def resolve_rows(
    label: str,
    given: Mapping[str, Any],
    overrides: Mapping[str, Any],
    dataset: str,
    encoder: str,
    scorer: str,
    plugin: Plugin | None = None,
) -> list[Row]:
    """The rows of one entry of `methods`. A dataset's overrides win, then the study, a preset and the default space."""
    method = given.get("method", label)
    if not plugin and (not isinstance(method, str) or method not in METHODS):
        hint = suggestion(str(method), [*METHODS, *installed("method")])
        if "method" in given:
            raise refusal(f"methods.{label}.method", method, f"There is no such method. {hint}")
        raise InputError(f"methods.{label} is not a method. {hint} A variant names its own with `method:`.")
    if label in METHODS and method != label:
        raise refusal(f"methods.{label}.method", method, "A row cannot go by another method's name. Rename it.")
    key_name = plugin.id if plugin else method
    definition, authors = method_named(key_name), preset(method, dataset, encoder, scorer)
    config, defaults = definition.config, default_space(definition) | authors.space
    specs = {name: (f"methods.{label}.{name}", spec) for name, spec in defaults.items()}
    specs |= {name: (f"methods.{label}.{name}", spec) for name, spec in given.items() if name != "method"}
    specs |= {name: (f"datasets.{dataset}.methods.{label}.{name}", spec) for name, spec in overrides.items()}
    controls = _controls(label, method, definition, *specs.pop("control")) if "control" in specs else [("", None)]

    options = []
    for name, (key, spec) in specs.items():
        if name not in config.model_fields:
            known = [*config.model_fields, *(["control"] if definition.uses_bank else [])]
            raise InputError(f"{key} is not a setting of {method}. {suggestion(name, known)}")
        options.append(_Setting(config, name, key).options(spec))
    limits.within(math.prod(map(len, options)) * len(controls), limits.CELLS, "rows", f"methods.{label}")
    rows, defaults = [], config().model_dump()
    for picked in itertools.product(*options):
        space = {name: dimension for name, (_, dimension) in zip(specs, picked, strict=True)}
        schedule = authors.schedule if space.get("preconditioned") == Choice(values=(False,)) else {}
        for name in schedule.keys() - {*given, *overrides}:
            ((_, space[name]),) = _Setting(config, name, name).options({"value": schedule[name]})
        fixed = {name: space[name].extremes[0] for name in space if name not in searched(space)}
        for name in config.model_validate(fixed).idle() - {*fixed, *given, *overrides}:
            space[name] = Choice(values=(defaults[name],))
        wishes = (*defaults.items(), *authors.first.items(), *schedule.items())
        first = fixed | {name: value for name, value in wishes if value in space[name]}
        name = label + "".join(suffix for suffix, _ in picked)
        rows += [Row(name + suffix, key_name, space, first, control, plugin) for suffix, control in controls]
    return rows


def _controls(label: str, method: str, definition: Method, key: str, spec: Any) -> list[tuple[str, Control | None]]:
    """Each row's name suffix and control. A control always gets a suffix where the row has its method's name."""
    each = isinstance(spec, dict) and spec.keys() == {"each"} and isinstance(spec["each"], list)
    names = spec["each"] if each else [spec]
    if not names or any(name not in ("none", *get_args(Control)) for name in names):
        raise refusal(key, spec, "It should be none, shuffled or random-words, or {each: [..]} for a row of each.")
    if not definition.uses_bank:
        raise refusal(key, spec, f"{method} learns from no bank, so it has no control. Remove it.")
    if "shuffled" in names and not definition.uses_owners:
        raise refusal(key, spec, f"{method} ignores which class owns a concept, so shuffling changes nothing.")
    return [
        ("", None) if name == "none" else (f" control={name}" if each or label == method else "", name)
        for name in names
    ]


def default_space(method: Method) -> dict[str, Any]:
    """A method's whole default space, in a study's notation. Each setting outside its `space` is at its default."""
    defaults = method.config().model_dump(mode="json")
    return {name: {"value": value} for name, value in defaults.items()} | dict(method.space)


@dataclass(frozen=True)
class _Setting:
    config: type[Config]
    name: str
    key: str
    quantile: bool = False

    def options(self, spec: Any) -> list[tuple[str, Dimension]]:
        """A name suffix and a dimension for each row that the notation asks for."""
        if not isinstance(spec, dict):
            values = self._checked_list(spec) if isinstance(spec, list) else [self._checked(spec)]
            return [("", Choice(values=tuple(values)))]
        if spec.keys() == {"value"}:
            return [("", Choice(values=(self._checked(spec["value"]),)))]
        if spec.keys() == {"each"}:
            return [(f" {self.name}={spell(v)}", Choice(values=(v,))) for v in self._checked_list(spec["each"])]
        if spec.keys() == {"quantile"} and not self.quantile:
            return _Setting(self.config, self.name, f"{self.key}.quantile", quantile=True).options(spec["quantile"])
        if spec.keys() - {"log"} == {"low", "high"}:
            return [("", self._range(spec))]
        known = ("low", "high", "log", "each", "value", "quantile")
        hints = [f"{word!r} is not known. {suggestion(str(word), known)} " for word in spec if word not in known]
        raise refusal(self.key, spec, "".join(hints[:1]) + _FORMS)

    def _range(self, spec: dict[str, Any]) -> Dimension:
        log = spec.get("log", False)
        if any(type(spec[bound]) not in (int, float) for bound in ("low", "high")) or not isinstance(log, bool):
            raise refusal(self.key, spec, "`low` and `high` should be numbers, and `log` true or false.")
        # The setting's own type says whether the numbers are whole, however the bounds were typed.
        ends = [self._checked(spec[bound]) for bound in ("low", "high")]
        low, high = (end["quantile"] if self.quantile else end for end in ends)
        if low > high:
            raise refusal(self.key, spec, "`low` is above `high`. Swap them.")
        if log and low <= 0:
            raise refusal(self.key, spec, "A log range needs `low` above 0.")
        return Choice(values=(ends[0],)) if low == high else Range(low=low, high=high, log=log, quantile=self.quantile)

    def _checked_list(self, values: Any) -> list[Any]:
        if not isinstance(values, list) or not values:
            raise refusal(self.key, values, "It should be a list of one or more values.")
        checked = [self._checked(value, among=values) for value in values]
        if len(set(map(json.dumps, checked))) < len(checked):
            raise refusal(self.key, values, "One value is listed twice. Remove the repeat.")
        return checked

    def _checked(self, value: Any, among: list[Any] | None = None) -> Any:
        try:
            config = self.config.model_validate({self.name: {"quantile": value} if self.quantile else value})
        except ValidationError as error:
            if among is not None and error.errors()[0]["type"] == "list_type":
                remedy = "A bare list is a choice, and this setting is itself a list. Write {value: [..]}."
                raise refusal(self.key, among, remedy) from error
            if self.quantile and not any(len(found["loc"]) > 2 for found in error.errors()):
                raise refusal(self.key, value, "Only a threshold can be given as a quantile.") from error
            raise refusal(self.key, value, remedy_of(error)) from error
        return config.model_dump()[self.name]
