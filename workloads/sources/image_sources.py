"""Telling what kind of thing a dataset's `source` is, and listing it."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cbm.errors import Damaged, InputError, listed
from workloads.datasets.images import MOST_PIXELS, decode, is_image
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import cut_into_shards
from workloads.parsing.documents import is_table
from workloads.parsing.file_trees import walk
from workloads.parsing.patterns import expand, is_pattern
from workloads.sources.external_shards import CLASS_NAMES, SUFFIXES, list_shards
from workloads.sources.image_folders import list_images
from workloads.sources.label_tables import list_tables
from workloads.storage import Home, Place, Value, named

log = logging.getLogger(__name__)


def is_no_archive(given: Place) -> bool:
    """Whether a source is surely tables or shards, and so no publisher's archive even under a catalog name."""
    return is_pattern(given) or is_table(given) or (given.is_dir() and (given / CLASS_NAMES).is_file())


def list_given(
    home: Home, given: Place, class_list: Place | None, images: Place | None, trains: bool = True
) -> Listing:
    """List any kind of source. One that nothing `trains` on may have any splits, and only some of the classes."""
    if given.is_dir():
        shards = _shards_in(given)
        return list_shards(home, given, shards, class_list, trains) if shards else list_images(given, trains)
    folder, files = expand(given)
    if all(is_table(folder / file) for file in files):
        return list_tables(folder, files, images or folder, class_list, trains)
    if shards := [file for file in files if file.lower().endswith(SUFFIXES)]:
        return list_shards(home, folder, shards, class_list, trains)
    if given.exists() or is_pattern(given):
        raise InputError(f"{given} is not a folder of images, a .csv or .tsv of them, or shards in .tar or .tar.gz.")
    return list_images(given, trains)


def _shards_in(root: Place) -> list[str]:
    """The tar files under a folder. Empty if a subfolder has images, which were then unpacked from those tars."""
    shards: list[str] = []
    for folder, names in walk(root):
        if folder and any(map(is_image, names)):
            return []
        shards += [folder + name for name in names if name.lower().endswith(SUFFIXES)]
    return shards


class _Undecodable(Value):
    FORMAT = "undecodable"
    causes: dict[int, str]
    """Why each bad image cannot be decoded, by row."""


def without_bad_images(home: Home, listing: Listing, advance: Callable[[int], None]) -> tuple[Listing, tuple[str, ...]]:
    """The listing without undecodable images, and their paths. Each image is tried once, and the result is stored."""

    def screen(rows: range) -> dict[int, str]:
        causes = {}
        for row, data in zip(rows, listing.read(rows), strict=True):
            try:
                decode(data)
            except ValueError as error:
                causes[row] = str(error)
        advance(len(rows))
        return causes

    name = f"datasets/{named('undecodable', listing.signature, MOST_PIXELS)}.json"
    try:
        causes = home.read(name, _Undecodable).causes
        advance(len(listing.paths))
    except Damaged:
        with ThreadPoolExecutor(8) as pool:
            causes = {row: cause for part in pool.map(screen, cut_into_shards(listing)) for row, cause in part.items()}
        home.write(name, _Undecodable(causes=causes))
    if not causes:
        return listing, ()
    paths = tuple(listing.paths[row] for row in causes)
    log.warning("%s: %d images cannot be decoded, and are skipped: %s.", listing.root, len(paths), listed(paths))
    return listing.only(np.setdiff1d(np.arange(len(listing.paths)), list(causes))), paths
