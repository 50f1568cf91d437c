"""Names and seeds that follow from content."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    """80 bits of SHA-256 over JSON values."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def named(label: str, *parts: Any) -> str:
    """A file name that is safe whatever the label: its plain characters, then the hash of the parts."""
    readable = re.sub(r"[^a-z0-9]+", "-", label.lower())[:48].strip("-")
    return f"{readable or 'x'}-{digest(*parts)}"


def has_digest(name: str) -> bool:
    """Whether a name has a part such as `digest` and `named` give."""
    return bool(re.search(r"(^|-)[0-9a-f]{20}($|[-.])", name))


def derive_seed(seed: int, *purpose: Any) -> int:
    return int(digest(seed, *purpose), 16) % 2**31
