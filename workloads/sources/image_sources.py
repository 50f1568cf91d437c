"""Telling what kind of thing a dataset's `source` is, and listing it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cbm.errors import Damaged, InputError, listed
from search_spaces.study_file.datasets import Columns
from workloads.datasets.listings import UNSPLIT, Listing, with_splits
from workloads.datasets.manifests import cut_into_shards
from workloads.images.decoding import MOST_PIXELS, decode, is_image
from workloads.images.files import images_under
from workloads.parsing.file_trees import check_links, walk
from workloads.parsing.patterns import expand, is_pattern
from workloads.sources.embedded_images import embeds_images, list_embedded
from workloads.sources.external_shards import CLASS_NAMES, SUFFIXES, list_shards
from workloads.sources.given_splits import splits_of_paths
from workloads.sources.hints import Hints, pair_up
from workloads.sources.image_folders import list_images, subfolders
from workloads.sources.label_tables import is_label_table, list_tables
from workloads.sources.split_lists import LIST_FOLDERS, with_listed_splits
from workloads.storage import Home, Place, Value, named, scan

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def is_no_archive(given: Place) -> bool:
    """Whether a source is tables, shards or Parquet files, which are read as such even under a catalog name."""
    if not given.is_dir():
        return is_pattern(given) or is_label_table(given)
    return (given / CLASS_NAMES).is_file() or any(embeds_images(given / file) for file in _files_unless_images(given))


def list_given(
    home: Home,
    given: Place,
    class_list: Place | None,
    images: Place | None,
    trains: bool = True,
    hints: Hints | None = None,
) -> Listing:
    """List any kind of source. Without `trains`, it may have any splits and only some of the classes."""
    hints = replace(hints or Hints(), trains=trains)
    if given.is_dir():
        folder, files = given, _files_unless_images(given)
        files = [file for file in files if file.lower().endswith(SUFFIXES) or embeds_images(given / file)]
        if not files:
            return list_folder(given, class_list, hints)
    else:
        folder, files = expand(given)
        files = [file for file in files if folder / file != class_list] or files
    if shards := [file for file in files if file.lower().endswith(SUFFIXES)]:
        listing = list_shards(home, folder, shards, class_list, hints)
    elif embeds_images(folder / files[0]):
        listing = list_embedded(home, folder, files, class_list, hints)
    elif all(is_label_table(folder / file) for file in files):
        listing = list_tables(folder, files, images or folder, class_list, hints)
    elif given.exists() or is_pattern(given):
        raise InputError(f"{given} is not a folder of images, a table of them such as a .csv, or shards in .tar(.gz).")
    else:
        return list_images(given, hints)
    return with_listed_splits(listing, folder, hints, [folder / file for file in shards or files])


def list_folder(given: Place, class_list: Place | None, hints: Hints) -> Listing:
    """List a folder of images, with the split that its folders, its files' names or lists beside it give."""
    root = _unwrapped(given, hints)
    listing, tables = _list_labelled(root, class_list, hints)
    if not hints.trains or tables:
        return with_listed_splits(listing, root, hints, [root / table for table in tables])
    if hints.columns.split is False:
        return with_splits(listing, [UNSPLIT] * len(listing.paths), "") if UNSPLIT not in listing.splits else listing
    if UNSPLIT in listing.splits:
        labels = [listing.classes[label] for label in listing.labels]
        if found := splits_of_paths(root, listing.files, labels, hints):
            listing = with_splits(listing, *found)
    listing = with_listed_splits(listing, given, hints)
    if hints.own_splits and UNSPLIT in listing.splits:
        raise InputError(f"{root} has no folder or list with a name that `splits` gives. Mend `splits`, or remove it.")
    return listing


