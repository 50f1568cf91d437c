"""The studies that ship with the package, and the figures that the papers publish for them."""

import csv
from functools import cache
from importlib.resources import files
from typing import Any

from search_spaces.presets import plain_name


def ready_studies() -> dict[str, str]:
    """Each ready study's YAML text, by name. Its first line is a comment that says what it is."""
    found = sorted((files("search_spaces") / "studies").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".yaml"): file.read_text(encoding="utf-8") for file in found}


@cache
def published_figures() -> list[dict[str, str]]:
    """Every cell of the papers' tables. `study` is the paper and table, and names the ready study that reruns it."""
    text = (files("search_spaces") / "papers" / "published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def published_accuracy(study: str, encoder: str, dataset: str, shots: str, row: str) -> dict[str, Any] | None:
    """A row's published accuracy and its source table, or None. If several tables give one, `study`'s is preferred."""
    wanted = {"encoder": plain_name(encoder), "dataset": dataset, "shots": shots, "row": row, "metric": "accuracy"}
    found = [figure for figure in published_figures() if figure.items() >= wanted.items()]
    figure = min(found, key=lambda figure: figure["study"] != study, default=None)
    return None if figure is None else {"accuracy": float(figure["value"]), "source": figure["study"]}
