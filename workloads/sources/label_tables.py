"""Listing images from tables and lists of paths and labels, and from CoOp's split files."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from cbm.errors import InputError
from workloads.datasets.image_names import ImageNames, folders_of, only_file
from workloads.datasets.listings import ListedImage, Listing, as_in_folders, checked_classes
from workloads.images.decoding import is_image
from workloads.parsing.class_names import numbered, squashed
from workloads.parsing.documents import LIST_SUFFIXES, Table, is_table, parse_nested, read_table, suffix
from workloads.parsing.file_trees import files_under
from workloads.parsing.text_files import read_text
from workloads.sources.folder_classes import classes_of
from workloads.sources.given_splits import given_splits, splits_in
from workloads.sources.hints import Hints, Row
from workloads.sources.labels import labelled, rows_of
from workloads.sources.table_columns import LABEL, image_table, with_labels
from workloads.storage import Place, scan


def is_label_table(path: Place) -> bool:
    return is_table(path) or suffix(path) in ("json", *LIST_SUFFIXES)


def list_tables(folder: Place, tables: Sequence[str], root: Place, class_list: Place | None, hints: Hints) -> Listing:
    """List the images under `root` that tables name, in the order and under the names that a folder would give."""
    if not (rows := list(_rows(folder, tables, root, class_list is not None, hints))):
        raise InputError(f"{folder / tables[0]} lists no image. Give it a row for each.")
    found, files = labelled(rows, class_list, hints), dict[str, None]()
    for row, file in zip(rows := found.rows, _files(root, rows), strict=True):
        if file in files:
            raise InputError(f"{row.where}: {file} is listed twice. Keep one row for each image.")
        files[file] = None
    spellings: dict[str, str] = {}
    for label, where in {row.label: row.where for row in rows}.items():
        if "\0" in label:
            raise InputError(f"{where}: the class {label!a} has a control character. Remove it.")
        if spellings.setdefault(squashed(label), label) != label:
            raise InputError(f"{where}: {label!a} is nearly {spellings[squashed(label)]!a}. Spell each class one way.")
    splits, origin = given_splits(folder, rows, list(files), hints)
    given = [ListedImage.under(split, row.label, file) for split, row, file in zip(splits, rows, files, strict=True)]
    order, images = zip(*as_in_folders(given), strict=True)
    origin = "its lists" if suffix(folder / tables[0]) == "json" else origin
    return found.listing(root, checked_classes(folder / tables[0], images, hints.trains), images, order, origin)


def _files(root: Place, rows: Sequence[Row]) -> Iterator[str]:
    """Yield each row's file: the one at its path from its table or from `root`, or else one that ends like that."""
    files = list(filter(is_image, files_under(root)))
    known, suffixes = set(files), sorted({posixpath.splitext(file)[1] for file in files})
    with_images = set(map(posixpath.dirname, files))
    images = ImageNames(zip(files), [name for name, is_folder in scan(root).items() if is_folder])
    in_any_row = {name for row in rows for name in folders_of(row.image)}

    def is_namesake(file: str, path: str) -> bool:
        """Whether a file lacks a folder of the path, and lies in one that only other rows name, such as a class's."""
        written, actual = folders_of(path), folders_of(file)
        return bool(written - actual and actual & in_any_row - written)

    for row in rows:
        if not (path := row.image.replace("\\", "/")):
            raise InputError(f"{row.where}: its image is empty. Name one, or remove the row.")
        beside, endings = posixpath.join(posixpath.dirname(row.holder), path), [""] if is_image(path) else suffixes
        exact = (known.intersection(posixpath.normpath(own) + ending for ending in endings) for own in (beside, path))
        if not (found := sorted(next(filter(None, exact), ()))):
            near = images.nearest(beside if posixpath.dirname(beside) in with_images else path, not is_image(path))
            found = _whole([files[place] for place in near if not is_namesake(files[place], path)], row.holder, path)
        if not (file := only_file(root, row.image, found)):
            raise InputError(
                f"{row.where}: there is no image {row.image!r} under {root}. Mend the row, or give the images' folder "
                "as `images`."
            )
        yield file


