"""A lock on S3. It is an object that its holder keeps rewriting, and that another run may take once that stops."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from cbm.errors import Busy, InputError, Unavailable
from workloads.storage.s3_client import S3Object

log = logging.getLogger(__name__)

_BEAT_SECONDS, _LEASE_SECONDS = 3.0, 30.0


class Lease:
    def __init__(self, path: S3Object, busy: str | None) -> None:
        self._path, self._busy, self._token = path, busy, uuid.uuid4().hex.encode()
        self._over, self._lost = threading.Event(), False
        self._beating = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Callable[[], None]:
        seen = None
        while True:
            found, age = self._stamp_and_age()
            if age > _LEASE_SECONDS and self._write(found):
                self._beating.start()
                return self.check
            if self._busy and found and seen and found != seen:
                raise Busy(self._busy)
            if found and not seen and age > 2 * _BEAT_SECONDS:
                log.warning("The holder of %s is silent. It loses that lock after %.0f s.", self._path, _LEASE_SECONDS)
            seen = found
            time.sleep(_BEAT_SECONDS / 3)

    def __exit__(self, *error: object) -> None:
        self._over.set()
        self._beating.join(_BEAT_SECONDS)
        with suppress(Unavailable, InputError, FileNotFoundError):  # A lease that is not deleted expires by itself.
            if self._own_stamp():
                self._path.request("delete_object")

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

    def _stamp_and_age(self) -> tuple[str | None, float]:
        """The object's ETag, and its age in seconds by the server's clock. A missing object is infinitely old."""
        with suppress(FileNotFoundError):
            head = self._path.request("head_object")
            now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
            return head["ETag"], (now - head["LastModified"]).total_seconds()
        return None, float("inf")

    def _own_stamp(self) -> str | None:
        stamp, _ = self._stamp_and_age()
        with suppress(FileNotFoundError):
            return stamp if self._path.read_bytes().startswith(self._token) else None
        return None

    def _write(self, stamp: str | None) -> bool:
        """Write the object only if it has this stamp, or for None only if it is missing. Returns whether it wrote."""
        condition = {"IfMatch": stamp} if stamp else {"IfNoneMatch": "*"}
        with suppress(FileExistsError, FileNotFoundError):
            return bool(self._path.request("put_object", Body=self._token + uuid.uuid4().hex.encode(), **condition))
        return False
