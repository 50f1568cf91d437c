"""Listing a catalog dataset's images, and describing which split they follow."""

from dataclasses import replace

from cbm.errors import InputError
from workloads.catalog import cifar, imagenet
from workloads.catalog.papers_split import Incomplete, place
from workloads.catalog.published import class_names, split_lists
from workloads.catalog.schema import Entry
from workloads.catalog.sources import Progress, Source, by_hand, image_folder
from workloads.datasets.image_names import file_finder
from workloads.datasets.listings import UNSPLIT, Listing, listing_of
from workloads.parsing.file_trees import files_under
from workloads.sources.hints import Hints
from workloads.sources.image_sources import list_folder
from workloads.storage import Home, Place

PAPERS = "papers"


def list_source(home: Home, source: Source, progress: Progress, hints: Hints | None = None) -> tuple[Listing, str]:
    """List a source's images and describe its split. Downloads what is missing; an ordinary folder needs nothing."""
    entry = source.entry
    if source.ordinary:
        root = image_folder(home, source, progress)
        listing = _list_ordinary(entry, root, hints or Hints())
        return listing, _own_split(entry, listing)
    assert entry.published
    lists = split_lists(home, entry.published)
    if entry.images.layout == "imagenet":
        ids = imagenet.wordnet_ids(list(lists["test"]))  # Before the hours of unpacking.
        root = image_folder(home, source, progress)
        images, split = imagenet.place_images(root, lists, ids, entry.sizes["train"]), imagenet.SPLIT
    else:
        root = image_folder(home, source, progress)
        find, split = file_finder(root, files_under(root)), PAPERS
        batches = entry.images.layout == "cifar"
        images = place(root, lists, lambda *image: find(cifar.image_file(*image) if batches else image[-1]))
    try:
        return listing_of(root, class_names(home, entry.published), images), split
    except Incomplete as error:
        if source.download:
            raise InputError(f"{error} Delete that folder, and run the study again.") from error
        given = ", ".join(map(str, source.archives or [source.folder]))
        raise InputError(
            f"{str(error).replace(str(root), given, 1)} {by_hand(entry)}. "
            "To use a part of it, give an image folder under another dataset name."
        ) from error


def _list_ordinary(entry: Entry, root: Place, hints: Hints) -> Listing:
    try:
        listing = list_folder(root, None, hints)
    except InputError as error:
        if entry.published is None:
            raise
        raise InputError(f"{error} It is also not {entry.title} as published, which is {entry.images.get}") from error
    if len(listing.classes) > entry.classes:
        note = f"The folder has {len(listing.classes):,} classes, but {entry.title} has {entry.classes:,}."
        return replace(listing, notes=(*listing.notes, note))
    return listing


def _own_split(entry: Entry, listing: Listing) -> str:
    if UNSPLIT in listing.splits:
        used = "seeded splits of the folder"
    elif "val" in listing.splits:
        used = "the folder's own splits"
    else:
        used = "the folder's own splits with a tenth of train as validation"
    return f"{used}, not the papers'" if entry.published else f"{used}; the papers' split is not published"
