import base64
import io
import struct
import zlib

import numpy as np
import pytest
from older_homes import packing_without_saying_marked
from PIL import Image, ImageOps

from cbm.errors import InputError
from orchestration.migrations.image_marks import current_manifest
from workloads.datasets import manifests
from workloads.datasets.manifests import pack, read_manifest
from workloads.datasets.shard_rows import read_images
from workloads.datasets.shards import read_shard
from workloads.images.decoding import as_seen, decode, highest_value, needs_ground, upright_size
from workloads.images.marks import CORRECTED, OF_DEPTH
from workloads.inference.given_images import given_images
from workloads.sources.image_folders import list_images

RGB = np.random.RandomState(0).randint(0, 256, (6, 10, 3), np.uint8)
INK = np.tile([0, 0, 0, 255], (4, 1)).astype(np.uint8)
# 32 × 16 red pixels and a quarter turn, written by pillow-heif. The decoder that cbmlab installs cannot write.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAcdtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAAB6wABAAAAAAAAACoAAgAAAAACFQABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABBmlwcnAAAADlaXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqrprm4CGgwIAAAAyAAAADAIRiAAEABkQBwXPBiQAAABNjb2xy"
    "bmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAIAAAAAEAAAAQAAAAAf///+AAAAAC////0AAAAAIAAAAQcGl4aQAAAAAD"
    "CAgIAAAACWlyb3QDAAAAGWlwbWEAAAAAAAAAAQABBoECAwWEhgAAABppcmVmAAAAAAAAAA5jZHNjAAIAAQABAAAAVm1kYXQAAAAmKAGvGSFeQkDv"
    "XaW//34+/1mF/iVbfKZKppcE14iZCwOBgI2RnTgAAAAGRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAA="
)


def encoded(image, kind="PNG", **options):
    data = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(data, kind, **options)
    return data.getvalue()


