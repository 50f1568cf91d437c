"""The settings that suit one encoder or dataset, most of them published by PS-CBM's authors, and when they apply."""

import csv
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from search_spaces.dimensions import Settings
from search_spaces.study_file.yaml_text import parse_yaml

_SCORER = "ViT-B-16/openai"
_SEARCHED = ("merge_threshold", "max_exclusive", "sparsity")
_SCHEDULE = ("batch_size", "learning_rate", "weight_decay", "steps", "epochs")
_FIRST = {("linear-probe", "RN50/openai"): {"inverse_penalty": 300.0}}
"""First trials, by method and encoder. On RN50's low-norm features, the probe's default C costs up to 16 points."""
_PAPERS_SPACE = {"confidence_threshold": 0.2, "merge_threshold": [0.9996, 0.9997, 0.9998, 0.9999]}


@dataclass(frozen=True)
class Preset:
    first: Settings = field(default_factory=dict)
    """The settings for the first trial, where the space contains them."""
    space: dict[str, Any] = field(default_factory=dict)
    """The entries that override the method's default space, in a study's notation."""
    schedule: Settings = field(default_factory=dict)
    """How the authors train, which suits only a row that is not `preconditioned`."""


def preset(method: str, dataset: str, encoder: str, scorer: str) -> Preset:
    """The preset for a cell. PS-CBM's thresholds suit only its authors' scorer, so another gets just K and λ."""
    if method != "ps-cbm":
        return Preset(_FIRST.get((method, plain_name(encoder)), {}))
    settings, usual = _authors().get((plain_name(encoder), dataset)), {"learning_rate": 0.001}
    if settings is None:
        return Preset(schedule=usual)
    if plain_name(scorer) != _SCORER:
        return Preset({name: settings[name] for name in ("max_exclusive", "sparsity")}, schedule=usual)
    return Preset(
        {"confidence_threshold": _PAPERS_SPACE["confidence_threshold"]}
        | {name: settings[name] for name in (*_SEARCHED, "merge_share")},
        _PAPERS_SPACE | {"merge_share": settings["merge_share"]},
        {name: settings[name] for name in _SCHEDULE} | {"patience": None, "keep": "last"},
    )


def plain_name(encoder: str) -> str:
    """The encoder's name without `-quickgelu` for OpenAI's weights, which get QuickGELU under either open_clip name."""
    return encoder.replace("-quickgelu/openai", "/openai")


@cache
def _authors() -> dict[tuple[str, str], Settings]:
    table = files("search_spaces") / "papers" / "ps-cbm-settings.csv"
    return {
        (row.pop("encoder"), row.pop("dataset")): {name: parse_yaml(text, table.name) for name, text in row.items()}
        for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines())
    }
