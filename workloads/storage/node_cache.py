"""Copies of feature files on a node's own disk, up to a size, for a home that is slower to read.

Every epoch reads every row once, so a cache that made room for each new file would copy all the data in
every epoch and gain nothing. Files therefore come in only while there is room, and leave only when they
have lain unused. The rest are read from the home.
"""

import fcntl
import math
import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from cbm.errors import InputError
from workloads.storage.disk import node_folder
from workloads.storage.hashing import digest
from workloads.storage.home import Home
from workloads.storage.interface import State
from workloads.storage.places import Place

_DEFAULT_GB = 50
_IDLE_SECONDS = 3600
_SPARE_BYTES = 2**30
_LARGE_BYTES, _SHARE_OF_LARGE = 2**24, 0.8
"""Large files (tokens) may fill only this share. The rest is for vectors, whose rows are too small to fetch singly."""


class NodeCache:
    def __init__(self, folder: Path | None, limit: float) -> None:
        self._folder, self._limit = folder, limit
        self._copies: dict[Place, Path | None] = {}
        self._full = False

    @classmethod
    def of(cls, home: Home) -> "NodeCache":
        """The cache that this node's environment sets up. A home on a disk is cached only if CBMLAB_CACHE is set."""
        wanted, size = home.remote or os.environ.get("CBMLAB_CACHE"), os.environ.get("CBMLAB_CACHE_GB") or _DEFAULT_GB
        with suppress(ValueError):
            if 0 <= float(size) < math.inf:
                # A folder of its own, since whatever is in it may be deleted.
                return cls(node_folder() / "cbmlab-features" if wanted else None, float(size) * 1e9)
        raise InputError(f"CBMLAB_CACHE_GB is {size!r}. It should be a number of gigabytes, such as {_DEFAULT_GB}.")

    def copy(self, original: Place, state: State) -> Path | None:
        """The path of a file's cached copy, or None if it gets none. The copy may be unfinished, or evicted since."""
        if self._folder and original not in self._copies:
            self._copies[original] = self._admit(self._folder, original, state)
        if copy := self._copies.get(original):
            with suppress(FileNotFoundError):
                os.utime(copy)
        return copy

    def _admit(self, folder: Path, original: Place, state: State) -> Path | None:
        copy = folder / digest(str(original), state)
        partial = copy.with_suffix(".partial")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with ExitStack() as copying:
                with FileLock(folder / ".lock"):
                    if copy.exists() or _is_being_written(partial):
                        return copy
                    partial.unlink(missing_ok=True)  # A killed process may have left it.
                    if self._full or not self._make_room(folder, state.size):
                        return None
                    fcntl.flock(file := copying.enter_context(partial.open("wb")), fcntl.LOCK_EX)
                    file.truncate(state.size)  # Other processes now count its whole size.
                with original.open("rb") as source:
                    shutil.copyfileobj(source, file, 2**23)
                file.flush()
                with FileLock(folder / ".lock"):
                    return partial.replace(copy)
        except BaseException as error:
            with suppress(OSError):
                partial.unlink()
            if isinstance(error, OSError) and error.filename != str(original):
                cause = f"CBMLAB_CACHE cannot take a copy in {folder}: {error.strerror}. Give it another folder."
                raise InputError(cause) from error
            raise

    def _make_room(self, folder: Path, size: int) -> bool:
        """Evict idle files until `size` more bytes fit, and return whether they do."""
        limit = self._limit * (_SHARE_OF_LARGE if size > _LARGE_BYTES else 1)
        # A ledger saves measuring all files for each new one. It may be too high, so a full cache is measured again.
        ledger, spare = folder / ".bytes", shutil.disk_usage(folder).free - _SPARE_BYTES
        used = int(ledger.read_text() or limit) if ledger.exists() else limit
        if size > min(limit - used, spare):
            held = sorted(((path.stat(), path) for path in folder.glob("[!.]*")), key=lambda entry: entry[0].st_mtime)
            used = sum(stat.st_size for stat, _ in held)
            for stat, path in held:
                if size <= min(limit - used, spare) or not _is_idle(stat):
                    break
                path.unlink()
                used, spare = used - stat.st_size, spare + stat.st_size
        self._full = size > min(limit - used, spare)
        ledger.write_text(str(int(used if self._full else used + size)))
        return not self._full


def _is_being_written(partial: Path) -> bool:
    try:
        with suppress(FileNotFoundError), partial.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _is_idle(stat: os.stat_result) -> bool:
    return time.time() - stat.st_mtime > _IDLE_SECONDS
