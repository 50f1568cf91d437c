"""The datasets that ship with the package. Each is written into the home as an ordinary image folder."""

from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from workloads.builtin import digits, scenes
from workloads.home import Home

_IMAGES: dict[str, Callable[[], Iterator[tuple[str, Image.Image]]]] = {
    "digits": digits.images,
    "generated-scenes": scenes.images,
}
_REVISION = 1

NAMES = tuple(_IMAGES)


def bank_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.json")


def source_folder(home: Home, name: str) -> Path:
    folder = home.on_disk(f"sources/{name}-{_REVISION}")
    if folder.exists():
        return folder
    with home.publishing_folder(f"sources/{name}-{_REVISION}") as partial:
        for number, (label, image) in enumerate(_IMAGES[name]()):
            (partial / label).mkdir(exist_ok=True)
            image.save(partial / label / f"{number:04d}.png")
    return folder
