"""Storage on a disk that this machine mounts."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cbm.errors import Busy, Damaged, InputError, Unavailable
from workloads.storage.interface import Span, State, Storage

_FAILING = (errno.EIO, errno.ESTALE)


@dataclass(frozen=True)
class DiskPath(Storage):
    path: Path
    remote = False

    def absolute(self, base: Path) -> Path:
        return Path(os.path.normpath(base / self.path))

    def as_home(self) -> Path:
        root = self.path.resolve()
        if not (existing := nearest_existing(root)).is_dir():
            raise InputError(f"the home {root} cannot be a folder, because {existing} is a file.")
        return root

    def listed(self) -> Path:
        return self.path

    working_folder = listed

    def entries(self) -> dict[str, bool]:
        with os.scandir(self.path) as entries:
            return {entry.name: entry.is_dir() for entry in entries if not entry.name.startswith(".")}

    def state(self, file: str | None = None) -> State:
        stat = os.stat(f"{self.path}{os.sep}{file}" if file else self.path)  # noqa: PTH116 - a million Paths are slow.
        # The change time cannot be set back, as the modification time can.
        return State(stat.st_size, f"{stat.st_mtime_ns} {stat.st_ctime_ns}")

    def read_range(self, start: int, length: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    def read_into(self, spans: Sequence[Span]) -> bool:
        with self.path.open("rb", buffering=0) as file:
            for position, left in spans:
                while len(left):
                    if not (count := os.preadv(file.fileno(), [left], position)):
                        return False
                    left, position = left[count:], position + count
        return True

    @contextmanager
    def writing(self) -> Iterator[Path]:
        partial = self.path.with_name(_partial_name())
        with reporting_disk_faults(self.path.parent):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield partial
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def writing_folder(self) -> Iterator[Path]:
        try:
            with reporting_disk_faults(self.path.parent), private_folder(self.path.parent) as private:
                (partial := private / "folder").mkdir()
                yield partial
                partial.rename(self.path)
        except OSError:
            if not self.has_folder():  # If another run stored it first, that one stays.
                raise

    def has_folder(self) -> bool:
        return self.path.exists()

    def folder_on_disk(self, copy: Path, is_whole: Callable[[Path], bool]) -> Path:
        if not is_whole(self.path):
            raise Damaged(self.path, "its files are not those that were stored")
        return self.path

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if self.path.is_dir() and not self.path.is_symlink():
                # It loses its name first, since a folder that was half removed would pass for a whole one.
                shutil.rmtree(self.path.rename(self.path.with_name(_partial_name())), ignore_errors=True)
            else:
                self.path.unlink()

    @contextmanager
    def lock(self, busy: str | None = None) -> Iterator[Callable[[], None]]:
        try:
            with reporting_disk_faults(self.path.parent):
                held = FileLock(self.path).acquire(timeout=0 if busy else -1)
        except Timeout as error:
            raise Busy(busy) from error
        with held:
            yield lambda: None  # A lock on a disk cannot be lost while its process lives.


def _partial_name() -> str:
    return f".{uuid.uuid4().hex}.partial"


@contextmanager
def private_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a temporary folder, in `parent` if given, after removing those that killed runs have left there."""
    parent = parent or Path(tempfile.gettempdir())
    remove_abandoned_folders(parent)
    lock = parent / f".cbmlab{_partial_name()}.lock"
    with FileLock(lock):
        try:
            lock.with_suffix("").mkdir(mode=0o700)
            yield lock.with_suffix("")
        finally:
            _remove_with_folder(lock)


def remove_abandoned_folders(parent: Path) -> None:
    """Remove the private folders in `parent` whose process has died."""
    for lock in list(parent.glob(".cbmlab.*.partial.lock")):
        with suppress(OSError), FileLock(lock, timeout=0):
            _remove_with_folder(lock)


def _remove_with_folder(lock: Path) -> None:
    with suppress(OSError):  # The lock goes last, so that what cannot be removed now is found again.
        with suppress(FileNotFoundError):
            shutil.rmtree(lock.with_suffix(""))
        lock.unlink()


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def node_folder() -> Path:
    """This machine's cache folder, for what a home on S3 cannot hold."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cbmlab")
    return Path(os.environ.get("CBMLAB_CACHE") or default).expanduser()


@contextmanager
def reporting_disk_faults(folder: Path) -> Iterator[None]:
    """Turn a full, read-only or failing disk into an error that names it. safetensors and SQLite give no errno."""
    try:
        yield
    except (InputError, Unavailable):
        raise
    except Exception as error:
        words = ("No space left on device", "Disk quota exceeded", "database or disk is full")
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(word in str(error) for word in words):
            disk = next(above for above in (folder, *folder.absolute().parents) if above.is_mount())
            raise InputError(
                f"the disk of {disk} is full. Finished work is kept: free some space, and run the same command again."
            ) from error
        if getattr(error, "errno", None) in (errno.EROFS, errno.EACCES) and not os.access(
            nearest_existing(folder), os.W_OK
        ):
            raise InputError(
                f"{folder} is read-only. Its results can be read, but this command needs a --home that it can write to."
            ) from error
        if cause := next((os.strerror(one) for one in _FAILING if os.strerror(one) in str(error)), None):
            raise Unavailable(
                f"a write to {folder} failed ({cause}). Finished work is kept: run the same command again."
            ) from error
        raise