def _whole(found: list[str], table: str, path: str) -> list[str]:
    """Of the files that end like a path, those whose whole path from the table, or else from the root, is its end."""
    for start in (posixpath.dirname(table), ""):
        tails = {posixpath.join(start, *path.split("/")[first:]) for first in range(path.count("/") + 1)}
        if whole := [file for file in found if tails & {file, posixpath.splitext(file)[0]}]:
            return whole
    return found


def _rows(folder: Place, names: Sequence[str], root: Place, has_list: bool, hints: Hints) -> Iterator[Row]:
    """Yield each table's rows. Where no table has labels, the images' folders give them."""
    tables = [
        image_table(_coop_table(path), root, hints, "entry")
        if suffix(path) == "json"
        else image_table(read_table(path, "table"), root, hints)
        for path in (folder / name for name in names)
    ]
    tables = [with_labels(table, has_list, hints) for table in tables]
    bare = [table for table in tables if not table.label]
    if bare and len(bare) < len(tables):
        raise InputError(f"{bare[0].path} has no labels, but the other tables do. Add them, or leave it out.")
    class_of = _classes_of_paths(bare[0].path, [p for one in bare for p in one.cells[one.image]], hints) if bare else {}
    for name, table in zip(names, tables, strict=True):
        if bare:
            labels = [class_of[path] for path in table.cells[table.image]]
            table = table._replace(cells={**table.cells, LABEL: labels}, label=LABEL)
        yield from rows_of(table, name, hints)


def _classes_of_paths(origin: Place, paths: Sequence[str], hints: Hints) -> dict[str, str]:
    """Each path's class, from its folders. The first ones are skipped if all paths share them or they are splits."""
    folders = {path: PurePosixPath(path.replace("\\", "/").lstrip("/")).parent.parts for path in paths}
    distinct, start = set(folders.values()), 0
    if bare := [path for path, own in folders.items() if not own]:
        raise InputError(f"{origin} gives {bare[0]!r} no class. Add a column of labels, or list the class folders too.")

    def holds_no_classes(level: set[str]) -> bool:
        return len(level) == 1 or all(splits_in(name, hints) for name in level)

    while min(map(len, distinct), default=0) > start + 1 and holds_no_classes({own[start] for own in distinct}):
        start += 1
    class_of = classes_of(origin, sorted({"/".join(own[start:]) for own in distinct}), hints)
    if class_of and hints.trains and holds_no_classes({*class_of.values()}):
        raise InputError(f"{origin} has no labels, and its images are not in class folders. Add a column of labels.")
    return {path: class_of["/".join(own[start:])] for path, own in folders.items()}


def _coop_table(path: Place) -> Table:
    """CoOp's split file as a table. It holds each split's list of [path, class number, class name]."""
    content = parse_nested(path, read_text(path, "split file"))
    lists = content if isinstance(content, dict) and all(isinstance(own, list) for own in content.values()) else {}
    entries = [(split, entry) for split, own in lists.items() for entry in own]
    if not entries or any(not isinstance(one, list) or [*map(type, one)] != [str, int, str] for _, one in entries):
        raise InputError(f'{path} is not a split file as CoOp\'s are: {{"train": [[path, number, class], ...], ...}}.')
    classes = sorted({(number, name.strip()) for _, (_, number, name) in entries})
    if len(names := dict(classes)) < len(classes):
        number, name = next(pair for pair in classes if names[pair[0]] != pair[1])
        raise InputError(f"{path} calls class {number} both {name!r} and {names[number]!r}. Give it one name.")
    names = dict(zip(names, numbered(list(names.values())), strict=True))
    rows = [["path", "class", "split"], *([file, names[number], split] for split, (file, number, _) in entries)]
    return Table(path, list(enumerate(rows)))
