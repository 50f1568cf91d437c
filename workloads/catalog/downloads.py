"""Downloading a file into the home. It is handed on only if its checksum is the catalog's."""

import os
import sys
from pathlib import Path

import pooch

from cbm.errors import InputError, without_secrets
from workloads.catalog.schema import Remote
from workloads.storage import Home, digest, storage

MIRROR = "CBMLAB_MIRROR"
_SILENT_SECONDS = 60


def address(remote: Remote) -> str:
    """The URL to download from: the original, or the mirror's, which has each file under its host and path."""
    mirror = os.environ.get(MIRROR)
    if not mirror:
        return remote.url
    if not mirror.startswith(("http://", "https://")):
        raise InputError(f"{MIRROR} is {without_secrets(mirror)!r}. Give an http:// or https:// address, or unset it.")
    return f"{mirror.rstrip('/')}/{remote.url.partition('://')[2]}"


def download_file(remote: Remote) -> str:
    """The name in the home where a download waits until it is unpacked. A user may put the file there."""
    return f"downloads/{digest(remote.checksum)}/{remote.name}"


def download(home: Home, remote: Remote, by_hand: str = "") -> Path:
    """Download a file unless the home has it, and return its path. It stays until `remove_download`."""
    path, url = home.on_disk(download_file(remote)), address(remote)
    if not path.exists():
        print(f"Downloading {without_secrets(url)}", file=sys.stderr, flush=True)
        try:
            with storage(path).writing() as partial:
                pooch.HTTPDownloader(progressbar=True, timeout=_SILENT_SECONDS, chunk_size=2**20)(url, partial, None)
                if not has_checksum(partial, remote):
                    raise OSError(f"it is cut short or changed: its checksum is not {remote.checksum}")
        except OSError as error:
            cause = without_secrets(" ".join(str(error).split()))
            by_hand = by_hand or f"Get it yourself and save it as {path}"
            raise InputError(f"cannot download {without_secrets(url)} ({cause}). {by_hand}, or set {MIRROR}.") from None
    elif not has_checksum(path, remote):
        raise InputError(f"{path} is damaged (its checksum is not {remote.checksum}). Delete it, and run it again.")
    return path


def remove_download(home: Home, remote: Remote) -> None:
    """Delete a download whose content is stored, also one that a killed run left behind."""
    if home.exists(download_file(remote)):
        home.at(download_file(remote)).remove()


def has_checksum(path: Path, remote: Remote) -> bool:
    algorithm, _, expected = remote.checksum.partition(":")
    return pooch.file_hash(path, algorithm) == expected
