"""Listing images from tables of paths and labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from cbm.errors import InputError, listed
from workloads.datasets.images import is_image
from workloads.datasets.listings import (
    SPLIT_NAMES,
    SPLITS,
    UNSPLIT,
    ListedImage,
    Listing,
    checked_classes,
    listing_of,
    splits_by_name,
)
from workloads.parsing.class_lists import label_names
from workloads.parsing.class_names import squashed
from workloads.parsing.documents import CLASS_COLUMNS, IMAGE_COLUMNS, SPLIT_COLUMNS, column, read_table, whole_number
from workloads.parsing.file_trees import Index, walk
from workloads.storage import Place

_LABEL_COLUMNS = (*(name for name in CLASS_COLUMNS if name != "name"), "label", "target")


def list_tables(
    folder: Place, tables: Sequence[str], root: Place, class_list: Place | None, trains: bool = True
) -> Listing:
    """List the images under `root` that tables name, in the order and under the names that a folder would give."""
    files, rows, seen = _Files(root), [], set()
    for table, split in zip(tables, splits_by_name(folder, tables), strict=True):
        for where, given, label, own_split in _rows(folder / table):
            file = files.find(given, where, table.rpartition("/")[0])
            if file in seen:
                raise InputError(f"{where}: {file} is listed twice. Keep one row for each image.")
            seen.add(file)
            rows.append((own_split or split, label, PurePosixPath(file).name, file, where))
    if not rows:
        raise InputError(f"{folder / tables[0]} lists no image.")
    if class_list and all(whole_number(row[1]) is not None for row in rows):
        names = label_names({whole_number(row[1]) or 0: row[4] for row in rows}, class_list, trains)
        rows = [(row[0], names[whole_number(row[1]) or 0], *row[2:]) for row in rows]
    spellings: dict[str, str] = {}
    for _, label, _, _, where in rows:
        if spellings.setdefault(squashed(label), label) != label:
            raise InputError(f"{where}: {label!a} is nearly {spellings[squashed(label)]!a}. Spell each class one way.")
    counts, images = Counter(row[:3] for row in rows), []
    for split, label, name, file, _ in sorted(rows, key=lambda row: (SPLITS.index(row[0]), *row[1:])):
        path = f"{label}/{name if counts[split, label, name] == 1 else file.replace('/', '-')}"
        images.append(ListedImage(split, label, path if split == UNSPLIT else f"{split}/{path}", file))
    return listing_of(root, checked_classes(folder / tables[0], images, trains), images)


def _rows(path: Place) -> Iterator[tuple[str, str, str, str | None]]:
    """Yield each row's location (for errors), image, label and split."""
    headed = read_table(path, "table").below(
        lambda header: None not in (column(header, *IMAGE_COLUMNS), column(header, *_LABEL_COLUMNS))
    )
    if headed is None:
        raise InputError(f"{path} needs a header with a `path` or `image_id`, and a `class` or `label`.")
    header, table = headed
    image, rows = column(header, *IMAGE_COLUMNS) or 0, [cells for _, cells in table.rows]
    labels = {
        name: tuple(unicodedata.normalize("NFC", cells[header.index(name)]) for cells in rows)
        for name in _LABEL_COLUMNS
        if name in header
    }
    worded = {name: own for name, own in labels.items() if any(whole_number(cell) is None for cell in own)}
    if len(set(worded.values())) > 1:
        raise InputError(f"{path} has the columns {listed(list(worded))}. Keep one for the class, and rename the rest.")
    own = next(iter((worded or labels).values()))
    for (line, cells), label, split in zip(table.rows, own, _splits(path, header, rows, image, own), strict=True):
        where = f"{path}, line {line}"
        if not cells[image] or not label:
            raise InputError(f"{where}: the image or its class is empty.")
        if split is not None and split.lower() not in SPLIT_NAMES:
            raise InputError(f"{where}: the split is {split!r}. It should be train, val or test.")
        yield where, cells[image], label, split and SPLIT_NAMES[split.lower()]


def _splits(
    path: Place, header: list[str], rows: list[list[str]], image: int, labels: Sequence[str]
) -> Sequence[str | None]:
    """Each row's split, from a split column, any column that holds only splits, or the paths' first folders."""
    if (place := column(header, *SPLIT_COLUMNS)) is not None:
        return [cells[place] for cells in rows]
    folders = tuple(re.split(r"[/\\]", cells[image].removeprefix("./"))[0] for cells in rows)
    for values in (*zip(*rows, strict=True), folders):
        if values != labels and all(value.lower() in SPLIT_NAMES for value in values) and len(set(values)) > 1:
            return values
    if marks := [name for name in header if SPLIT_NAMES.keys() & name.split()]:
        raise InputError(f"{path} has a column {marks[0]!r}. Give the split as train, val or test under `split`.")
    return [None] * len(rows)


class _Files:
    def __init__(self, root: Place) -> None:
        self._root = root

    def find(self, given: str, where: str, beside: str) -> str:
        """Find an image by its path from the table or the root, or else by as much of its ending as any file has."""
        index, files, folders, suffixes = self._found
        parts = PurePosixPath(given.replace("\\", "/")).parts
        endings = [""] if is_image(given) else suffixes
        for first in range(len(parts)):
            names = ["/".join(parts[first:]) + ending for ending in endings]
            near = ([start + name for name in names if start + name in files] for start in (f"{beside}/", ""))
            found = next(filter(None, near), None) or [*filter(None, map(index.find, names))]
            if len(found) > 1:
                raise InputError(f"{where}: {given!r} may be {found[0]} or {found[1]}. Give its suffix.")
            if found:
                return found[0]
            if first < len(parts) - 1 and parts[first] in folders:
                break  # That folder is here and lacks it, so a file of the same name elsewhere is another image.
        raise InputError(f"{where}: there is no image {given!r} under {self._root}. Give their folder as `images`.")

    @cached_property
    def _found(self) -> tuple[Index, set[str], set[str], list[str]]:
        index, files = Index(self._root), set()
        for folder, names in walk(self._root):
            index.add(folder, [name for name in names if is_image(name)])
            files |= {folder + name for name in names if is_image(name)}
        folders = {file.partition("/")[0] for file in files}
        return index, files, folders, sorted({PurePosixPath(file).suffix for file in files})