def colour_png(values):
    """A PNG with 16 bits in each of two to four channels, which Pillow cannot write."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, {2: 4, 3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def drawing(ink, hidden):
    return Image.fromarray(np.dstack([np.where(INK[..., None], [ink] * 3, [hidden] * 3), INK]).astype(np.uint8))


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_a_16_bit_file_shows_the_data_that_it_holds(bits):
    values, opaque = RGB.astype(np.uint16) << (bits - 8), np.full(RGB.shape[:2], 2**16 - 1)
    for data, expected in [
        (encoded(values[..., 0]), RGB[..., [0, 0, 0]]),
        (encoded(values[..., 0], "TIFF"), RGB[..., [0, 0, 0]]),
        (colour_png(values), RGB),
        (colour_png(np.dstack([values, opaque])), RGB),
        (colour_png(np.dstack([values[..., 0], opaque])), RGB[..., [0, 0, 0]]),
    ]:
        assert np.array_equal(decode(data, bits), expected)
        assert np.array_equal(decode(data + OF_DEPTH[bits]), expected)
        assert highest_value(data) == int(expected.max()) << (bits - 8)


def test_a_pillow_image_that_would_lose_its_low_bits_is_refused():
    data = colour_png(RGB.astype(np.uint16) << 4)
    with pytest.raises(ValueError, match="Give its file or its bytes"):
        as_seen(Image.open(io.BytesIO(data)), 12)


@pytest.mark.parametrize(("kind", "options"), [("PNG", {}), ("TIFF", {}), ("WEBP", {"lossless": True}), ("GIF", {})])
def test_a_dark_drawing_is_put_on_white(kind, options):
    data = encoded(drawing(0, 0), kind, **options)
    assert np.array_equal(decode(data + CORRECTED).convert("L"), 255 - INK)
    assert needs_ground(data)


@pytest.mark.parametrize(
    ("ink", "hidden", "ground", "corrected"),
    [(30, 0, 255, True), (255, 255, 0, True), (255, 0, 0, False), (0, 255, 255, False)],
)
def test_only_a_drawing_that_would_vanish_gets_another_ground(ink, hidden, ground, corrected):
    for image in (drawing(ink, hidden), drawing(ink, hidden).convert("LA")):
        assert np.array_equal(as_seen(image).convert("L"), np.where(INK, ink, ground))
        assert needs_ground(encoded(image)) == corrected


@pytest.mark.parametrize("alpha", [0, 128, 255])
def test_an_even_alpha_is_dropped(alpha):
    data = encoded(np.dstack([RGB // 8, np.full(RGB.shape[:2], alpha, np.uint8)]))
    assert np.array_equal(decode(data), RGB // 8)
    assert not needs_ground(data)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_every_orientation_is_turned_once_and_sized_as_decoded(kind):
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        image = decode(data := encoded(RGB, kind, exif=exif))
        assert np.array_equal(image, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
        assert upright_size(data) == image.size == ((6, 10) if orientation > 4 else (10, 6))
        assert np.array_equal(as_seen(image), image)


def exif_with(tag, kind, value):
    """A block with a quarter turn, a unit of resolution and one more entry."""
    entries = [(0x0112, 3, 1, b"\0\6"), (0x0128, 3, 1, b"\0\2"), (tag, kind, len(value), value)]
    return b"Exif\0\0MM\0*\0\0\0\x08\0\3" + b"".join(struct.pack(">HHI4s", *entry) for entry in entries) + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "size"),
    [(b"Exif\0\0nonsense", (10, 6)), (exif_with(0x011A, 2, b"ab\0"), (6, 10)), (exif_with(0x011A, 7, b"a"), (6, 10))],
    ids=["no block", "text for a number", "a byte for a number"],
)
def test_a_malformed_exif_block_does_not_refuse_an_image(kind, exif, size):
    data = encoded(RGB, kind, exif=exif)
    assert decode(data).size == upright_size(data) == size


def test_heic_avif_and_jfif_are_read_and_other_files_are_named(tmp_path, caplog):
    files = {"1.HEIC": HEIC, "2.avif": encoded(RGB, "AVIF"), "3.jfif": encoded(RGB, "JPEG"), "4.cr2": b""}
    for name in "ab":
        (tmp_path / name).mkdir()
        for file, data in files.items():
            (tmp_path / name / file).write_bytes(data)
    images = [image for _, image in given_images(tmp_path / "a")]
    assert [image.size for image in images] == [upright_size(HEIC), (10, 6), (10, 6)] == [(16, 32), (10, 6), (10, 6)]
    assert np.allclose(images[0], (200, 30, 30), atol=3)
    assert "4.cr2" in caplog.text
    assert len(list_images(tmp_path).paths) == 6


def test_a_grey_array_is_one_image():
    for grey in (RGB[..., 0], RGB[..., :1], [RGB[..., 0]]):
        ((_, image),) = given_images(grey)
        assert np.array_equal(image, RGB[..., [0, 0, 0]])
    with pytest.raises(InputError, match=r"its shape is \(3, 6, 10\)"):
        list(given_images(RGB.transpose(2, 0, 1)))


@pytest.mark.parametrize("dark", [False, True])
def test_only_what_came_of_wrong_pixels_loses_its_name_in_a_home_of_the_release(tmp_path, home, monkeypatch, dark):
    for path in (tmp_path / "in" / split / name / "0.png" for split in ("train", "test") for name in "ab"):
        path.parent.mkdir(parents=True)
        path.write_bytes(encoded(drawing(255, 0)))
    path.write_bytes(encoded(drawing(0 if dark else 255, 0)))
    listing = list_images(tmp_path / "in")
    with monkeypatch.context() as release:
        release.setattr(manifests, "needs_ground", lambda image: False)
        packing_without_saying_marked(release)
        old = pack(home, listing)
    assert current_manifest(home, listing) is (None if dark else old)
    new = pack(home, listing) if dark else old
    monkeypatch.delattr(type(listing), "read")  # The images are not read again.
    assert current_manifest(home, listing) is new
    assert (new.hashes != old.hashes).tolist() == [False, False, False, dark]
    assert [a != b for a, b in zip(new.shards, old.shards, strict=True)] == [False, dark]
    assert read_images(home, new, [3])[0].getextrema() == ((0, 255),) * 3
    read_manifest.cache_clear()
    assert read_manifest(home, old.name).shards == old.shards
    assert [len(list(read_shard(home, shard))) for shard in (*old.shards, *new.shards)] == [2] * 4
