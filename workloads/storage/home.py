"""The home: the folder or bucket that holds all that is kept. Each file in it appears whole or not at all."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from cbm.errors import Damaged, InputError
from workloads.storage.checksums import checked_json, checksums, parse_checked, read_header
from workloads.storage.hashing import named
from workloads.storage.places import Place, place, remove, scan, state
from workloads.storage.s3 import S3Path, State

READERS = 16
"""Threads for many small reads, each of which waits on a network."""


class Value(BaseModel):
    """A frozen value that travels as JSON, to the home or to a worker."""

    model_config = ConfigDict(frozen=True, extra="forbid")


V = TypeVar("V", bound=Value)


def node_folder() -> Path:
    """Where this machine keeps what a home on S3 cannot hold for it."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cbmlab")
    return Path(os.environ.get("CBMLAB_CACHE") or default).expanduser()


@dataclass(frozen=True)
class Home:
    """Files are named by relative paths with forward slashes."""

    root: Place

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        root = place(given or os.environ.get("CBMLAB_HOME") or "~/.cbmlab")
        if isinstance(root, S3Path):
            root.is_dir()  # A wrong bucket or key shows now, and not as a missing file.
            return cls(root)
        root = root.resolve()
        existing = next(folder for folder in (root, *root.parents) if folder.exists())
        if not existing.is_dir():
            raise InputError(f"the home {root} cannot be a folder, because {existing} is a file.")
        return cls(root)

    @property
    def remote(self) -> bool:
        return isinstance(self.root, S3Path)

    @property
    def local(self) -> "Home":
        """For what has to be on a disk, such as downloads: the home itself, or else this machine's part of it."""
        if not self.remote:
            return self
        name = named(self.root.name, str(self.root), os.environ.get("AWS_ENDPOINT_URL"))
        return Home(node_folder() / "cbmlab-homes" / name)

    def path(self, name: str) -> Place:
        return self.root / name

    def on_disk(self, name: str) -> Path:
        """A path in `local`."""
        return Path(str(self.local.root), name)

    def exists(self, name: str) -> bool:
        return self.path(name).exists()

    def names(self, folder: str) -> list[str]:
        """What a folder holds, without the files that are still being written."""
        with suppress(FileNotFoundError):
            return [f"{folder}/{name}" for name in scan(self.path(folder))]
        return []

    def files(self, folder: str) -> dict[str, State]:
        """The same for a folder of files, with their sizes."""
        path = self.path(folder)
        if isinstance(path, S3Path):
            return {f"{folder}/{name}": found for name, found in sorted(path.children().items()) if found}
        return {name: state(self.root, name) for name in self.names(folder)}

    def remove(self, name: str) -> None:
        remove(self.path(name))

    @contextmanager
    def publishing(self, name: str) -> Iterator[Path]:
        """Give a temporary path, which takes the name once the block has filled it."""
        final = self.path(name)
        if isinstance(final, S3Path):
            with reporting_full_disk(tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="cbmlab-") as folder:
                yield Path(folder, final.name)
                final.upload(Path(folder, final.name))
            return
        partial = final.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with reporting_full_disk(self.root):
                final.parent.mkdir(parents=True, exist_ok=True)
                yield partial
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def publishing_folder(self, name: str) -> Iterator[Path]:
        """The same for a folder in `local`. If another run publishes it first, that one stays."""
        final = self.on_disk(name)
        partial = final.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with reporting_full_disk(self.local.root):
                partial.mkdir(parents=True)
                yield partial
                partial.rename(final)
        except OSError:
            if not final.exists():
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    @contextmanager
    def scratch(self, purpose: str) -> Iterator[str]:
        """The name of a folder that workers can share, and that is deleted after the block."""
        name = f"cache/{purpose}/{uuid.uuid4().hex}"
        try:
            yield name
        finally:
            self.remove(name)

    def write_bytes(self, name: str, data: bytes) -> None:
        if self.remote:
            self.path(name).write_bytes(data)
            return
        with self.publishing(name) as path:
            path.write_bytes(data)

    def write(self, name: str, value: Value) -> None:
        self.write_bytes(name, checked_json(value.model_dump(mode="json")).encode())

    def find(self, name: str, kind: type[V]) -> V | None:
        try:
            return kind.model_validate(parse_checked(self.path(name), self.path(name).read_bytes()))
        except FileNotFoundError:
            return None
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(f"{self.path(name)} is not of this cbmlab's making ({cause}). Upgrade it.") from error

    def read(self, name: str, kind: type[V]) -> V:
        found = self.find(name, kind)
        if found is None:
            raise self.damaged(name, "it is missing")
        return found

    def read_all(self, names: Sequence[str], kind: type[V]) -> list[V]:
        with ThreadPoolExecutor(READERS if self.remote else 1) as readers:
            return list(readers.map(lambda name: self.read(name, kind), names))

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], by_row: bool = False, **facts: Any) -> None:
        """With a checksum `by_row`, any row can be read and checked alone."""
        plain = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        facts["checksums"] = {key: checksums(tensor, len(tensor) if by_row else 1) for key, tensor in plain.items()}
        with self.publishing(name) as path:
            save_file(plain, path, metadata={"cbmlab": checked_json(facts)})
            # safetensors makes its files private, and a home may be a group's.
            path.chmod(path.parent.stat().st_mode & 0o666)

    def read_tensors(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors, and the facts that were written with them."""
        try:
            data = self.path(name).read_bytes()
            facts, tensors = read_header(self.path(name), len(data), data)[0], load(data)
        except FileNotFoundError as error:
            raise self.damaged(name, "it is missing") from error
        except SafetensorError as error:
            raise self.damaged(name, "its header cannot be read") from error
        sums = facts.pop("checksums")
        if sums.keys() != tensors.keys() or any(checksums(tensors[key], len(sums[key])) != sums[key] for key in sums):
            raise self.damaged(name, "its checksums are not those of its tensors")
        return tensors, facts

    def damaged(self, name: str, cause: object) -> Damaged:
        return Damaged(self.path(name), cause)


@contextmanager
def reporting_full_disk(folder: object) -> Iterator[None]:
    """Give a full disk its name. safetensors and SQLite report one in words of their own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        words = ("No space left on device", "Disk quota exceeded", "database or disk is full")
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(word in str(error) for word in words):
            raise InputError(
                f"the disk of {folder} is full. Finished work is kept: free some space, and run the same command again."
            ) from error
        raise
