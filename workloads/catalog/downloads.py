"""Downloading a file into the home. It is handed on only if its checksum is the catalog's."""

import hashlib
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from cbm.errors import InputError
from workloads.catalog.schema import Remote
from workloads.storage.hashing import digest
from workloads.storage.home import Home
from workloads.storage.places import without_secrets

MIRROR = "CBMLAB_MIRROR"
_SILENT_SECONDS = 60


def address(remote: Remote) -> str:
    """A mirror holds each file under its original host and path."""
    mirror = os.environ.get(MIRROR)
    if not mirror:
        return remote.url
    if not mirror.startswith(("http://", "https://")):
        raise InputError(f"{MIRROR} is {without_secrets(mirror)!r}. Give an http:// or https:// address, or unset it.")
    return f"{mirror.rstrip('/')}/{remote.url.partition('://')[2]}"


def download_file(remote: Remote) -> str:
    """Where a download waits until it is unpacked. A user may put the file there."""
    return f"downloads/{digest(remote.checksum)}/{remote.name}"


@contextmanager
def downloaded(home: Home, remote: Remote, by_hand: str = "") -> Iterator[Path]:
    """The file, which is deleted once the block has made use of it, and kept if the block fails."""
    name, home = download_file(remote), home.local
    if not home.exists(name):
        url = address(remote)
        by_hand = by_hand or f"Get it yourself and save it as {home.on_disk(name)}"
        with home.publishing(name) as partial:
            cause = _retrieve(url, partial) or _mismatch(partial, remote)
            if cause:
                raise InputError(f"cannot download {without_secrets(url)} ({cause}). {by_hand}, or set {MIRROR}.")
    elif cause := _mismatch(home.on_disk(name), remote):
        raise InputError(f"{home.path(name)} is damaged ({cause}). Delete it, and run the study again.")
    yield home.on_disk(name)
    home.on_disk(name).unlink()


def _retrieve(url: str, path: Path) -> str | None:
    """The cause, if it fails."""
    from torchvision.datasets.utils import download_url  # Takes seconds, which a rerun should not pay.

    print(f"Downloading {without_secrets(url)}", file=sys.stderr, flush=True)
    # torchvision sets no timeout, and a firewall that drops packets would hold the run for ever.
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENT_SECONDS)
    try:
        download_url(url, path.parent, path.name)
    except (OSError, HTTPException, RuntimeError, ValueError) as error:
        return " ".join(str(error).split()) or type(error).__name__
    finally:
        socket.setdefaulttimeout(before)
    return None


def _mismatch(path: Path, remote: Remote) -> str | None:
    return None if has_checksum(path, remote) else f"it is cut short or changed: its checksum is not {remote.checksum}"


def has_checksum(path: Path, remote: Remote) -> bool:
    algorithm, _, expected = remote.checksum.partition(":")
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return found.hexdigest() == expected
