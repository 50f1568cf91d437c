"""Finding files by name in a publisher's folder, however deep it was unpacked."""

from collections import defaultdict
from collections.abc import Iterator

from cbm.errors import InputError
from workloads.storage import Place, scan
from workloads.storage.places import reading

_DEEPEST = 6


def walk(root: Place, folder: str = "", depth: int = 0) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder's relative path (empty, or ending in a slash) and its files' names. Follows links."""
    with reading():
        entries = scan(root / folder)
    yield folder, [name for name, is_folder in entries.items() if not is_folder]
    folders = [name for name, is_folder in entries.items() if is_folder and name != "lost+found"]
    for name in folders if depth < _DEEPEST else []:
        yield from walk(root, f"{folder}{name}/", depth + 1)


class Index:
    """An index of the files under a folder, by file name."""

    def __init__(self, root: Place) -> None:
        self._root = root
        self._folders: dict[str, list[str]] = defaultdict(list)

    @classmethod
    def of(cls, root: Place) -> "Index":
        index = cls(root)
        for folder, names in walk(root):
            index.add(folder, names)
        return index

    def add(self, folder: str, names: list[str]) -> None:
        for name in names:
            self._folders[name].append(folder)

    def find(self, ending: str) -> str | None:
        """The file whose path has this ending, if any. Identical copies count as one; differing ones raise an error."""
        name = ending.rpartition("/")[2]
        found = [folder + name for folder in self._folders.get(name, []) if f"/{folder}{name}".endswith(f"/{ending}")]
        for other in found[1:]:
            with reading():
                same = (self._root / found[0]).read_bytes() == (self._root / other).read_bytes()
            if not same:
                raise InputError(
                    f"{self._root} holds two versions of {name}: {found[0]} and {other}. "
                    "Give the folder that holds only the original images."
                )
        return found[0] if found else None
