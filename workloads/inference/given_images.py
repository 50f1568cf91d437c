"""The images that a user hands to a saved model: files, folders, bytes, Pillow images or arrays."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbm.errors import InputError, logged
from workloads.images.decoding import EXTENSIONS, as_seen, decode
from workloads.images.depths import MOST_BITS, Depth
from workloads.images.files import images_under, skipped_notes


def given_images(given: Any, depth: Depth = MOST_BITS) -> Iterator[tuple[str, Image.Image]]:
    """Each given image's name (its path, or else its position) and pixels. All paths are found before any is read."""
    single = not isinstance(given, Iterable) or isinstance(given, str | bytes) or getattr(given, "ndim", 0) in (2, 3)
    named: list[tuple[str, Any]] = []
    for place, item in enumerate([given] if single else given):
        files = _files(Path(item)) if isinstance(item, str | os.PathLike) else None
        named += [(str(file), file) for file in files] if files else [(f"image {place}", item)]
    return ((name, _pixels(name, item, depth)) for name, item in named)


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"there is no image or folder {str(path)!r}.")
    images, others = images_under(path)
    if not images:
        raise InputError(f"{str(path)!r} holds no {', '.join(EXTENSIONS)} file.")
    for note in skipped_notes(others):
        logged(f"{path}: {note}")
    return sorted(path / image for image in images)


def _pixels(name: str, item: Any, depth: Depth) -> Image.Image:
    if not isinstance(item, Path | bytes | Image.Image) and getattr(item, "dtype", None) != np.uint8:
        raise InputError(f"{name} is a {type(item).__name__}. Give a path, bytes, a Pillow image or a uint8 array.")
    try:
        if isinstance(item, Path | bytes):
            return decode(item.read_bytes() if isinstance(item, Path) else item, depth)
        if isinstance(item, Image.Image):
            return as_seen(item, depth)
        if item.ndim not in (2, 3) or item.shape[2:] > (4,):
            raise ValueError(f"its shape is {item.shape}, and not height × width, with up to 4 channels last")
        return as_seen(Image.fromarray(item[..., 0] if item.shape[2:] == (1,) else item))
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"{name!r} cannot be decoded: {error}.") from error
