"""A source's images, with each one's split and class."""

import gzip
import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cbm.errors import InputError, listed, suggestion
from search_spaces.study_file import limits
from workloads.parsing.parquet_files import read_images
from workloads.storage import Place, digest, storage
from workloads.storage.places import reading

UNSPLIT = "all"
SPLITS = ("train", "val", "test", UNSPLIT)
SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
SPLIT_NAMES |= {"training": "train", "testing": "test"}


@dataclass(frozen=True)
class Listing:
    """A source's images with their classes and splits, ordered by split. It is made without reading any image."""

    root: Place
    classes: tuple[str, ...]
    paths: list[str]
    """The images' names in shards. Each ends in the class and the original file name."""
    files: list[str]
    """Each image's file, relative to the root. In an ordinary image folder, these equal `paths`."""
    labels: np.ndarray
    splits: np.ndarray
    sizes: np.ndarray
    signature: str
    """A hash that changes when any file is added, moved or written to."""
    starts: np.ndarray | None = None
    """For images inside tars, the offset of each one's bytes in the uncompressed tar. In Parquet files, its row."""
    column: str | None = None
    """For images inside Parquet files, the column that holds them."""
    groups: np.ndarray | None = None
    """Each image's group, such as its patient, if the study names a column for that."""
    drawn: np.ndarray | None = None
    """Each image's drawn split, where the seed alone does not give it: because the home keeps it, or it has groups."""
    split_origin: str = "its folders"
    """What gave the splits, if any are given."""
    first_number: int | None = None
    """The number that its labels count from, if they point into a list of names."""
    notes: tuple[str, ...] = ()
    """Sentences on what the source holds and the listing leaves out."""

    def read(self, rows: Sequence[int]) -> Iterator[bytes]:
        for name, own in itertools.groupby(rows, self.files.__getitem__):
            try:
                if self.starts is None:
                    for row in own:
                        limits.within(self.sizes[row], limits.MEMBER_BYTES, "bytes", self.root / name)
                        yield (self.root / name).read_bytes()
                    continue
                if self.column:
                    yield from read_images(self.root / name, self.column, self.starts[list(own)].tolist())
                    continue
                with (self.root / name).open("rb") as file:
                    zipped = file.read(2) == b"\x1f\x8b"
                    file.seek(0)
                    tar = gzip.GzipFile(fileobj=file) if zipped else file
                    for row in own:
                        tar.seek(int(self.starts[row]))
                        yield tar.read(int(self.sizes[row]))
            except OSError as error:
                raise InputError(f"cannot read {self.root / name}: {error.strerror or error}.") from error

    def names(self, row: int) -> tuple[str, str]:
        """An image's path in shards, and the name that its source has for it: its file, or its member of a tar."""
        path, file = self.paths[row], self.files[row]
        return path, file if self.starts is None else path.partition(f"{file}-")[2]

    def gaps(self) -> Iterator[str]:
        """A sentence for each given split that lacks some of the classes."""
        for split in np.unique(self.splits):
            if len(absent := np.setdiff1d(range(len(self.classes)), self.labels[self.splits == split])):
                yield f"the {split} split has no image of {listed([self.classes[label] for label in absent])}."

    def digest_of(self, rows: np.ndarray) -> str:
        """A hash of these images' paths, which a copy of the source shares."""
        return digest(sorted(self.paths[row] for row in rows))

    def only(self, rows: np.ndarray) -> "Listing":
        trained = np.isin(self.splits[rows], ("train", UNSPLIT))
        if lost := sorted(set(self.classes) - {self.classes[label] for label in self.labels[rows[trained]]}):
            raise InputError(f"{self.root}: no training image of {listed(lost)} can be decoded.")
        return replace(
            self,
            paths=[self.paths[row] for row in rows],
            files=[self.files[row] for row in rows],
            labels=self.labels[rows],
            splits=self.splits[rows],
            sizes=self.sizes[rows],
            signature=digest(self.signature, rows.tolist()),
            starts=None if self.starts is None else self.starts[rows],
            groups=None if self.groups is None else self.groups[rows],
            drawn=None if self.drawn is None else self.drawn[rows],
        )


