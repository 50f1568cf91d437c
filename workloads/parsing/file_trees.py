"""Walking a folder that a user gives."""

import mimetypes
import os
import unicodedata
from collections.abc import Iterable, Iterator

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


def files_under(root: Place) -> list[str]:
    """The relative path of every file that `walk` finds."""
    return [folder + name for folder, names in walk(root) for name in names]


def check_links(folder: Place, files: Iterable[str]) -> None:
    """Refuse a broken link among a folder's files, as it may have led to a folder. One with a known suffix passes."""
    for name in files:
        if mimetypes.guess_type(name)[0] is None and not (folder / name).exists():
            raise InputError(f"{folder / name} is a broken link, which may have led to images. Mend or remove it.")


def plain(path: str) -> str:
    """A name or path in one Unicode form and without spaces around its parts, so that look-alikes are equal."""
    return "/".join(part.strip() for part in unicodedata.normalize("NFC", path).split("/"))
