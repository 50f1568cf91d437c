"""Decoding an image as a person would see it."""

import io
import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageFile

from workloads.images.depths import MOST_BITS, Depth, in_eight_bits
from workloads.images.marks import marked_depth

pi_heif.register_heif_opener()

Geometry = Callable[[Image.Image], Image.Image]
"""An encoder's resize and crop."""
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")
EXTENSIONS = ("avif", "bmp", "gif", "heic", "heif", "jfif", "jpeg", "jpg", "png", "tif", "tiff", "webp")
_SUFFIXES = tuple(f".{extension}" for extension in EXTENSIONS)
MOST_PIXELS = 2**27
_MOST_ASPECT = 1000
"""The largest ratio of an image's sides. The short side is scaled up for the encoder, so a sliver would be huge."""
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's `exif_transpose` also rewrites the block, which fails on any odd entry in it."""
_EXIF, _JPEG = b"Exif\0\0", b"\xff\xd8"
_LEAST_GROUND, _LEAST_CONTRAST = 0.1, 64
"""The least transparent share of a drawing, and the least difference, of 255, between visible ink and its ground."""


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def decode(data: bytes, depth: Depth | None = None) -> Image.Image:
    """Decode an image's bytes to upright RGB. Raises ValueError with the cause if that fails.

    A 16-bit image is read at `depth`, or else at the one that it was packed with.
    """
    try:
        image = _opened(data)
        return _upright(image, _in_rgb(_narrowed(image, data, depth or marked_depth(data))))
    except Image.UnidentifiedImageError as error:
        raise ValueError("it is in no known format") from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise ValueError(" ".join(str(error).split()).rstrip(".")) from error


def as_seen(image: Image.Image, depth: Depth = MOST_BITS) -> Image.Image:
    """The image turned upright and converted to 8-bit RGB, as `decode` does it."""
    if _has_wide_colours(image) and isinstance(depth, int) and depth < MOST_BITS:
        raise ValueError("Pillow keeps only 8 of its 16 bits a colour. Give its file or its bytes")
    return _upright(image, _in_rgb(_narrowed(image, None, depth)))


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height that `decode` gives, from the image's header. Zeros if it cannot be opened."""
    try:
        image = _opened(data)
    except Exception:  # Encoding names the image and the cause.
        return 0, 0
    # Pillow turns a TIFF itself, and gives its size as turned.
    return (image.height, image.width) if image.format != "TIFF" and _orientation(image) >= 5 else image.size


def highest_value(data: bytes) -> int | None:
    """The highest grey or colour value of a 16-bit image, or None for any other image."""
    with suppress(Exception):  # Encoding names the image and the cause.
        if not data.startswith(_JPEG) and (values := _sixteen_bits(_opened(data), data)) is not None:
            return int(values.max())
    return None


def needs_ground(data: bytes) -> bool:
    """Whether `decode` gives this image a ground, where a plain conversion would hide what it shows."""
    with suppress(Exception):  # Encoding names the image and the cause.
        return not data.startswith(_JPEG) and _on_a_ground(_opened(data)) is not None
    return False


def _opened(data: bytes) -> ImageFile.ImageFile:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        except Image.UnidentifiedImageError:
            # Pillow reads a JPEG's resolution from its EXIF block as it opens it, and gives up if that is malformed.
            image = Image.open(io.BytesIO(data.replace(_EXIF, bytes(len(_EXIF)), 1)), formats=["JPEG"])
            image.info["exif"] = data.partition(_EXIF)[2][: 2**16]
    if image.width * image.height > MOST_PIXELS or max(image.size) > _MOST_ASPECT * min(image.size):
        limits = f"{MOST_PIXELS:,} pixels and a side {_MOST_ASPECT:,} times the other"
        raise ValueError(f"it is {image.width:,} × {image.height:,}, and the limits are {limits}")
    return image


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. It is 1, upright, where the block has none that can be read."""
    with suppress(Exception):
        return int(found) if (found := image.getexif()[ExifTags.Base.Orientation]) in _TURNS else 1
    return 1


def _upright(original: Image.Image, pixels: Image.Image) -> Image.Image:
    turn = _TURNS.get(_orientation(original))
    # Without its orientation, the result is not turned again if it is handed back.
    pixels.info = {key: value for key, value in pixels.info.items() if not re.search("exif|xmp", str(key))}
    return pixels if turn is None else pixels.transpose(turn)


def _in_rgb(image: Image.Image) -> Image.Image:
    """An 8-bit image in RGB. Transparency is dropped, as open_clip drops it, unless that would hide a drawing."""
    if image.mode in ("I", "F"):
        raise ValueError("it has 32 bits a pixel, whose range is unknown")
    return _on_a_ground(image) or (image.convert("RGBA") if "transparency" in image.info else image).convert("RGB")


def _narrowed(image: Image.Image, data: bytes | None, depth: Depth) -> Image.Image:
    """A 16-bit image in 8 bits, and any other as it is."""
    if (values := _sixteen_bits(image, data)) is None:
        return image
    narrow = Image.fromarray(in_eight_bits(values, depth))
    if image.mode == "RGBA":
        narrow.putalpha(image.getchannel("A"))
    return narrow


def _has_wide_colours(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet has several channels of 16 bits. Pillow keeps only their high bytes."""
    return bool(re.search("'(RGB[AX]?|LA);16[BLN]'", str(getattr(image, "tile", [])[:1])))


def _sixteen_bits(image: Image.Image, data: bytes | None) -> np.ndarray | None:
    """The grey or colour values of a 16-bit image, or None for any other."""
    if image.mode.startswith("I;16"):
        return np.asarray(image)
    if data is None or not _has_wide_colours(image):
        return None

    def swapped(args: object) -> object:
        if isinstance(args, tuple):
            return swapped(args[0]), *args[1:]
        return str(args)[:-1] + ("L" if str(args).endswith("B") else "B")

    other = _opened(data)
    if other.tile[0].args == "LA;16B":  # Read as RGBA, grey's two bytes are red and green.
        other.tile = [tile._replace(args="RGBA") for tile in other.tile]
        return np.asarray(other).view(">u2")[..., 0]
    # Told of the opposite byte order, Pillow keeps each colour's low byte.
    other.tile = [tile._replace(args=swapped(tile.args)) for tile in other.tile]  # type: ignore[arg-type]
    return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(other))[..., :3]


def _on_a_ground(image: Image.Image) -> Image.Image | None:
    """A drawing that would vanish without its transparency, put on white or on black. None for any other image."""
    if not image.has_transparency_data:
        return None
    image = image.convert("RGBA")
    # A million pixels are enough to judge by.
    values = np.asarray(image)[:: 1 + image.height // 1024, :: 1 + image.width // 1024].reshape(-1, 4)
    colours, alpha = values[:, :3], values[:, 3]
    ground, ink = alpha == alpha.min(), alpha - alpha.min()
    if not ink.any() or alpha.mean() > 255 * (1 - _LEAST_GROUND):
        return None
    hidden = np.median(colours[ground], 0)
    alike = np.abs(colours - hidden).mean(1) < _LEAST_CONTRAST
    if min(alike[ground].mean(), np.average(alike, weights=ink)) <= 0.5:
        return None
    backdrop = Image.new("RGBA", image.size, "white" if hidden.mean() < 128 else "black")
    return Image.alpha_composite(backdrop, image).convert("RGB")
