"""Objects on S3, or on any endpoint that speaks it, with the part of `pathlib.Path` that cbmlab reads by.

The endpoint, region and credentials come from boto3's usual variables and files. No error here quotes the
server's own words, which can hold a key.
"""

import errno
import io
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from cbm.errors import InputError, Unavailable

SCHEME = "s3://"
_TRIES, _BODY_TRIES, _CONNECTIONS = 10, 5, 64
_READ_BYTES, _PART_BYTES = 2**23, 2**25


class State(NamedTuple):
    size: int
    stamp: str
    """Changes whenever the content does."""


@dataclass(frozen=True)
class S3Path:
    bucket: str
    key: str
    """With no slash at either end."""
    _tree: "_Tree | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        bucket, _, key = url.removeprefix(SCHEME).partition("/")
        if re.match(r"[^/]*:.*@", url.removeprefix(SCHEME)):
            raise InputError("an s3:// address must not hold credentials. Set them as the AWS command line takes them.")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
            raise InputError(f"{url!r} names no bucket. Give s3://BUCKET/FOLDER.")
        return cls(bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, f"{self.key}/{name}".strip("/"), self._tree)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2] or self.bucket

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def listed(self) -> "S3Path":
        """The same place, with all that lies under it listed once, when that is first asked about."""
        return S3Path(self.bucket, self.key, _Tree(self))

    def state(self) -> State:
        if self._tree is None:
            return self.head()[0]
        if found := self._tree.folders.get(self.parent.key, {}).get(self.name):
            return found
        raise FileNotFoundError(errno.ENOENT, "No such object", str(self))

    def head(self) -> tuple[State, float]:
        """With its age in seconds, by the server's clock alone."""
        found = self._call("head_object", Key=self.key)
        now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
        return State(found["ContentLength"], found["ETag"]), (now - found["LastModified"]).total_seconds()

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key and self.state())
        return False

    def is_dir(self) -> bool:
        if self._tree:
            return self.key in self._tree.folders
        return bool(self._call("list_objects_v2", Prefix=self._prefix, MaxKeys=1).get("Contents"))

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def children(self) -> dict[str, State | None]:
        """By name. A folder has no state."""
        if self._tree:
            return self._tree.folders.get(self.key, {})
        return {name.removesuffix("/"): state for name, state in self._list(Delimiter="/") if name}

    def read_bytes(self) -> bytes:
        return self._get()

    def read_range(self, start: int, length: int) -> bytes:
        """Fewer bytes if the object ends first."""
        return self._get(Range=f"bytes={start}-{start + length - 1}") if length else b""

    def open(self, mode: str = "rb", buffering: int = _READ_BYTES) -> IO[bytes]:
        assert mode == "rb"
        return io.BufferedReader(_Ranges(self, self.state().size), max(buffering, _READ_BYTES))

    def write_bytes(self, data: bytes) -> None:
        self._call("put_object", Key=self.key, Body=data)

    def replace_bytes(self, data: bytes, stamp: str | None) -> bool:
        """Write only if the object has that stamp, or with None if there is no object."""
        condition = {"IfMatch": stamp} if stamp else {"IfNoneMatch": "*"}
        with suppress(FileExistsError, FileNotFoundError):
            return bool(self._call("put_object", Key=self.key, Body=data, **condition))
        return False

    def upload(self, file: Path) -> None:
        """In parts if it is large. It appears whole or not at all."""
        from boto3.s3.transfer import TransferConfig

        parts = TransferConfig(multipart_threshold=_PART_BYTES, multipart_chunksize=_PART_BYTES, max_concurrency=4)
        with file.open("rb") as content:
            self._call("upload_fileobj", Fileobj=content, Key=self.key, Config=parts)

    def unlink(self) -> None:
        with suppress(FileNotFoundError):
            self._call("delete_object", Key=self.key)

    def remove_folder(self) -> None:
        for name, _ in list(self._list()):
            self._call("delete_object", Key=self._prefix + name)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _list(self, **options: str) -> Iterator[tuple[str, State | None]]:
        while True:
            page, cut = self._call("list_objects_v2", Prefix=self._prefix, **options), len(self._prefix)
            yield from ((found["Key"][cut:], State(found["Size"], found["ETag"])) for found in page.get("Contents", ()))
            yield from ((found["Prefix"][cut:], None) for found in page.get("CommonPrefixes", ()))
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _get(self, **options: str) -> bytes:
        """boto3 tries a request again, but not a body that breaks off."""
        from botocore.exceptions import BotoCoreError

        for attempt in range(_BODY_TRIES):
            try:
                body = self._call("get_object", Key=self.key, **options)["Body"]
            except EOFError:
                return b""
            with suppress(BotoCoreError), body:
                return body.read()
            time.sleep(0.1 * 2**attempt)
        raise Unavailable(f"the download of {self} broke off {_BODY_TRIES} times. Run the same command again.")

    def _call(self, operation: str, **arguments: Any) -> Any:
        with _translated(self):
            settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
            return getattr(_client(os.getpid(), settings), operation)(Bucket=self.bucket, **arguments)


