"""Decoding an image as a person would see it."""

import io

import numpy as np
from PIL import Image, ImageOps

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")


def decode(data: bytes) -> Image.Image:
    return as_seen(Image.open(io.BytesIO(data), formats=_FORMATS))


def as_seen(image: Image.Image) -> Image.Image:
    """Upright and in 8-bit RGB. Transparency is dropped, as open_clip drops it."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would clip all but the darkest values to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("it has 32 bits a pixel, whose range is unknown")
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")
