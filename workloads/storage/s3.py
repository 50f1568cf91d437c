"""Storage on S3 or a compatible server. An `S3Path` also has those methods of `pathlib.Path` that cbmlab needs."""

import errno
import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from cbm.errors import Damaged, InputError
from workloads.storage.disk import DiskPath, node_folder, private_folder, reporting_disk_faults
from workloads.storage.hashing import digest, named
from workloads.storage.interface import Span, State, Storage
from workloads.storage.s3_client import SCHEME, S3Object, client_for
from workloads.storage.s3_lease import Lease

_READ_BYTES, _PART_BYTES = 2**23, 2**25
_MOST_SKIPPED_BYTES = 2**20
"""The largest gap between two ranges that is read through, since that is quicker than another request."""


@dataclass(frozen=True)
class S3Path(S3Object, Storage):
    _tree: "_Tree | None" = field(default=None, compare=False, repr=False)
    """The one listing that answers for all paths under a folder, if this path comes from `listed`."""
    remote = True

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        bucket, _, key = url.removeprefix(SCHEME).partition("/")
        if re.match(r"[^/]*:.*@", url.removeprefix(SCHEME)):
            raise InputError("an s3:// address must not hold credentials. Set them as the AWS command line takes them.")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
            raise InputError(f"{url!r} names no bucket. Give s3://BUCKET/FOLDER.")
        return cls(bucket, key.strip("/"))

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

    def absolute(self, base: Path) -> "S3Path":
        return self

    def as_home(self) -> "S3Path":
        self.is_dir()  # This reports a wrong bucket or wrong credentials, which would later look like a missing file.
        return self

    def working_folder(self) -> Path:
        return node_folder() / "cbmlab-homes" / named(self.name, str(self), os.environ.get("AWS_ENDPOINT_URL"))

    def listed(self) -> "S3Path":
        return S3Path(self.bucket, self.key, _Tree(self))

    def state(self, file: str | None = None) -> State:
        if file:
            return (self / file).state()
        if self._tree is None:
            head = self.request("head_object")
            return State(head["ContentLength"], head["ETag"])
        if found := self._tree.folders.get(self.parent.key, {}).get(self.name):
            return found
        raise FileNotFoundError(errno.ENOENT, "No such object", str(self))

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key and self.state())
        return False

    def is_dir(self) -> bool:
        if self._tree:
            return self.key in self._tree.folders
        return any(self._list(MaxKeys=1))

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def entries(self) -> dict[str, bool]:
        return {name: state is None for name, state in self._children().items()}

    def states(self) -> dict[str, State]:
        return {name: state for name, state in self._children().items() if state}

    def read_range(self, start: int, length: int) -> bytes:
        return self.read_bytes(Range=f"bytes={start}-{start + length - 1}") if length else b""

    def read_into(self, spans: Sequence[Span]) -> bool:
        spans = sorted(spans, key=lambda span: span[0])
        starts = np.array([position for position, _ in spans])
        ends = np.maximum.accumulate([position + len(view) for position, view in spans])
        for group in np.split(np.arange(len(spans)), np.flatnonzero(starts[1:] - ends[:-1] > _MOST_SKIPPED_BYTES) + 1):
            start, length = int(starts[group[0]]), int(ends[group[-1]] - starts[group[0]])
            data = memoryview(self.read_range(start, length))
            if len(data) < length:
                return False
            for position, view in (spans[number] for number in group):
                view[:] = data[position - start : position - start + len(view)]
        return True

    def open(self, mode: str = "rb", buffering: int = _READ_BYTES) -> IO[bytes]:
        assert mode == "rb"
        return io.BufferedReader(_Ranges(self, self.state().size), max(buffering, _READ_BYTES))

    def write_bytes(self, data: bytes) -> None:
        self.request("put_object", Body=data)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        from boto3.s3.transfer import TransferConfig

        parts = TransferConfig(multipart_threshold=_PART_BYTES, multipart_chunksize=_PART_BYTES, max_concurrency=4)
        with reporting_disk_faults(Path(tempfile.gettempdir())), private_folder() as folder:
            yield (file := folder / self.name)
            with file.open("rb") as content:
                self.request("upload_fileobj", Fileobj=content, Config=parts)

    @contextmanager
    def writing_folder(self) -> Iterator[Path]:
        with self._tar.writing() as file, private_folder() as folder:
            yield folder
            with tarfile.open(file, "w") as tar:
                tar.add(folder, ".")

    def has_folder(self) -> bool:
        return self._tar.exists()

    def folder_on_disk(self, copy: Path, is_whole: Callable[[Path], bool]) -> Path:
        own = DiskPath(copy.with_name(f"{copy.name}-{digest(self._tar.state())}"))
        with DiskPath(copy.with_name(".lock")).lock():
            if not is_whole(own.path):
                own.remove()
                with own.writing_folder() as folder, self._tar.open() as file:
                    _unpack(file, folder)
                    if not is_whole(folder):
                        raise Damaged(self._tar, "its files are not those that were stored")
        return own.path

    def remove(self) -> None:
        for key in [self.key] if self.is_file() else [self._prefix + name for name, _ in self._list()]:
            with suppress(FileNotFoundError):
                S3Object(self.bucket, key).request("delete_object")

    def lock(self, busy: str | None = None) -> Lease:
        return Lease(self, busy)

    @property
    def _tar(self) -> "S3Path":
        """The tar file that holds a stored folder. It is one object, so that the folder appears whole."""
        return S3Path(self.bucket, f"{self.key}.tar")

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _children(self) -> dict[str, State | None]:
        if self._tree:
            return self._tree.folders.get(self.key, {})
        return {name.removesuffix("/"): state for name, state in self._list(Delimiter="/") if name}

    def _list(self, **options: Any) -> Iterator[tuple[str, State | None]]:
        """Yield the name and state of each object under this folder. With a `Delimiter`, subfolders come with None."""
        with client_for(self) as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self._prefix, **options)
            for page in pages:
                for found in page.get("Contents", ()):
                    yield found["Key"].removeprefix(self._prefix), State(found["Size"], found["ETag"])
                for found in page.get("CommonPrefixes", ()):
                    yield found["Prefix"].removeprefix(self._prefix), None


def _unpack(file: IO[bytes], folder: Path) -> None:
    """Write a tar's plain files into a folder, and nothing outside it. The caller's checksums reveal any damage."""
    with suppress(tarfile.TarError), tarfile.open(fileobj=file, mode="r|") as tar:
        for member in tar:
            target = (folder / member.name).resolve()
            if member.isfile() and folder.resolve() in target.parents and (content := tar.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)


@dataclass
class _Tree:
    """Everything under a folder, from one listing, so that walking it takes no request for each file."""

    root: S3Path

    @cached_property
    def folders(self) -> dict[str, dict[str, State | None]]:
        """For each folder's key, its files' states by name, and None for each of its subfolders."""
        root = self.root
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
    """A seekable reader of an object. Each read is its own request, so a slow reader holds no connection open."""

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
