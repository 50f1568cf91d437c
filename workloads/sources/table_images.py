"""Finding the file that a table's row means."""

import posixpath
from collections.abc import Iterable
from functools import cache, partial
from pathlib import PurePosixPath

from cbm.errors import InputError
from workloads.images.decoding import is_image
from workloads.parsing.file_trees import Index, plain, walk
from workloads.storage import Place


class TableImages:
    """The images under a root. `paths` are all that the tables give."""

    def __init__(self, root: Place, paths: Iterable[str]) -> None:
        self._root, self._index, self._files, self._folders = root, Index(root), set[str](), set[str]()
        self._names = cache(lambda folder: frozenset(plain(folder).casefold().split("/")) - {"", ".", ".."})
        for folder, names in walk(root):
            self._index.add(folder, images := [name for name in names if is_image(name)])
            self._files |= {folder + name for name in images}
            self._folders |= self._names(folder if images else folder.partition("/")[0])
        self._with_images = {file.rpartition("/")[0] for file in self._files}
        self._suffixes = sorted({PurePosixPath(file).suffix for file in self._files})
        self._written = {name for path in paths for name in self._above(path.replace("\\", "/"))}

    def find(self, given: str, where: str, beside: str) -> str:
        """Find an image by its path from the table or the root, or else by as much of its ending as any file has."""
        path = given.replace("\\", "/")
        parts, endings = PurePosixPath(path).parts, [""] if is_image(given) else self._suffixes
        fits = partial(self._may_be, path, beside)
        for first in range(len(parts)):
            names = ["/".join(parts[first:]) + ending for ending in endings]
            near = ([posixpath.normpath(posixpath.join(start, name)) for name in names] for start in (beside, ""))
            exact = ([file for file in own if file in self._files and (not first or fits(file))] for own in near)
            found = next(filter(None, exact), None) or [*filter(None, (self._index.find(n, fits) for n in names))]
            if len(found) > 1:
                raise InputError(f"{where}: {given!r} may be {found[0]} or {found[1]}. Give its suffix.")
            if found:
                return found[0]
        raise InputError(
            f"{where}: there is no image {given!r} under {self._root}. Mend the row, or give their folder as `images`."
        )

    def _may_be(self, path: str, beside: str, file: str) -> bool:
        """Whether a file that ends like a path is no namesake from another class or split.

        It must be in each of the path's folders that is here, and in none that only other rows name.
        """
        written, actual = self._above(path), self._above(file)
        is_beside = posixpath.dirname(posixpath.join(beside, path)) in self._with_images
        required = written & self._folders | self._names(beside if is_beside else "")
        return required <= actual and not (written - actual and actual & self._written - written)

    def _above(self, path: str) -> frozenset[str]:
        return self._names(path.rpartition("/")[0])
