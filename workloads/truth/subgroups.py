"""The group of each image, such as its background or its hospital, by which accuracy is broken down."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from cbm.errors import InputError, Warn, listed
from cbm.evaluation.predicted import Predicted
from workloads.datasets.image_names import distinct_rows_named
from workloads.datasets.listings import Listing
from workloads.parsing.documents import IMAGE_COLUMNS, column_key, is_missing, read_table
from workloads.storage import Place, Value, digest, named


class SplitGroups(Value):
    """The groups of one split's images."""

    FORMAT = "subgroups"
    classes: tuple[str, ...]
    names: tuple[str, ...]
    """The groups of all splits, so that one which this split lacks is known to be absent."""
    groups: tuple[str, ...]
    """Each image's group, in the split's order. It is empty for an image that has none."""

    @property
    def name(self) -> str:
        return named("groups", self.classes, self.names, self.groups)

    @property
    def fingerprint(self) -> str:
        """A hash that depends on no image of another split."""
        return digest([group.casefold() for group in self.groups])

    def added_to(self, predicted: Predicted) -> Predicted:
        return replace(predicted, groups_N=np.array(self.groups, dtype=str))

    def pairs(self, predicted: Predicted) -> list[dict[str, Any]]:
        """Each `class` and `group`, with its number of `images` and its `accuracy`, which is None if it has none."""
        found = self.added_to(predicted).by_group
        return [
            {"class": name, "group": group, "images": images, "accuracy": accuracy}
            for label, name in enumerate(self.classes)
            for group in self.names
            for images, accuracy in [found.get((label, group), (0, None))]
        ]


def read_groups(file: Place, column: str, image: str | None) -> list[tuple[str, str]]:
    """Each image's name with its group, or "" if it has none.

    Groups that differ only in case take their most common spelling.
    """
    image_keys, whole = [column_key(image)] if image else IMAGE_COLUMNS, read_table(file, "table of groups")
    if not (table := whole.under(image_keys, [column_key(column)])):
        first = f" Its first row has {listed(whole.rows[0][1], 10)}." if whole.rows else ""
        raise InputError(
            f"{file} needs a header with the columns {image or 'image'!r} and {column!r}.{first} "
            "Name the table's own as `image` and `column`."
        )
    if table.keys.count(column_key(column)) > 1:
        raise InputError(f"{file} has the column {column!r} twice. Keep one.")
    # pandas writes 1 as 1.0 in a column that has a blank.
    groups = [
        re.sub(r"^(-?\d+)[.,]0$", r"\1", " ".join(unicodedata.normalize("NFC", cell).split()))
        for cell in table.cells(column_key(column))
    ]
    spelled = {group.casefold(): group for group, _ in reversed(Counter(groups).most_common())}
    pairs = zip(table.cells(*image_keys), groups, strict=True)
    return [(name, "" if is_missing(group) else spelled[group.casefold()]) for name, group in pairs]


def join_groups(listing: Listing, given: list[tuple[str, str]], warn: Warn) -> np.ndarray:
    """The group of each of the dataset's images, which is empty where none is given."""
    rows, groups = distinct_rows_named(listing, [name for name, _ in given]), [""] * len(listing.paths)
    rows, given = rows[[bool(group) for _, group in given]], [(name, group) for name, group in given if group]
    if (rows < 0).all():
        example = f" It has {given[0][0]!r}, and the dataset has {listing.paths[0]!r}." if given else ""
        raise InputError(f"the table gives no image of the dataset a group.{example} Use the images' file names.")
    for (_, group), row in zip(given, rows.tolist(), strict=True):
        if row >= 0:
            if groups[row] not in ("", group):
                raise InputError(f"{listing.paths[row]} is in the groups {listed([groups[row], group])}. Keep one.")
            groups[row] = group
    if strays := [given[place][0] for place in np.flatnonzero(rows < 0)]:
        warn(f"{len(strays):,} images with a group are not in the dataset: {listed(strays, 3)}.")
    return np.array(groups)


def groups_file(name: str) -> str:
    return f"subgroups/{name}.json"
