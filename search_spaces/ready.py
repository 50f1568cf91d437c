"""The studies that ship with the package, and the figures that the papers publish for them."""

import csv
from importlib.resources import files


def ready_studies() -> dict[str, str]:
    """The text of each, by name. Its first line is a comment that says what it is."""
    found = sorted((files("search_spaces") / "studies").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".yaml"): file.read_text(encoding="utf-8") for file in found}


def published_figures() -> list[dict[str, str]]:
    """One cell of a paper's table each. `study` is the paper and table, and names the ready study that reruns it."""
    text = (files("search_spaces") / "papers" / "published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))