class ListedImage(NamedTuple):
    """One row of a listing."""

    split: str
    class_name: str
    path: str
    file: str

    @classmethod
    def under(cls, split: str, class_name: str, file: str) -> "ListedImage":
        """An image for `as_in_folders`, with the usual folder of its split."""
        return cls(split, class_name, "" if split == UNSPLIT else f"{split}/", file)


def listing_of(root: Place, classes: tuple[str, ...], images: Iterable[ListedImage]) -> Listing:
    label_of = {name: label for label, name in enumerate(classes)}
    signature = hashlib.sha256(ascii(str(root)).encode())
    paths, files, labels, splits, sizes = [], [], [], [], []
    state_of = lru_cache(1)(storage(root).state)
    with reading():
        for split, class_name, path, file in images:
            size, stamp = state_of(file)
            signature.update(f"{path!a} {file!a} {size} {stamp}\n".encode())
            paths.append(path)
            files.append(file)
            labels.append(label_of[class_name])
            splits.append(split)
            sizes.append(size)
    return Listing(
        root, classes, paths, files, np.array(labels), np.array(splits), np.array(sizes), signature.hexdigest()
    )


def as_in_folders(images: Sequence[ListedImage]) -> list[tuple[int, ListedImage]]:
    """The images in the order and under the paths that class folders would give, each with its place among those given.

    The `path` that an image comes with is only its split's folder. Namesakes in a class get their folders in front.
    """
    keys = [(SPLITS.index(image.split), image.class_name, image.file.rpartition("/")[2]) for image in images]
    counts, named = Counter(keys), []
    for row in sorted(range(len(images)), key=lambda row: (keys[row], images[row].file)):
        split, class_name, folder, file = images[row]
        path = f"{folder}{class_name}/{keys[row][2] if counts[keys[row]] == 1 else file.replace('/', '-')}"
        named.append((row, ListedImage(split, class_name, file if path == file else path, file)))
    return named


def with_splits(listing: Listing, splits: Sequence[str], origin: str, notes: tuple[str, ...] = ()) -> Listing:
    """A listing of files with these splits for its images, as if they lay in the splits' folders."""
    given = [
        ListedImage.under(split, listing.classes[label], file)
        for split, label, file in zip(splits, listing.labels, listing.files, strict=True)
    ]
    order, images = zip(*as_in_folders(given), strict=True)
    return replace(
        listing_of(listing.root, checked_classes(listing.root, images), images),
        groups=None if listing.groups is None else listing.groups[list(order)],
        split_origin=origin,
        first_number=listing.first_number,
        notes=(*listing.notes, *notes),
    )


def checked_classes(origin: Place, images: Sequence[ListedImage], trains: bool = True) -> tuple[str, ...]:
    """The sorted class names of the training images. Raises InputError if another split has any other class."""
    if not trains:
        return tuple(sorted({image.class_name for image in images}))
    present: dict[str, set[str]] = defaultdict(set)
    for image in images:
        present[image.split].add(image.class_name)
    if UNSPLIT in present and len(present) > 1:
        stray = next(image.file for image in images if image.split == UNSPLIT)
        raise InputError(f"{origin}: {stray} is in no split, but others are. Name its split under `splits`.")
    classes = present.get("train") or present.get(UNSPLIT, set())
    if len(classes) < 2:
        raise InputError(f"{origin} needs training images of two or more classes, and has {len(classes)}.")
    limits.within(len(classes), limits.CLASSES, "classes", origin)
    spellings = Counter(name.casefold() for name in classes if len(name) > 1)  # `A` and `a` are two letters.
    if alike := sorted(name for name in classes if spellings[name.casefold()] > 1):
        raise InputError(f"{origin} has classes that differ only in case: {listed(alike)}. Join them, or rename one.")
    for split, names in present.items():
        if unknown := sorted(names - classes):
            raise InputError(
                f"{origin}: {listed(unknown)} has {split} images but none in train. {suggestion(unknown[0], classes)}"
            )
    return tuple(sorted(classes))
