"""The home: the folder or bucket that holds all that is stored. Each file in it appears whole or not at all."""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, ValidationError

from cbm.errors import Damaged, InputError
from workloads.storage.checksums import checked_json, crc32s, parse_checked, read_header
from workloads.storage.hashing import has_digest
from workloads.storage.interface import State, Storage
from workloads.storage.places import Place, place, scan, storage

if TYPE_CHECKING:
    from torch import Tensor

READERS = 16
"""The number of threads for many small reads, each of which waits on a network."""


class Value(BaseModel):
    """A frozen value that travels as JSON, to the home or to a worker. A field's alias is its stored name."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)
    FORMAT: ClassVar[str] = "cache"
    """The value's key in `checksums.VERSIONS`, used when it is stored as a file of its own."""


V = TypeVar("V", bound=Value)
T = TypeVar("T")


@dataclass(frozen=True)
class Home:
    """The folder or bucket where cbmlab stores its work. Files are named by relative paths with forward slashes."""

    root: Place

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        return cls(storage(place(given or os.environ.get("CBMLAB_HOME") or "~/.cbmlab")).as_home())

    @property
    def remote(self) -> bool:
        return storage(self.root).remote

    @property
    def local(self) -> "Home":
        """The home for what must be on a disk, such as downloads. For a home on S3 it is a folder on this machine."""
        return Home(storage(self.root).working_folder())

    def path(self, name: str) -> Place:
        return self.root / name

    def at(self, name: str) -> Storage:
        """The named file or folder, to write, lock or remove."""
        return storage(self.path(name))

    def on_disk(self, name: str) -> Path:
        """The path of a name within the `local` home, which is always on a disk."""
        return storage(self.root).working_folder() / name

    def exists(self, name: str) -> bool:
        return self.path(name).exists()

    def names(self, folder: str) -> list[str]:
        """The names in a folder, without the files that are still being written."""
        with suppress(FileNotFoundError):
            return [f"{folder}/{name}" for name in scan(self.path(folder))]
        return []

    def hashed(self, folder: str) -> list[str]:
        """The names in a folder that hold a hash, and so are cbmlab's. A home may also have files of the user's own."""
        return [name for name in self.names(folder) if has_digest(name.rpartition("/")[2])]

    def files(self, folder: str) -> dict[str, State]:
        """The size and stamp of each file in a folder, by name."""
        with suppress(FileNotFoundError):
            return {f"{folder}/{name}": state for name, state in sorted(self.at(folder).states().items())}
        return {}

    def map(self, read: Callable[..., T], *arguments: Iterable[Any], threads: int = 1) -> list[T]:
        """Call `read` on each of the arguments, many at once if the home is remote."""
        if threads == 1 and not self.remote:
            return list(map(read, *arguments))
        with ThreadPoolExecutor(READERS if self.remote else threads) as readers:
            return list(readers.map(read, *arguments))

    @contextmanager
    def scratch(self, purpose: str) -> Iterator[str]:
        """Yield the name of a folder that workers can share, and that is deleted after the block."""
        name = f"cache/{purpose}/{uuid.uuid4().hex}"
        try:
            yield name
        finally:
            self.at(name).remove()

    def temporary(self, folder: str, suffix: str = "") -> list[str]:
        """The names in a folder that are random ones of cbmlab's, and so are no file of the user's."""
        own = re.compile(rf".*/[0-9a-f]{{32}}{re.escape(suffix)}")
        return list(filter(own.fullmatch, self.names(folder)))

    def write_bytes(self, name: str, data: bytes) -> None:
        with self.at(name).writing() as path:
            path.write_bytes(data)

    def write(self, name: str, value: Value) -> None:
        self.write_bytes(name, checked_json(value.model_dump(mode="json"), value.FORMAT).encode())

    def find(self, name: str, kind: type[V]) -> V | None:
        try:
            return kind.model_validate(parse_checked(self.path(name), self.path(name).read_bytes(), kind.FORMAT))
        except FileNotFoundError:
            return None
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(f"{self.path(name)} is from another version ({cause}). Upgrade cbmlab.") from error

    def read(self, name: str, kind: type[V]) -> V:
        found = self.find(name, kind)
        if found is None:
            raise self.damaged(name, "it is missing")
        return found

    def read_all(self, names: Sequence[str], kind: type[V]) -> list[V]:
        return self.map(lambda name: self.read(name, kind), names)

    def write_tensors(
        self, name: str, tensors: Mapping[str, "Tensor | np.ndarray"], form: str = "cache", **facts: Any
    ) -> None:
        """Store tensors and JSON facts. Features get a checksum for each row, so that any can be checked alone."""
        import torch  # Imported only here and in `read_tensors`, so that reading results does not wait for it.
        from safetensors.torch import save_file

        def checksums(one: torch.Tensor) -> list[int]:
            data = one.reshape(-1).view(torch.uint8).numpy().data if one.numel() else memoryview(b"")
            return crc32s(data, len(one) if form == "features" else 1)

        plain = {key: torch.as_tensor(tensor).detach().cpu().contiguous() for key, tensor in tensors.items()}
        facts["checksums"] = {key: checksums(one) for key, one in plain.items()}
        with self.at(name).writing() as path:
            save_file(plain, path, metadata={"cbmlab": checked_json(facts, form)})
            # safetensors makes its files private, and a home may be a group's.
            path.chmod(path.parent.stat().st_mode & 0o666)

    def read_tensors(self, name: str, form: str = "cache") -> tuple[dict[str, "Tensor"], dict[str, Any]]:
        """Read and check a file from `write_tensors`. Returns its tensors and its facts."""
        from safetensors.torch import load

        return self._read_checked(name, form, load)

    def read_arrays(self, name: str, form: str) -> dict[str, np.ndarray]:
        """Read and check a file from `write_tensors`, as NumPy arrays."""
        return self._read_checked(name, form, safetensors.numpy.load)[0]

    def _read_checked(self, name: str, form: str, load: Callable[[bytes], T]) -> tuple[T, dict[str, Any]]:
        try:
            data = self.path(name).read_bytes()
            (facts, layouts, start), loaded = read_header(self.path(name), len(data), form, data), load(data)
        except FileNotFoundError as error:
            raise self.damaged(name, "it is missing") from error
        except safetensors.SafetensorError as error:
            raise self.damaged(name, "its header cannot be read") from error
        sums, body = facts.pop("checksums"), memoryview(data)[start:]
        parts = {key: body[slice(*layout["data_offsets"])] for key, layout in layouts.items()}
        if sums.keys() != parts.keys() or any(crc32s(parts[key], len(sums[key])) != sums[key] for key in sums):
            raise self.damaged(name, "its checksums are not those of its tensors")
        return loaded, facts

    def damaged(self, name: str, cause: object) -> Damaged:
        return Damaged(self.path(name), cause)
