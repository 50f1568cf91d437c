"""Listing Parquet files that hold the images themselves, as the Hugging Face hub's do. They are read where they lie."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np
from PIL import Image

from cbm.errors import Damaged, InputError, listed
from search_spaces.study_file import limits
from workloads.datasets.listings import Listing
from workloads.images.decoding import is_image
from workloads.parsing.class_names import numbered
from workloads.parsing.documents import IMAGE_COLUMNS, suffix
from workloads.parsing.parquet_files import image_columns, label_names, plain_columns, read_images
from workloads.parsing.typed_tables import as_cell
from workloads.sources.external_shards import listing_within
from workloads.sources.hints import Hints, column_key
from workloads.sources.labels import Sheet, joined, labelled, only, pointers, sheet_of, with_class_names
from workloads.sources.table_columns import ImageTable, with_labels
from workloads.storage import Home, Place, Value, digest, named, storage


class _Index(Value):
    images: list[tuple[int, str]]
    """Each image's size, and the suffix of its format."""


def embeds_images(path: Place) -> bool:
    return suffix(path) == "parquet" and bool(image_columns(path))


def list_embedded(home: Home, root: Place, files: Sequence[str], class_list: Place | None, hints: Hints) -> Listing:
    """List the images in Parquet files. A file's own names for its labels win over `class_list`."""
    column = _image_column(root / files[0], hints)
    indexes = {file: _index(home, root / file, column).images for file in files}
    sheet = joined([_sheet(root, file, column, own, class_list is not None, hints) for file, own in indexes.items()])
    if not sheet.rows:
        raise InputError(f"{root / files[0]} holds no image.")
    kept, notes = labelled(sheet, class_list, hints)
    rows, others = only(sheet, kept)
    rows, first = with_class_names(rows, pointers(rows, class_list), class_list, hints)
    spans = np.array([(row, size) for own in indexes.values() for row, (size, _) in enumerate(own)])[kept]
    listing = listing_within(root, Sheet(rows, others), spans, hints)
    return replace(listing, column=column, signature=digest(listing.signature, column), first_number=first, notes=notes)


def _image_column(path: Place, hints: Hints) -> str:
    names = {column_key(name): name for name in image_columns(path)}
    chosen = hints.column("image", path, dict.fromkeys(names, ()))
    if len(found := [chosen] if chosen else [key for key in names if key in IMAGE_COLUMNS] or list(names)) > 1:
        raise InputError(f"{path} has images under {listed(found)}. Name one as `columns.image`.")
    return names[found[0]]


def _index(home: Home, path: Place, column: str) -> _Index:
    """The index of a file's images. It is cached in the home, since making it reads the whole file."""
    if column not in image_columns(path):
        raise InputError(f"{path} has no images under {column!r}, as the other files have. Leave it out.")
    name, images = f"cache/indexes/{named(path.name, str(path), storage(path).state(), column)}.json", []
    try:
        return home.local.read(name, _Index)
    except Damaged:
        for row, data in enumerate(read_images(path, column), 1):
            if not data:
                raise InputError(
                    f"{path}, row {row}: its {column!r} has no bytes. Embed every image, or give their paths as text."
                ) from None
            limits.within(len(data), limits.MEMBER_BYTES, f"bytes in row {row}", path)
            images.append((len(data), _format(data)))
    home.local.write(name, index := _Index(images=images))
    return index


def _format(data: bytes) -> str:
    try:
        return str(Image.open(io.BytesIO(data)).format).lower()
    except Exception:  # Encoding names the image and the cause.
        return "unknown"


def _sheet(root: Place, file: str, column: str, index: list[tuple[int, str]], has_list: bool, hints: Hints) -> Sheet:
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
    columns, label = with_labels(ImageTable(path, wheres, cells, image, headings), has_list, hints)
    if label is None:
        raise InputError(f"{path} has images, but no column of labels.")
    # As in shards, a column may have the split that a row had before these files were made.
    return sheet_of(root, file, wheres, columns, image, label, hints, finds_split=False)
