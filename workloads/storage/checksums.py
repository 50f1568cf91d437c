"""The version and the checksums that every stored file carries, so that a changed one is never trusted."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cbm.errors import Damaged, InputError
from workloads.storage.places import Place, read_range

FORMAT = 1
_FIRST_READ = 2**16


def checked_json(content: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, "checksum": _checksum(content), **content}, ensure_ascii=False)


def parse_checked(file: Place, text: str | bytes) -> dict[str, Any]:
    content = parse_versioned(file, text)
    if content.pop("checksum", None) != _checksum(content):
        raise Damaged(file, "its checksum is not that of its content")
    return content


def parse_versioned(file: Place, text: str | bytes) -> dict[str, Any]:
    """Parse a stored JSON object, and check and drop its format version."""
    try:
        content = json.loads(text)
        version = content.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(file, "it is cut short, or not cbmlab's") from error
    if version != FORMAT:
        raise InputError(f"{file} has format {version!r}, and this cbmlab reads format {FORMAT}. Upgrade cbmlab.")
    return content


def checksums(tensor: Tensor, parts: int = 1) -> list[int]:
    """The CRC-32 of each of some equal parts of a contiguous tensor's bytes."""
    data = tensor.reshape(-1).view(torch.uint8).numpy() if tensor.numel() else np.zeros(0, np.uint8)
    return [zlib.crc32(part.data) for part in data.reshape(parts, len(data) // parts)]


def read_header(file: Place, size: int, start: bytes | None = None) -> tuple[dict[str, Any], dict[str, Any], int]:
    """A safetensors file's facts, its tensors' layouts, and where their bytes begin."""
    start = read_range(file, 0, _FIRST_READ) if start is None else start
    end = 8 + int.from_bytes(start[:8], "little")
    if end > size:
        raise Damaged(file, "it is cut short")
    try:
        layouts = json.loads(start[8:end] if end <= len(start) else read_range(file, 8, end - 8))
        text = layouts.pop("__metadata__")["cbmlab"]
        whole = size == end + max((layout["data_offsets"][1] for layout in layouts.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged(file, "its header cannot be read") from error
    if not whole:
        raise Damaged(file, "it is cut short")
    return parse_checked(file, text), layouts, end


def _checksum(content: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
