"""Listing Parquet files that hold the images themselves, as the Hugging Face hub's do. They are read where they lie."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from PIL import Image

from cbm.errors import InputError, listed
from search_spaces.study_file import limits
from workloads.datasets.listings import Listing
from workloads.images.decoding import is_image
from workloads.parsing.class_names import numbered
from workloads.parsing.documents import IMAGE_COLUMNS, column_key, suffix
from workloads.parsing.parquet_files import image_columns, label_names, plain_columns, read_images
from workloads.parsing.typed_tables import as_cell
from workloads.sources.external_shards import cached_index, listing_within
from workloads.sources.hints import Hints, ImageTable, Row
from workloads.sources.labels import labelled, rows_of
from workloads.sources.table_columns import with_labels
from workloads.storage import Home, Place, Value, digest


class _Index(Value):
    images: list[tuple[int, str]]
    """Each image's size, and the suffix of its format."""


def embeds_images(path: Place) -> bool:
    return suffix(path) == "parquet" and bool(image_columns(path))


def list_embedded(home: Home, root: Place, files: Sequence[str], class_list: Place | None, hints: Hints) -> Listing:
    """List the images in Parquet files. A file's own names for its labels win over `class_list`."""
    column = _image_column(root / files[0], hints)
    indexes = {file: _index(home, root / file, column).images for file in files}
    has_list = class_list is not None
    if not (rows := [row for file, own in indexes.items() for row in _rows(root, file, column, own, has_list, hints)]):
        raise InputError(f"{root / files[0]} holds no image.")
    found = labelled(rows, class_list, hints)
    listing = listing_within(root, found, [(row.place, indexes[row.holder][row.place][0]) for row in found.rows], hints)
    return replace(listing, column=column, signature=digest(listing.signature, column))


def _image_column(path: Place, hints: Hints) -> str:
    names = {column_key(name): name for name in image_columns(path)}
    chosen = hints.column("image", path, dict.fromkeys(names, ()))
    if len(found := [chosen] if chosen else [key for key in names if key in IMAGE_COLUMNS] or list(names)) > 1:
        raise InputError(f"{path} has images under {listed(found)}. Name one as `columns.image`.")
    return names[found[0]]


def _index(home: Home, path: Place, column: str) -> _Index:
    if column not in image_columns(path):
        raise InputError(f"{path} has no images under {column!r}, but the other files do. Leave it out.")
    return cached_index(home, path, column, _Index, lambda: _Index(images=list(_sizes_and_formats(path, column))))


def _sizes_and_formats(path: Place, column: str) -> Iterator[tuple[int, str]]:
    for row, data in enumerate(read_images(path, column), 1):
        if not data:
            raise InputError(f"{path}, row {row}: its {column!r} is empty. Embed every image, or give their paths.")
        limits.within(len(data), limits.MEMBER_BYTES, f"bytes in row {row}", path)
        yield len(data), _format(data)


def _format(data: bytes) -> str:
    try:
        return str(Image.open(io.BytesIO(data)).format).lower()
    except Exception:  # Encoding names the image and the cause.
        return "unknown"


def _rows(
    root: Place, file: str, column: str, index: list[tuple[int, str]], has_list: bool, hints: Hints
) -> Iterator[Row]:
    path, image = root / file, column_key(column)
    table, own_names, cells = plain_columns(path), label_names(path), {}
    for name, values in zip(table.column_names, table.columns, strict=True):
        said = {str(number): one for number, one in enumerate(numbered(own_names.get(name, [])))}
        cells[column_key(name)] = [said.get(cell, cell) for cell in map(as_cell, values.to_pylist())]
    # An absolute path only tells where the file's author kept the image, and exports must not show that.
    given = [
        PureWindowsPath(name).name if PureWindowsPath(name).root else name
        for name in cells.get(image, [""] * len(index))
    ]
    counts = Counter(given)
    cells[image] = [
        name if is_image(name) and counts[name] == 1 else f"{row}.{kind}"
        for row, (name, (_, kind)) in enumerate(zip(given, index, strict=True))
    ]
    wheres = [f"{path}, row {row + 1}" for row in range(len(index))]
    headings = {column_key(name): name for name in (*table.column_names, column)}
    found = with_labels(ImageTable(path, wheres, cells, image, headings), has_list, hints)
    if not found.label:
        raise InputError(f"{path} has images, but no column of labels. Add one called `label`.")
    # As in shards, a column may have the split that a row had before these files were made.
    return rows_of(found, file, hints, finds_split=False)
