"""The version and the checksums that every stored file carries, so that a changed one is never trusted."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from cbm.errors import Damaged, InputError
from workloads.storage.places import Place, storage

VERSIONS = {
    **{"shard": 1, "manifest": 1, "undecodable": 1, "source": 1, "split list": 1, "folder": 1, "encoder": 1},
    **{"detections": 1, "features": 1, "texts": 1, "bank": 1, "generated bank": 1, "answer": 1, "judgement": 1},
    **{"record": 1, "model": 1, "study": 1, "home": 1, "cache": 1, "concept labels": 1, "exam": 1, "predictions": 1},
    **{"prepared": 1, "subgroups": 1},
}
"""Each stored format's own version. Raising one leaves the others' files, and their names, as they are."""
_FIRST_READ = 2**16


def checked_json(content: Mapping[str, Any], form: str) -> str:
    """JSON text of the content, with its format's version and a checksum."""
    return json.dumps({"format": VERSIONS[form], "checksum": _checksum(content), **content}, ensure_ascii=False)


def parse_checked(file: Place, text: str | bytes, form: str) -> dict[str, Any]:
    """The content of a text from `checked_json`. Raises Damaged if it has changed."""
    content = parse_versioned(file, text, form)
    if content.pop("checksum", None) != _checksum(content):
        raise Damaged(file, "its checksum is not that of its content")
    return content


def parse_versioned(file: Place, text: str | bytes, form: str) -> dict[str, Any]:
    """Parse a stored JSON object, and check and drop its format version."""
    try:
        content = json.loads(text)
        version = content.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(file, "it is cut short, or not cbmlab's") from error
    if version != (known := VERSIONS[form]):
        raise InputError(f"{file} has format {version!r}, and this cbmlab reads format {known}. Upgrade cbmlab.")
    return content


def crc32s(data: memoryview, parts: int = 1) -> list[int]:
    """The CRC-32 of each of some equal parts of the bytes."""
    size = len(data) // parts
    return [zlib.crc32(data[part * size : (part + 1) * size]) for part in range(parts)]


def read_header(file: Place, size: int, form: str, start: bytes | None = None) -> tuple[dict[str, Any], dict, int]:
    """A safetensors file's facts, its tensors' layouts, and where their bytes begin."""
    start = storage(file).read_range(0, _FIRST_READ) if start is None else start
    end = 8 + int.from_bytes(start[:8], "little")
    if end > size:
        raise Damaged(file, "it is cut short")
    try:
        layouts = json.loads(start[8:end] if end <= len(start) else storage(file).read_range(8, end - 8))
        text = layouts.pop("__metadata__")["cbmlab"]
        whole = size == end + max((layout["data_offsets"][1] for layout in layouts.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged(file, "its header cannot be read") from error
    if not whole:
        raise Damaged(file, "it is cut short")
    return parse_checked(file, text, form), layouts, end


def _checksum(content: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
