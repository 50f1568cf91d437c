"""The home: the folder that holds all that is kept. Each file in it appears whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cbm.errors import InputError

FORMAT = 1
"""The version that every stored file carries."""


class Value(BaseModel):
    """A frozen value that travels as JSON, to the home or to a worker."""

    model_config = ConfigDict(frozen=True, extra="forbid")


V = TypeVar("V", bound=Value)


@dataclass(frozen=True)
class Home:
    """Files are named by relative paths with forward slashes."""

    root: Path

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        place = os.fspath(given or os.environ.get("CBMLAB_HOME") or "~/.cbmlab")
        if "://" in place:
            raise InputError(f"the home {place!r} is a URL, and this version needs a folder.")
        root = Path(place).expanduser().resolve()
        existing = next(folder for folder in (root, *root.parents) if folder.exists())
        if not existing.is_dir():
            raise InputError(f"the home {place!r} cannot be a folder, because {existing} is a file.")
        return cls(root)

    def path(self, name: str) -> Path:
        return self.root / name

    def exists(self, name: str) -> bool:
        return self.path(name).exists()

    def names(self, folder: str) -> list[str]:
        """What a folder holds, without the files that are still being written."""
        return sorted(f"{folder}/{path.name}" for path in self.path(folder).glob("[!.]*"))

    @contextmanager
    def publishing(self, name: str) -> Iterator[Path]:
        """Give a temporary path, which takes the name once the block has filled it."""
        final = self.path(name)
        final.parent.mkdir(parents=True, exist_ok=True)
        partial = final.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def publishing_folder(self, name: str) -> Iterator[Path]:
        """The same for a folder. If another run publishes it first, that one stays."""
        final = self.path(name)
        partial = final.with_name(f".{uuid.uuid4().hex}.partial")
        partial.mkdir(parents=True)
        try:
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
            shutil.rmtree(self.path(name), ignore_errors=True)

    def write(self, name: str, value: Value) -> None:
        with self.publishing(name) as path:
            content = {"format": FORMAT, **value.model_dump(mode="json")}
            path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")

    def read(self, name: str, kind: type[V]) -> V:
        try:
            return kind.model_validate(self.unwrap(name, self.path(name).read_bytes()))
        except ValidationError as error:
            raise self.damaged(name, error.errors()[0]["msg"]) from error

    def find(self, name: str, kind: type[V]) -> V | None:
        return self.read(name, kind) if self.exists(name) else None

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], **facts: Any) -> None:
        with self.publishing(name) as path:
            plain = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
            save_file(plain, path, metadata={"cbmlab": json.dumps({"format": FORMAT, **facts})})
            # safetensors makes its files private, and a home may be a group's.
            path.chmod(path.parent.stat().st_mode & 0o666)

    def read_tensors(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors, memory-mapped, and the facts that were written with them."""
        try:
            with safe_open(self.path(name), "pt") as file:
                facts = self.unwrap(name, (file.metadata() or {}).get("cbmlab", ""))
                return {key: file.get_tensor(key) for key in list(file.keys())}, facts
        except SafetensorError as error:
            raise self.damaged(name, error) from error
        except FileNotFoundError as error:
            raise InputError(f"{self.path(name)} is missing. Put it back, or run the study in a new home.") from error

    def unwrap(self, name: str, text: str | bytes) -> dict[str, Any]:
        """Parse a stored JSON object, and check and drop its format version."""
        try:
            content = json.loads(text)
            version = content.pop("format")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self.damaged(name, error) from error
        if version != FORMAT:
            raise InputError(
                f"{self.path(name)} has format {version!r}, and this cbmlab reads format {FORMAT}. Upgrade cbmlab."
            )
        return content

    def damaged(self, name: str, cause: object) -> InputError:
        return InputError(f"{self.path(name)} is damaged ({cause}). Delete it, and run the study again.")
