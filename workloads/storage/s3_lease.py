"""A lock on S3, which has none: an object that its holder keeps rewriting, and that others may take once it stops."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from cbm.errors import Busy, InputError, Unavailable

if TYPE_CHECKING:
    from workloads.storage.s3 import S3Path

log = logging.getLogger(__name__)

_BEAT_SECONDS, _LEASE_SECONDS = 3.0, 30.0


class Lease:
    def __init__(self, path: "S3Path", busy: str | None) -> None:
        self._path, self._busy, self._token = path, busy, uuid.uuid4().hex.encode()
        self._over, self._lost = threading.Event(), False
        self._beating = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Callable[[], None]:
        seen = None
        while True:
            try:
                found, age = self._path.head()
            except FileNotFoundError:
                found, age = None, float("inf")
            if age > _LEASE_SECONDS and self._write(found and found.stamp):
                self._beating.start()
                return self.check
            if self._busy and found and seen and found != seen:
                raise Busy(self._busy)
            if found and not seen and age > 2 * _BEAT_SECONDS:
                log.warning("%s has gone quiet, and is taken over once %.0f s old.", self._path, _LEASE_SECONDS)
            seen = found
            time.sleep(_BEAT_SECONDS / 3)

    def __exit__(self, *error: object) -> None:
        self._over.set()
        self._beating.join(_BEAT_SECONDS)
        with suppress(Unavailable, InputError):  # It then runs out by itself.
            if self._own_stamp():
                self._path.remove()

    def check(self) -> None:
        if self._lost:
            raise Unavailable(f"another run took {self._path} while this one was cut off. Its finished work is kept.")

    def _beat(self) -> None:
        while not self._lost and not self._over.wait(_BEAT_SECONDS):
            with suppress(Unavailable, InputError):
                if stamp := self._own_stamp():
                    self._write(stamp)
                else:
                    self._lost = True

    def _own_stamp(self) -> str | None:
        with suppress(FileNotFoundError):
            stamp = self._path.state().stamp
            return stamp if self._path.read_bytes().startswith(self._token) else None
        return None

    def _write(self, stamp: str | None) -> bool:
        return self._path.replace_bytes(self._token + uuid.uuid4().hex.encode(), stamp)
