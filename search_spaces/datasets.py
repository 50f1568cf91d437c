"""The keys of one of a study's datasets."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag

from search_spaces.sections import Generation, Section, Text


def _printable(name: str) -> str:
    if not name.strip() or len(name) > 120 or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", name):
        raise ValueError("a name should be 1 to 120 characters, on one line and with no control character")
    return name


Name = Annotated[str, AfterValidator(_printable)]
OrEmpty = BeforeValidator(lambda value: {} if value is None else value)
Methods = dict[Name, Annotated[dict[str, Any], OrEmpty]]


def _is_path_or_recipe(given: Any) -> str:
    return "[recipe]" if isinstance(given, dict | Generation) else "[path]"


Concepts = Annotated[
    Annotated[Text, Tag("[path]")] | Annotated[Generation, Tag("[recipe]")], Discriminator(_is_path_or_recipe)
]


class ConceptPoints(Section):
    points: Text
    parts: Text


class Dataset(Section):
    source: Text | None = None
    concepts: Concepts | None = None
    classes: Text | None = None
    label_names: Text | None = None
    images: Text | None = None
    bad_images: Literal["stop", "skip"] = "stop"
    words: Text | None = None
    pool: Text | None = None
    annotations: Text | None = None
    concept_labels: Text | None = None
    concept_points: ConceptPoints | None = None
    extra_tests: Annotated[dict[Name, Text], OrEmpty] = {}
    methods: Annotated[Methods, OrEmpty] = {}
