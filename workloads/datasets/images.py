"""Decoding an image as a person would see it."""

import io
import warnings
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image, ImageOps

Geometry = Callable[[Image.Image], Image.Image]
"""An encoder's resize and crop."""
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
EXTENSIONS = ("bmp", "gif", "jpeg", "jpg", "png", "tif", "tiff", "webp")
_SUFFIXES = tuple(f".{extension}" for extension in EXTENSIONS)
MOST_PIXELS = 2**27
_MOST_ASPECT = 1000
"""The largest ratio of an image's sides. The short side is scaled up for the encoder, so a sliver would be huge."""


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def decode(data: bytes) -> Image.Image:
    """Decode an image's bytes to upright RGB. Raises ValueError with the cause if that fails."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS or max(image.size) > _MOST_ASPECT * min(image.size):
            limits = f"{MOST_PIXELS:,} pixels and a side {_MOST_ASPECT:,} times the other"
            raise ValueError(f"it is {image.width:,} × {image.height:,}, and the limits are {limits}")
        return as_seen(image)
    except Image.UnidentifiedImageError as error:
        raise ValueError("it is in no known format") from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise ValueError(str(error).rstrip(".")) from error


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height that `decode` gives, from the image's header. Zeros if it cannot be opened."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    except Exception:  # Encoding names the image and the cause.
        return 0, 0
    return (image.height, image.width) if turned else image.size


def as_seen(image: Image.Image) -> Image.Image:
    """The image turned upright and converted to 8-bit RGB. Transparency is dropped, as open_clip drops it."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would clip all but the darkest values to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("it has 32 bits a pixel, whose range is unknown")
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")
