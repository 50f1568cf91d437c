"""Copies of feature files on a node's own disk, up to a size, for a home that is slower to read.

Every epoch reads every row once, so a cache that made room for each new file would copy all the data in
every epoch and gain nothing. Files therefore come in only while there is room, and leave only when they
have lain unused. The rest are read from the home.
"""

import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from cbm.errors import InputError
from workloads.hashing import digest
from workloads.home import Home

_DEFAULT_GB = 50
_IDLE_SECONDS = 3600
_SPARE_BYTES = 2**30


class NodeCache:
    def __init__(self, home: Home, folder: Path | None, limit: float) -> None:
        self._home, self._folder, self._limit = home, folder, limit
        self._copies: dict[str, Path | None] = {}
        self._full = False

    @classmethod
    def of(cls, home: Home) -> "NodeCache":
        """As this node's environment has it. Without CBMLAB_CACHE nothing is copied."""
        folder, size = os.environ.get("CBMLAB_CACHE"), os.environ.get("CBMLAB_CACHE_GB") or _DEFAULT_GB
        with suppress(ValueError):
            if 0 <= float(size) < math.inf:
                # A folder of its own, since whatever is in it may be deleted.
                return cls(home, Path(folder).expanduser() / "cbmlab-features" if folder else None, float(size) * 1e9)
        raise InputError(f"CBMLAB_CACHE_GB is {size!r}. It should be a number of gigabytes, such as {_DEFAULT_GB}.")

    def open(self, name: str) -> int:
        """A descriptor of the home's file, or of its copy."""
        if self._folder and name not in self._copies:
            self._copies[name] = self._admit(self._folder, self._home.path(name))
        if copy := self._copies.get(name):
            with suppress(FileNotFoundError):  # Another trial is still copying it, or it has left.
                os.utime(copy)
                return os.open(copy, os.O_RDONLY)
        return os.open(self._home.path(name), os.O_RDONLY)

    def _admit(self, folder: Path, original: Path) -> Path | None:
        stat = original.stat()
        copy = folder / digest(str(original), stat.st_size, stat.st_mtime_ns)
        partial = copy.with_suffix(".partial")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / ".lock"):
                if copy.exists() or (partial.exists() and not _is_idle(partial.stat())):
                    return copy
                if self._full or not self._make_room(folder, stat.st_size):
                    return None
                with partial.open("wb") as file:
                    file.truncate(stat.st_size)  # Others count it from now on.
            with original.open("rb") as source, partial.open("r+b") as file:
                shutil.copyfileobj(source, file, 2**22)
                file.flush()
                os.fsync(file.fileno())
            with FileLock(folder / ".lock"):
                return partial.replace(copy)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise InputError(
                f"CBMLAB_CACHE cannot take a copy in {folder}: {error.strerror}. Mend or unset it."
            ) from error

    def _make_room(self, folder: Path, size: int) -> bool:
        """A ledger spares counting the files for each new one. It may run high, so a full cache is counted."""
        ledger, spare = folder / ".bytes", shutil.disk_usage(folder).free - _SPARE_BYTES
        used = int(ledger.read_text() or self._limit) if ledger.exists() else self._limit
        if size > min(self._limit - used, spare):
            held = sorted(((path.stat(), path) for path in folder.glob("[!.]*")), key=lambda entry: entry[0].st_mtime)
            used = sum(stat.st_size for stat, _ in held)
            for stat, path in held:
                if size <= min(self._limit - used, spare) or not _is_idle(stat):
                    break
                path.unlink()
                used, spare = used - stat.st_size, spare + stat.st_size
        self._full = size > min(self._limit - used, spare)
        ledger.write_text(str(int(used if self._full else used + size)))
        return not self._full


def _is_idle(stat: os.stat_result) -> bool:
    return time.time() - stat.st_mtime > _IDLE_SECONDS
