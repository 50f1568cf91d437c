"""Folders that are made once for a home, and that every node needs on its own disk, such as an encoder's."""

import zlib
from collections.abc import Callable
from pathlib import Path

from cbm.errors import Damaged
from workloads.storage.checksums import checked_json, parse_checked
from workloads.storage.home import Home

_CHECKSUMS = ".checksums.json"


def store_folder(home: Home, name: str, fill: Callable[[Path], object]) -> None:
    """Have `fill` make the folder, and store it with its checksums, unless the home has it already."""
    if not home.at(name).has_folder():
        with home.at(f"{name.partition('/')[0]}/.lock").lock():
            if not home.at(name).has_folder():
                with home.at(name).writing_folder() as folder:
                    fill(folder)
                    (folder / _CHECKSUMS).write_text(checked_json({"files": _crc32s(folder)}, "folder"), "utf-8")


def open_folder(home: Home, name: str) -> Path:
    """A stored folder on this machine's disk, checked against its checksums."""
    return home.at(name).folder_on_disk(home.on_disk(name), _is_whole)


def _is_whole(folder: Path) -> bool:
    file = folder / _CHECKSUMS
    try:
        return parse_checked(file, file.read_bytes(), "folder")["files"] == _crc32s(folder)
    except (FileNotFoundError, Damaged):
        return False


def _crc32s(folder: Path) -> dict[str, int]:
    sums = {path.relative_to(folder).as_posix(): 0 for path in folder.rglob("[!.]*") if path.is_file()}
    for name in sums:
        with (folder / name).open("rb") as file:
            while block := file.read(2**22):
                sums[name] = zlib.crc32(block, sums[name])
    return sums
