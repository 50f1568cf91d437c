"""Reading the attributes and parts of CUB-200-2011 from its publisher's own files."""

import io
from typing import Any

import numpy as np

from cbm.errors import InputError
from cbm.evaluation.concept_labels import UNKNOWN
from workloads.parsing.text_files import lines_of, read_text
from workloads.storage import Place, scan
from workloads.truth.tables import LabelTable, PointTable

_LABELS = "attributes/image_attribute_labels.txt"
_NOT_VISIBLE = 1
"""The certainty that a worker gave when the part could not be seen. The label is then 0, and says nothing."""
_PARTS = {"bill": "beak", "upper tail": "tail", "under tail": "tail"}
"""The attributes whose part has another name. Those of the whole bird, such as its size, have no part."""


def cub_folder(root: Place) -> Place | None:
    """The publisher's folder with its attribute labels: this one, one within it, or the one above its `images`."""
    near = [root, *(root / name for name, is_folder in scan(root).items() if is_folder)]
    near += [root.parent] if root.name == "images" else []
    return next((folder for folder in near if (folder / _LABELS).is_file()), None)


def read_cub(folder: Place) -> tuple[LabelTable, PointTable | None]:
    # The archive has the attributes' names beside its folder, and people move them into it.
    places = (folder / "attributes/attributes.txt", folder / "attributes.txt", folder.parent / "attributes.txt")
    if not (names_file := next((file for file in places if file.is_file()), None)):
        raise InputError(f"{folder} has attribute labels, but not their names. Put the archive's attributes.txt in it.")
    images, attributes = _numbered(folder / "images.txt"), _numbered(names_file)
    concepts = tuple(name.removeprefix("has_").replace("::", ": ").replace("_", " ") for name in attributes.values())
    image_X, attribute_X, present_X, certainty_X = _columns(folder / _LABELS, 4).astype(int)
    labels_NK = np.full((len(images), len(concepts)), UNKNOWN, np.int8)
    cells = _places(folder / _LABELS, images, image_X), _places(folder / _LABELS, attributes, attribute_X)
    labels_NK[cells] = np.where(certainty_X == _NOT_VISIBLE, UNKNOWN, present_X)
    points = _points(folder, images, concepts) if (folder / "parts/part_locs.txt").is_file() else None
    return LabelTable(list(images.values()), concepts, labels_NK), points


def _points(folder: Place, images: dict[int, str], concepts: tuple[str, ...]) -> PointTable:
    file, parts = folder / "parts/part_locs.txt", _numbered(folder / "parts/parts.txt")
    image_X, part_X, x_X, y_X, visible_X = _columns(file, 5)
    named = (np.array(list(own.values()))[_places(file, own, ids)] for own, ids in ((images, image_X), (parts, part_X)))
    points: list[Any] = list(zip(*(values[visible_X == 1].tolist() for values in (*named, x_X, y_X)), strict=True))
    subjects = {concept: concept.partition(":")[0].rpartition(" ")[0] for concept in concepts}
    about = [
        (concept, part)
        for concept, subject in subjects.items()
        for part in parts.values()
        if part.removeprefix("left ").removeprefix("right ") == _PARTS.get(subject, subject)
    ]
    return PointTable(points, about)


def _numbered(file: Place) -> dict[int, str]:
    lines = lines_of(read_text(file, "list"))
    try:
        return {int(line.split()[0]): line.split(maxsplit=1)[1] for line in lines}
    except (ValueError, IndexError) as error:
        raise InputError(f"{file} should have a number and a name on each line.") from error


def _columns(file: Place, count: int) -> np.ndarray:
    """The first columns of a file of numbers. Some of the publisher's lines have one more at their end."""
    text = read_text(file, "table")
    try:
        return np.loadtxt(io.StringIO(text), usecols=range(count), ndmin=2).T
    except ValueError as error:
        raise InputError(f"{file} should have {count} or more numbers on each line ({error}).") from error


def _places(file: Place, named: dict[int, str], ids: np.ndarray) -> np.ndarray:
    known = np.array(list(named))
    if len(strays := np.setdiff1d(ids, known)):
        raise InputError(f"{file} has the id {strays[0]:g}, which its list of names lacks.")
    order = known.argsort()
    return order[np.searchsorted(known, ids, sorter=order)]
