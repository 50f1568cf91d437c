"""Finding files by name in a publisher's folder, however deep it was unpacked."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cbm.errors import InputError

_DEEPEST = 6


def walk(root: Path, folder: str = "", depth: int = 0) -> Iterator[tuple[str, list[str]]]:
    """Each folder, as a relative path that is empty or ends in a slash, with its files' names. Follows links."""
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(root / folder) as found:
            for entry in found:
                if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "lost+found"):
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
    yield folder, sorted(files)
    for name in sorted(folders) if depth < _DEEPEST else []:
        yield from walk(root, f"{folder}{name}/", depth + 1)


class Index:
    """Files by name."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[str, list[str]] = defaultdict(list)

    @classmethod
    def of(cls, root: Path) -> "Index":
        index = cls(root)
        for folder, names in walk(root):
            index.add(folder, names)
        return index

    def add(self, folder: str, names: list[str]) -> None:
        for name in names:
            self._folders[name].append(folder)

    def find(self, ending: str) -> str | None:
        """The file whose path ends so. Copies count as one, but files that differ are not chosen between."""
        name = ending.rpartition("/")[2]
        found = [folder + name for folder in self._folders.get(name, []) if f"/{folder}{name}".endswith(f"/{ending}")]
        for other in found[1:]:
            try:
                same = filecmp.cmp(self._root / found[0], self._root / other, shallow=False)
            except OSError as error:
                raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
            if not same:
                raise InputError(
                    f"{self._root} holds two versions of {name}: {found[0]} and {other}. "
                    "Give the folder that holds only the original images."
                )
        return found[0] if found else None
