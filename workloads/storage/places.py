"""A file or folder, on this machine or on S3."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cbm.errors import InputError
from workloads.storage.s3 import SCHEME, S3Path, State

Place = Path | S3Path


def place(given: str | os.PathLike[str]) -> Place:
    text = os.fspath(given)
    if text.startswith(SCHEME):
        return S3Path.parse(text)
    if re.match(r"\w+://", text):
        raise InputError(f"{without_secrets(text)!r} is neither a path nor an s3:// address.")
    return Path(text).expanduser()


def source(given: str) -> Place:
    """A place that will be walked, and does not change meanwhile."""
    found = place(given)
    return found.listed() if isinstance(found, S3Path) else found


def without_secrets(url: str) -> str:
    return re.sub(r"://.*@", "://", url).partition("?")[0]


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error


def scan(folder: Place) -> dict[str, bool]:
    """What it holds, by name and in order, and whether each is a folder. Hidden things are left out."""
    if isinstance(folder, S3Path):
        found = {name: state is None for name, state in folder.children().items()}
    else:
        with os.scandir(folder) as entries:
            found = {entry.name: entry.is_dir() for entry in entries}
    return {name: found[name] for name in sorted(found) if not name.startswith(".") and name != "__MACOSX"}


def state(folder: Place, file: str | None = None) -> State:
    """Of a file, or of one that is named within a folder. A Path for each of a million images would take too long."""
    if isinstance(folder, S3Path):
        return (folder / file if file else folder).state()
    stat = os.stat(f"{folder}{os.sep}{file}" if file else folder)  # noqa: PTH116
    # The change time cannot be set back, as the modification time can.
    return State(stat.st_size, f"{stat.st_mtime_ns} {stat.st_ctime_ns}")


def read_range(file: Place, start: int, length: int) -> bytes:
    if isinstance(file, S3Path):
        return file.read_range(start, length)
    with file.open("rb") as content:
        content.seek(start)
        return content.read(length)


def remove(found: Place) -> None:
    """A file or a folder, if there is one."""
    if isinstance(found, S3Path):
        found.unlink() if found.is_file() else found.remove_folder()
    elif found.is_dir():
        shutil.rmtree(found, ignore_errors=True)
    else:
        found.unlink(missing_ok=True)
