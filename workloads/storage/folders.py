"""Folders that are made once for a home, and that every node needs on its own disk, such as an encoder's.

On S3 such a folder is one tar file, so that it appears whole.
"""

import tarfile
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

from cbm.errors import Damaged
from workloads.storage.checksums import checked_json, parse_checked
from workloads.storage.hashing import digest
from workloads.storage.home import Home, reporting_full_disk
from workloads.storage.locks import locked
from workloads.storage.places import state

_CHECKSUMS = ".checksums.json"


def has_folder(home: Home, name: str) -> bool:
    return home.exists(f"{name}.tar" if home.remote else name)


def store_folder(home: Home, name: str, fill: Callable[[Path], None]) -> None:
    def make(folder: Path) -> None:
        fill(folder)
        (folder / _CHECKSUMS).write_text(checked_json({"files": _checksums(folder)}), encoding="utf-8")

    if has_folder(home, name):
        return
    with locked(home, _lock(name)):
        if has_folder(home, name):
            return
        if not home.remote:
            with home.publishing_folder(name) as folder:
                make(folder)
            return
        with reporting_full_disk(tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="cbmlab-") as made:
            make(Path(made))
            with home.publishing(f"{name}.tar") as packed, tarfile.open(packed, "w") as tar:
                tar.add(made, ".")


def open_folder(home: Home, name: str) -> Path:
    """It is checked each time."""
    if not home.remote:
        if not _is_whole(home.on_disk(name)):
            raise home.damaged(name, "its files are not those that were stored")
        return home.on_disk(name)
    packed = home.path(f"{name}.tar")
    own = f"{name}-{digest(state(packed))}"
    with locked(home.local, _lock(name)):
        if not _is_whole(home.on_disk(own)):
            home.local.remove(own)
            with home.publishing_folder(own) as folder, packed.open("rb") as file:
                try:
                    with tarfile.open(fileobj=file, mode="r|") as tar:
                        tar.extractall(folder, filter="data")
                except tarfile.TarError as error:
                    raise Damaged(packed, error) from error
                if not _is_whole(folder):
                    raise Damaged(packed, "its files are not those that were stored")
    return home.on_disk(own)


def _lock(name: str) -> str:
    return f"{name.partition('/')[0]}/.lock"


def _is_whole(folder: Path) -> bool:
    try:
        return parse_checked(folder / _CHECKSUMS, (folder / _CHECKSUMS).read_bytes())["files"] == _checksums(folder)
    except (FileNotFoundError, Damaged):
        return False


def _checksums(folder: Path) -> dict[str, int]:
    sums = {path.relative_to(folder).as_posix(): 0 for path in folder.rglob("[!.]*") if path.is_file()}
    for name in sums:
        with (folder / name).open("rb") as file:
            while block := file.read(2**22):
                sums[name] = zlib.crc32(block, sums[name])
    return sums
