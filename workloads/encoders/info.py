"""An encoder's identity and shapes, stored in the home so that later runs need not load it."""

import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from cbm.errors import InputError
from cbm.inputs import Input, base_and_grid
from workloads.storage import Home, Value, digest, file_digest, named, open_folder, store_folder

if TYPE_CHECKING:
    from torch import Tensor

LITE, LOCAL, HUB = "lite", "local-dir:", "hf-hub:"
_WEIGHTS = (".safetensors", ".bin", ".pth")

Shapes = dict[Input, tuple[int, ...]]


class EncoderInfo(Value):
    FORMAT = "encoder"
    id: str
    """The name under which the encoder's features are stored."""
    fingerprint: str
    """A hash of its weights, architecture and preprocessing."""
    shapes: Shapes
    """The shape of each kind of feature, for one image."""
    weight_bytes: int


class EncoderRef(Value):
    name: str
    """The encoder's name, as the study gives it."""
    info: EncoderInfo = Field(alias="card")


def shape_of(shapes: Shapes, kind: Input) -> tuple[int, ...]:
    base, grid = base_and_grid(kind)
    shape = (shapes["tokens"][0], *shapes["embedding"]) if base == "values" else shapes[base]
    if grid is None:
        return shape
    tokens, width = shape
    side = math.isqrt(tokens - 1)
    if side**2 != tokens - 1:
        raise InputError(f"patch_grid is {grid}, but its patches form no square grid. Set it to null")
    if grid >= side:
        raise InputError(f"patch_grid is {grid}, but it has only {side} × {side} patches. Lower that, or give null")
    return 1 + grid**2, width


def stored_bytes(shapes: Shapes, kind: Input) -> int:
    return 2 * math.prod(shape_of(shapes, kind))


def info_file(name: str) -> str:
    """Where the home stores an EncoderInfo. A local folder is identified by its contents, and others by name."""
    if name.startswith(LOCAL):
        return f"encoders/{named('local', files_digest(folder_files(name)))}.json"
    return f"encoders/{named(name, name)}.json"


def folder_files(name: str) -> list[Path]:
    folder = Path(name.removeprefix(LOCAL))
    files = sorted(path for path in folder.glob("[!.]*") if path.is_file() and path.suffix != ".md")
    if folder / "open_clip_config.json" not in files or not any(path.suffix in _WEIGHTS for path in files):
        raise InputError(f"{folder} must hold open_clip_config.json and weights, such as open_clip_model.safetensors")
    return files


def files_digest(files: Sequence[Path]) -> str:
    return digest([(path.name, file_digest(path)) for path in files])


def copy_weights(home: Home, fingerprint: str, files: Callable[[], Sequence[Path]]) -> None:
    """Copy a model's files into the home, for the nodes that cannot see this one's disk."""
    name = f"encoders/files-{fingerprint}"
    store_folder(home, name, lambda folder: [shutil.copyfile(file, folder / file.name) for file in files()])


def loadable_name(home: Home, name: str, fingerprint: str) -> str:
    """The name by which this node loads a model: its copy in the home, if it has one."""
    copy = f"encoders/files-{fingerprint}"
    return f"{LOCAL}{open_folder(home, copy)}" if name.startswith(LOCAL) and home.at(copy).has_folder() else name


def write_info(home: Home, name: str, info: EncoderInfo, projection_DE: "Tensor | None") -> None:
    home.write_tensors(projection_file(info), {} if projection_DE is None else {"projection": projection_DE}, "encoder")
    home.write(info_file(name), info)


def read_projection(home: Home, info: EncoderInfo) -> "Tensor | None":
    return home.read_tensors(projection_file(info), "encoder")[0].get("projection")


def projection_file(info: EncoderInfo) -> str:
    return f"encoders/{info.id}.safetensors"