class _Tree:
    def __init__(self, root: S3Path) -> None:
        self._root = root

    @cached_property
    def folders(self) -> dict[str, dict[str, State | None]]:
        root = self._root
        if root.is_file():
            return {root.parent.key: {root.name: root.state()}}
        folders: dict[str, dict[str, State | None]] = {}
        for path, state in root._list():
            *inner, name = path.split("/")  # A key that ends in a slash only marks a folder.
            if "" in inner:
                raise InputError(f"{root}/{path} has two slashes in a row. Rename it.")
            folder = root.key
            for part in inner:
                folders.setdefault(folder, {})[part] = None
                folder = f"{folder}/{part}" if folder else part
            folders.setdefault(folder, {}).update({name: state} if name else {})
        return folders


class _Ranges(io.RawIOBase):
    """Each read is a request of its own, so a slow reader holds no connection open."""

    def __init__(self, path: S3Path, size: int) -> None:
        self._path, self._size, self._position = path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        data = self._path.read_range(self._position, max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def keep_boto_local() -> None:
    """Lacking keys, boto3 asks EC2's metadata address for some. Only an EC2 instance has reason to."""
    with suppress(OSError):
        if "Amazon EC2" in Path("/sys/class/dmi/id/sys_vendor").read_text():
            return
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


@lru_cache(maxsize=1)
def _client(process: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """A client must not cross a fork, nor outlive the variables that it was made from."""
    import boto3
    from botocore.config import Config

    keep_boto_local()
    attempts = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": _TRIES}
    config = Config(
        retries={"mode": "standard", **attempts},
        connect_timeout=10,
        max_pool_connections=_CONNECTIONS,
        # Many endpoints refuse AWS's newer checksums, and cbmlab's files carry their own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=config)


@contextmanager
def _translated(path: S3Path) -> Iterator[None]:
    from botocore import exceptions

    again = "Finished work is kept: run the same command again once it does."
    try:
        yield
    except exceptions.ClientError as error:
        code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
        if code == "NoSuchBucket":
            raise InputError(f"there is no bucket {path.bucket!r}. Create it, or check AWS_ENDPOINT_URL.") from None
        if status == 404:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(path)) from None
        if status in (409, 412):
            raise FileExistsError(errno.EEXIST, "Another writer came first", str(path)) from None
        if status == 416:
            raise EOFError from None
        if status in (301, 400, 401, 403) and code != "RequestTimeout":
            raise InputError(
                f"S3 refuses {path} ({code}). Check the credentials, their rights and the region."
            ) from None
        raise Unavailable(f"S3 does not serve {path} ({code}). {again}") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise Unavailable(f"S3 does not answer for {path} ({type(error).__name__}). {again}") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise InputError(
            f"boto3 is not set up for {path} ({type(error).__name__}). Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY "
            "or AWS_PROFILE, and for an endpoint other than AWS's, AWS_ENDPOINT_URL."
        ) from None
