"""Finding images by the names that tables, lists and annotations have for them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, reduce
from itertools import takewhile
from operator import eq, or_

import numpy as np

from cbm.errors import InputError
from workloads.datasets.listings import Listing
from workloads.parsing.class_names import squashed
from workloads.parsing.file_trees import plain
from workloads.storage import Place
from workloads.storage.places import reading


class ImageNames:
    """An index of images by their paths. Each image may have several, and is known by its place among those given."""

    def __init__(self, paths: Iterable[Sequence[str]], empty_folders: Iterable[str] = ()) -> None:
        self._paths = list(paths)
        self._folders = set(map(squashed, empty_folders))
        self._by_file, self._by_stem = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for row, own in enumerate(self._paths):
            self._folders |= self._folders_of(row)
            for file in {_backwards(path)[0] for path in own}:
                self._by_file[file].append(row)
                self._by_stem[file.rpartition(".")[0]].append(row)

    def ending_in(self, name: str) -> list[int]:
        """The images that have a path which ends in the whole of this name."""
        parts = _backwards(name)
        rows = self._by_file.get(parts[0], [])
        return [row for row in rows if any(_backwards(path)[: len(parts)] == parts for path in self._paths[row])]

    def nearest(self, name: str, by_stem: bool = True) -> list[int]:
        """The images whose paths end most like a name from any machine. With `by_stem`, it may lack its suffix.

        An image must lie in each of the name's folders that exists here, so a namesake in another class or split is
        never taken for it.
        """
        file, above = _backwards(name)[0], _backwards(name)[1:]
        required = self._folders & folders_of(name)

        def likeness(path: str) -> tuple[bool, int]:
            own = _backwards(path)[1:]
            return bool(above) and own == above, sum(takewhile(bool, map(eq, own, above)))

        rows = self._by_file.get(file) or (self._by_stem.get(file, []) if by_stem else [])
        found = {row: max(map(likeness, self._paths[row])) for row in rows if required <= self._folders_of(row)}
        best = max(found.values(), default=None)
        return [row for row, own in found.items() if own == best]

    def _folders_of(self, row: int) -> frozenset[str]:
        return reduce(or_, map(folders_of, self._paths[row]))


def rows_named(listing: Listing, names: Sequence[str], preferred: np.ndarray | None = None) -> np.ndarray:
    """The row of each named image, or -1. A name that fits several goes to a `preferred` row, or else is an error."""
    return _among(listing, range(len(listing.paths)), names, set(() if preferred is None else preferred.tolist()))


def distinct_rows_named(listing: Listing, names: Sequence[str]) -> np.ndarray:
    """The same for a table with one line for each image. An image that is named exactly goes to no other name."""
    exact = defaultdict[str, set[int]](set)
    for row in range(len(listing.paths)):
        for name in listing.names(row):
            exact[name].add(row)
    rows = np.array([min(exact[name]) if len(exact[name]) == 1 else -1 for name in names], dtype=int)
    free, loose = np.setdiff1d(range(len(listing.paths)), rows).tolist(), np.flatnonzero(rows < 0)
    rows[loose] = _among(listing, free, [names[place] for place in loose.tolist()], set())
    return rows


def _among(listing: Listing, rows: Sequence[int], names: Sequence[str], first_choice: set[int]) -> np.ndarray:
    """The one of these rows that each name fits, or -1."""
    folders = {folder for row in range(len(listing.paths)) for own in listing.names(row) for folder in folders_of(own)}
    images = ImageNames(map(listing.names, rows), folders)

    def find(name: str) -> int:
        found = [rows[place] for place in images.nearest(name)]
        if len(found := sorted(first_choice.intersection(found)) or found) > 1:
            first, second = (listing.paths[row] for row in found[:2])
            raise InputError(f"the image {name!r} may be {first} or {second}. Give it with its folders and suffix.")
        return found[0] if found else -1

    return np.array(list(map(cache(find), names)), dtype=int)


def file_finder(root: Place, files: Sequence[str]) -> Callable[[str], str | None]:
    """A function that gives the one of these files under `root` whose path ends in a name, or None."""
    images = ImageNames(zip(files))
    return lambda name: only_file(root, name, [files[row] for row in images.ending_in(name)])


def only_file(root: Place, name: str, found: Sequence[str]) -> str | None:
    """The first of the files that a name fits, or None. Any others must be copies of it."""
    with reading():
        other = next((file for file in found[1:] if (root / file).read_bytes() != (root / found[0]).read_bytes()), None)
    if other:
        raise InputError(
            f"{root} holds two versions of {name}: {found[0]} and {other}. Give the folder that holds only the "
            "original images, or name the image with its folders and suffix."
        )
    return found[0] if found else None


def folders_of(path: str) -> frozenset[str]:
    """The names of the folders in a path, without their case and punctuation."""
    return _squashed_parts(path.replace("\\", "/").rpartition("/")[0])


@lru_cache(maxsize=2**16)
def _squashed_parts(folder: str) -> frozenset[str]:
    return frozenset(map(squashed, folder.split("/"))) - {""}


@lru_cache(maxsize=2**16)
def _backwards(path: str) -> tuple[str, ...]:
    """A path's file name, then its folders from the innermost outwards."""
    return tuple(plain(path.replace("\\", "/")).removeprefix("./").split("/")[::-1])
