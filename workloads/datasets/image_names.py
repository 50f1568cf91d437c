"""Finding a dataset's images by the names that another table has for them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from cbm.errors import InputError
from workloads.datasets.listings import Listing
from workloads.parsing.class_names import squashed
from workloads.parsing.file_trees import plain


def rows_named(listing: Listing, names: Sequence[str], preferred: np.ndarray | None = None) -> np.ndarray:
    """The row of each named image, or -1. A name may be any ending of its path, with or without its suffix.

    A name whose folder is one of the dataset's never goes to an image outside it, so a namesake of another class or
    split is not taken for it. One that fits several goes to a `preferred` row, and is otherwise an error.
    """
    loose, first_choice = cache(squashed), set(() if preferred is None else preferred.tolist())
    known = [[_parts(name) for name in listing.names(row)] for row in range(len(listing.paths))]
    folders = {loose(folder) for own in known for parts in own for folder in parts[:-1]}
    by_file = defaultdict(set)
    for row, own in enumerate(known):
        for parts in own:
            by_file[parts[-1]].add(row)
            by_file[parts[-1].rpartition(".")[0]].add(row)

    def find(name: str) -> int:
        *above, file = _parts(name)
        required = folders.intersection(map(loose, above))
        fitting = [
            row for row in by_file.get(file, ()) if required <= {loose(f) for parts in known[row] for f in parts[:-1]}
        ]
        exact = [row for row in fitting if above and any(parts[:-1] == above for parts in known[row])]
        if len(found := sorted(first_choice.intersection(exact or fitting) or exact or fitting)) > 1:
            first, second = (listing.paths[row] for row in found[:2])
            raise InputError(f"the image {name!r} may be {first} or {second}. Give it with its folders and suffix.")
        return found[0] if found else -1

    return np.array(list(map(cache(find), names)), dtype=int)


def _parts(name: str) -> list[str]:
    return plain(name.replace("\\", "/")).removeprefix("./").split("/")
