"""Walking a folder that a user gives, and finding its files by name."""

import mimetypes
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from cbm.errors import InputError
from workloads.storage import Place, scan, storage
from workloads.storage.places import reading

_LITTER = ("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r")


def walk(root: Place) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder's relative path (empty, or ending in a slash) and its files' names, in order and at any depth.

    It leaves out what is hidden or added by a system. It follows links, but not back to a folder that they are in.
    """
    identity = str if storage(root).remote else os.path.realpath
    waiting: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while waiting:
        folder, above = waiting.pop()
        if (own := identity(str(root / folder))) in above:
            continue
        with reading():
            entries = scan(root / folder)
        yield folder, [name for name, is_folder in entries.items() if not is_folder and name.lower() not in _LITTER]
        waiting += [(f"{folder}{name}/", (*above, own)) for name in reversed(entries) if entries[name]]


def check_links(folder: Place, files: Iterable[str]) -> None:
    """Refuse a broken link among a folder's files, unless its suffix shows that it did not lead to a folder."""
    for name in files:
        if mimetypes.guess_type(name)[0] is None and not (folder / name).exists():
            raise InputError(f"{folder / name} is a broken link, and may stand for images. Mend it, or remove it.")


def plain(path: str) -> str:
    """A name or path in one Unicode form, and without spaces around its parts. It looks the same to a person."""
    return "/".join(part.strip() for part in unicodedata.normalize("NFC", path).split("/"))


class Index:
    """An index of the files under a folder, by file name."""

    def __init__(self, root: Place) -> None:
        self._root = root
        self._files: dict[str, list[tuple[str, str]]] = defaultdict(list)

    @classmethod
    def of(cls, root: Place) -> "Index":
        index = cls(root)
        for folder, names in walk(root):
            index.add(folder, names)
        return index

    def add(self, folder: str, names: list[str]) -> None:
        for name in names:
            self._files[plain(name)].append((folder, name))

    def find(self, ending: str, fits: Callable[[str], bool] = bool) -> str | None:
        """The file that `fits` and whose path has this ending, if any. Copies count as one, unless they differ."""
        name = ending.rpartition("/")[2]
        named = list(map("".join, self._files.get(plain(name), [])))
        found = [file for file in named if f"/{file}".endswith(f"/{ending}") and fits(file)]
        found = found or [file for file in named if plain(f"/{file}").endswith(plain(f"/{ending}")) and fits(file)]
        for other in found[1:]:
            with reading():
                same = (self._root / found[0]).read_bytes() == (self._root / other).read_bytes()
            if not same:
                raise InputError(
                    f"{self._root} holds two versions of {name}: {found[0]} and {other}. "
                    "Give the folder that holds only the original images."
                )
        return found[0] if found else None
