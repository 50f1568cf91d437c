"""Unpacking tar and zip files. Only regular files are written, and only inside the folder that is given."""

import re
import shutil
import stat
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from cbm.errors import InputError, Unavailable
from workloads.parsing import tars
from workloads.storage import Place, storage

_DAMAGE = (*tars.DAMAGE, zipfile.BadZipFile, RuntimeError, ValueError)


def unpack(archive: Place, folder: Path, inner: re.Pattern[str] | None, advance: Callable[[int], None]) -> None:
    """Unpack an archive into a folder, calling `advance` with the bytes read.

    Members whose names match `inner` are archives too, and each becomes a folder.
    """
    done = 0
    try:
        with archive.open("rb") as file:
            for name, size, member in _members(file):
                target = folder / _confined(archive, name)
                nested = inner and inner.fullmatch(target.name) and target.name != archive.name
                if not nested:
                    tars.check_size(archive, name, size)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(member, copy)
                if nested:
                    unpack(target, target.with_suffix(""), inner, lambda count: None)
                    target.unlink()
                advance(file.tell() - done)
                done = file.tell()
            advance(storage(archive).state().size - done)
    except (InputError, Unavailable):
        raise
    except (*_DAMAGE, OSError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(
            f"cannot unpack {archive} ({cause}). Give a whole tar or zip file, or unpack it and give the folder."
        ) from error


def _members(file: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    # By its first bytes, since a tar that ends in a zip would pass for one.
    is_zip = file.read(4) == b"PK\x03\x04"
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as zipped:
            for info in zipped.infolist():
                if not info.is_dir() and not stat.S_ISLNK(info.external_attr >> 16):
                    with zipped.open(info) as member:
                        yield info.filename, info.file_size, member
        return
    yield from ((member.name, member.size, content) for member, content in tars.members(file))


def _confined(archive: Place, name: str) -> Path:
    path = Path(*PurePosixPath(name.replace("\\", "/")).parts)
    if path.anchor or ".." in path.parts or not path.parts:
        raise InputError(f"{archive} holds {name!a}, which would lie outside its folder. Get the publisher's archive.")
    return path
