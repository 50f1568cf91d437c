"""The datasets that ship with the package. Each is written into the home as an ordinary image folder."""

from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from workloads.builtin import digits, scenes
from workloads.storage import Home, open_folder, store_folder

_IMAGES: dict[str, Callable[[], Iterator[tuple[str, Image.Image]]]] = {
    "digits": digits.images,
    "generated-scenes": scenes.images,
}
_REVISION = 1

NAMES = tuple(_IMAGES)


def bank_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.json")


def source_folder(home: Home, name: str) -> Path:
    def fill(folder: Path) -> None:
        for number, (label, image) in enumerate(_IMAGES[name]()):
            (folder / label).mkdir(exist_ok=True)
            image.save(folder / label / f"{number:04d}.png")

    store_folder(home.local, f"sources/{name}-{_REVISION}", fill)
    return open_folder(home.local, f"sources/{name}-{_REVISION}")
