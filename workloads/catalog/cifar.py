"""CIFAR's pickled batches as PNG files, under the original names that the split lists use."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cbm.errors import InputError
from workloads.catalog.pickles import read_pickle
from workloads.datasets.image_names import file_finder
from workloads.parsing.file_trees import files_under
from workloads.storage import Place

_REBUILD = np.empty(0).__reduce__()[0]
_ARRAYS = {
    "numpy.core.multiarray._reconstruct": _REBUILD,
    "numpy._core.multiarray._reconstruct": _REBUILD,
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
}


class _Release(NamedTuple):
    batches: dict[str, list[str]]
    meta: str
    labels: str
    names: str


_RELEASES = {
    "cifar10": _Release(
        {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]},
        "batches.meta",
        "labels",
        "label_names",
    ),
    "cifar100": _Release({"train": ["train"], "test": ["test"]}, "meta", "fine_labels", "fine_label_names"),
}


def image_file(split: str, class_name: str, name: str) -> str:
    """An image's path, with its split and class because CIFAR-100 repeats file names between them."""
    # The papers' validation is part of the official train.
    return f"{'test' if split == 'test' else 'train'}/{class_name.replace('_', ' ')}/{name}"


def write_images(dataset: str, source: Place, folder: Path, advance: Callable[[int], None]) -> None:
    release, find = _RELEASES[dataset], file_finder(source, files_under(source))

    def read(name: str) -> dict:
        if (found := find(name)) is None:
            raise InputError(f"the file {name!r} of CIFAR's Python version is missing. Give the whole of it.")
        return read_pickle(source / found, _ARRAYS)

    meta = read(release.meta)
    for split, batches in release.batches.items():
        for batch in batches:
            content = read(batch)
            try:
                pixels = content["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                for image, label, name in zip(pixels, content[release.labels], content["filenames"], strict=True):
                    path = folder / image_file(split, _plain(meta[release.names][label]), _plain(name))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("xb") as file:
                        Image.fromarray(image).save(file, "PNG")
                    advance(1)
            except (LookupError, TypeError, ValueError, AttributeError, FileExistsError) as error:
                raise InputError(f"{batch} is not a batch of CIFAR ({error!r}). Get the publisher's file.") from error


def _plain(name: str) -> str:
    if Path(name).name != name or name.startswith(".") or not name:
        raise ValueError(f"{name!a} is no file name")
    return name
