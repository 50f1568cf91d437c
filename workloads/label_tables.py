"""Listing images from tables of paths and labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from cbm.errors import InputError
from workloads.class_lists import CLASS_COLUMNS, class_at, read_class_list
from workloads.documents import column, parse_table, whole_number
from workloads.image_folders import is_image
from workloads.listings import (
    SPLIT_NAMES,
    SPLITS,
    UNSPLIT,
    Listing,
    Placed,
    checked_classes,
    listing_of,
    splits_by_name,
)
from workloads.places import Place
from workloads.text_files import read_text
from workloads.trees import Index, walk

_PATH_COLUMNS = ("path", "file path", "filepath", "image path", "file", "file name", "filename", "image", "image id")
_LABEL_COLUMNS = (*(name for name in CLASS_COLUMNS if name != "name"), "label", "target")


def list_tables(folder: Place, tables: Sequence[str], root: Place, class_list: Place | None) -> Listing:
    """The images lie under `root`. They come in the order, and under the names, that a folder of them would have."""
    files, rows, seen = _Files(root), [], set()
    for table, split in zip(tables, splits_by_name(folder, tables), strict=True):
        for where, given, label, own_split in _rows(folder / table):
            file = files.find(given, where)
            if file in seen:
                raise InputError(f"{where}: {file} is listed twice. Keep one row for each image.")
            seen.add(file)
            rows.append((own_split or split, label, PurePosixPath(file).name, file, where))
    if not rows:
        raise InputError(f"{folder / tables[0]} lists no image.")
    if class_list and all(whole_number(row[1]) is not None for row in rows):
        names = read_class_list(class_list)
        rows = [(row[0], class_at(names, whole_number(row[1]) or 0, class_list, row[4]), *row[2:]) for row in rows]
    counts, images = Counter(row[:3] for row in rows), []
    for split, label, name, file, _ in sorted(rows, key=lambda row: (SPLITS.index(row[0]), *row[1:])):
        path = f"{label}/{name if counts[split, label, name] == 1 else file.replace('/', '-')}"
        images.append(Placed(split, label, path if split == UNSPLIT else f"{split}/{path}", file))
    return listing_of(root, checked_classes(folder / tables[0], images), images)


def _rows(path: Place) -> Iterator[tuple[str, str, str, str | None]]:
    """Where each is, and its image, label and split."""
    headed = parse_table(path, read_text(path, "table")).below(
        lambda header: None not in (column(header, *_PATH_COLUMNS), column(header, *_LABEL_COLUMNS))
    )
    if headed is None:
        raise InputError(f"{path} needs a header with a `path` or `image_id`, and a `class` or `label`.")
    header, table = headed
    image, label = (column(header, *names) or 0 for names in (_PATH_COLUMNS, _LABEL_COLUMNS))
    split = column(header, "split", "set", "subset", "partition")
    for line, cells in table.rows:
        where = f"{path}, line {line}"
        if not cells[image] or not cells[label]:
            raise InputError(f"{where}: the image or its class is empty.")
        if split is not None and cells[split].lower() not in SPLIT_NAMES:
            raise InputError(f"{where}: the split is {cells[split]!r}. It should be train, val or test.")
        yield where, cells[image], cells[label], None if split is None else SPLIT_NAMES[cells[split].lower()]


class _Files:
    def __init__(self, root: Place) -> None:
        self._root = root

    def find(self, given: str, where: str) -> str:
        """By its path from the root; or else by as much of its ending as any file has, with or without a suffix."""
        index, files, suffixes = self._found
        parts = PurePosixPath(given.replace("\\", "/")).parts
        endings = [""] if is_image(given) else suffixes
        for first in range(len(parts)):
            names = ["/".join(parts[first:]) + ending for ending in endings]
            found = [name for name in names if name in files] or [*filter(None, map(index.find, names))]
            if len(found) > 1:
                raise InputError(f"{where}: {given!r} may be {found[0]} or {found[1]}. Give its suffix.")
            if found:
                return found[0]
        raise InputError(f"{where}: there is no image {given!r} under {self._root}. Give their folder as `images`.")

    @cached_property
    def _found(self) -> tuple[Index, set[str], list[str]]:
        index, files = Index(self._root), set()
        for folder, names in walk(self._root):
            index.add(folder, [name for name in names if is_image(name)])
            files |= {folder + name for name in names if is_image(name)}
        return index, files, sorted({PurePosixPath(file).suffix for file in files})