def _files_unless_images(root: Place) -> list[str]:
    """The files under a folder. Empty if a subfolder has images, since those count before any archive there."""
    found = {}
    for folder, names in walk(root):
        if folder and any(map(is_image, names)):
            return []
        found[folder] = names
    for folder, names in found.items():
        check_links(root / folder, names)
    return [folder + name for folder, names in found.items() for name in names]


def _unwrapped(root: Place, hints: Hints) -> Place:
    """The folder below any single ones that only wrap it, as unpacking an archive leaves them."""
    inside = [name for name in subfolders(root) if name.lower() not in LIST_FOLDERS or images_under(root / name)[0]]
    wraps = len(inside) == 1 and not hints.split_of(inside[0]) and not _metadata_in(root)
    wraps = wraps and not any(map(is_image, scan(root)))
    return _unwrapped(root / inside[0], hints) if wraps and subfolders(root / inside[0]) else root


def _metadata_in(folder: Place) -> list[str]:
    return [name for name in _METADATA if (folder / name).is_file()][:1]


def _list_labelled(root: Place, class_list: Place | None, hints: Hints) -> tuple[Listing, list[str]]:
    """List class folders, or else Hugging Face's image folders. Also returns the `metadata` tables that gave labels."""
    inside = subfolders(root)
    of_splits = {name: _metadata_in(root / name) for name in inside} if any(map(hints.split_of, inside)) else {}
    tables = _metadata_in(root) or [f"{name}/{own[0]}" for name, own in of_splits.items() if own]

    def by_tables() -> Listing:
        if "/" in tables[0] and (bare := [name for name, own in of_splits.items() if not own]):
            raise InputError(
                f"{root} has {tables[0]}, but no such table in {listed(bare)}. Add one, or give the tables as `source`."
            )
        return list_tables(root, tables, root, class_list, hints)

    if hints.trains and hints.columns != Columns():
        if tables:
            return by_tables(), tables
        if hints.columns != Columns(split=False):
            raise InputError(f"{root} has class folders and no table, so `columns` cannot apply. Give a table.")
    try:
        listing = list_images(root, hints)
    except InputError:
        if not tables:
            raise
        return by_tables(), tables
    other = None
    with suppress(InputError):  # Beside class folders, the tables may hold only captions.
        other = by_tables() if tables else None
    if other and not _agrees(other, listing):
        raise InputError(
            f"{root}: {tables[0]} gives other classes or splits than the folders do. To use it, name its labels' "
            "column as `columns.class`. To use the folders, rename it."
        )
    return listing, []


def _agrees(table: Listing, folders: Listing) -> bool:
    """Whether the folders hold a table's images, in its classes and in any splits that it gives."""
    rows = {file: row for row, file in enumerate(folders.files)}
    if not rows.keys() >= set(table.files):
        return False
    own = [rows[file] for file in table.files]
    same_splits = UNSPLIT in table.splits or bool((table.splits == folders.splits[own]).all())
    return same_splits and pair_up(table.labels.tolist(), folders.labels[own].tolist())


class _Undecodable(Value):
    FORMAT = "undecodable"
    causes: dict[int, str]
    """Why each bad image cannot be decoded, by row."""


def without_bad_images(home: Home, listing: Listing, advance: Callable[[int], None]) -> tuple[Listing, tuple[str, ...]]:
    """The listing without undecodable images, and their paths. Each image is tried once, and the result is stored."""

    def screen(rows: Sequence[int]) -> dict[int, str]:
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
        causes = screen(known := list(home.read(name, _Undecodable).causes))  # A later decoder may read more of them.
        advance(len(listing.paths) - len(known))
    except Damaged:
        with ThreadPoolExecutor(8) as pool:
            causes = {row: cause for part in pool.map(screen, cut_into_shards(listing)) for row, cause in part.items()}
        home.write(name, _Undecodable(causes=causes))
    if not causes:
        return listing, ()
    paths = tuple(listing.paths[row] for row in causes)
    return listing.only(np.setdiff1d(np.arange(len(listing.paths)), list(causes))), paths
