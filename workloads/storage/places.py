"""A file or folder, on this machine or on S3. `storage` is the one place that tells the two apart."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cbm.errors import InputError, without_secrets
from workloads.storage.disk import DiskPath
from workloads.storage.interface import Storage
from workloads.storage.s3 import S3Path
from workloads.storage.s3_client import SCHEME

Place = Path | S3Path
_ADDED = re.compile(
    r"__MACOSX|PaxHeaders?(\.\w+)?|@eaDir|@__thumb|@tmp|[@#]recycle|[#~]snapshot|@Recently-Snapshot|\$RECYCLE\.BIN"
    r"|System Volume Information|Network Trash Folder|lost\+found|__pycache__",
    re.IGNORECASE,
)


def place(given: str | os.PathLike[str]) -> Place:
    text = os.fspath(given)
    if text.startswith(SCHEME):
        return S3Path.parse(text)
    if re.match(r"\w+://", text):
        raise InputError(f"{without_secrets(text)!r} is neither a path nor an s3:// address.")
    return Path(text).expanduser()


def storage(found: Place) -> Storage:
    return DiskPath(found) if isinstance(found, Path) else found


def source(given: str) -> Place:
    """Parse the path or address of a source, which will be walked and must not change meanwhile."""
    return storage(place(given)).listed()


def scan(folder: Place) -> dict[str, bool]:
    """A folder's names in order, without hidden ones, and whether each is a folder."""
    found = storage(folder).entries()
    return {name: found[name] for name in sorted(found) if not is_hidden(name)}


def is_hidden(name: str) -> bool:
    """Whether a name starts with a dot, or is one that a system, a file server or an archiver adds."""
    return name.startswith(".") or bool(_ADDED.fullmatch(name))


@contextmanager
def reading() -> Iterator[None]:
    """Turn an OSError into an InputError that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
