"""Finding the columns of images and of labels in a table, or in a list that has no header."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence

from cbm.errors import InputError, listed
from workloads.datasets.listings import SPLIT_NAMES
from workloads.images.decoding import is_image
from workloads.parsing.documents import (
    ASIDE_COLUMNS,
    CLASS_COLUMNS,
    IMAGE_COLUMNS,
    NUMBER,
    Table,
    column,
    column_key,
    flag,
    is_missing,
)
from workloads.sources.given_splits import marks_a_split, split_column
from workloads.sources.hints import Cells, Hints, ImageTable, integer, pair_up
from workloads.storage import Place

LABEL = ".label"
"""The key of the labels where they come from folders, or from a column for each class."""
_LABEL_COLUMNS = (*(name for name in CLASS_COLUMNS if name != "name"), "label", "target")


class NoImages(InputError):
    """A table in which no column is known to name images."""


def image_table(table: Table, root: Place, hints: Hints, unit: str = "line") -> ImageTable:
    """Find a table's header, if it has one, and its column of images. `root` is the images' folder."""
    path, columns = table.path, hints.columns
    images = (*([column_key(columns.image)] if columns.image else []), *IMAGE_COLUMNS)
    labels = (*([column_key(columns.class_)] if columns.class_ else []), *_LABEL_COLUMNS)

    def has_images(header: Sequence[str]) -> bool:
        return column(header, *images) is not None and not any(map(is_image, header))

    if table.spaced and table.rows and [column_key(cell) for cell in table.rows[0][1]] in ([one] for one in images):
        headed = None  # One column, whose paths may hold spaces.
    else:
        headed = table.below(lambda own: has_images(own) and column(own, *labels) is not None)
        headed = headed or table.below(has_images)
    table = headed or _without_header(table, root, (columns.image or "").lower().startswith("column"))
    header = table.keys
    cells = {key: tuple(table.cells(key)) for key in header}
    if twice := [key for key in header if header.count(key) > 1 and key and column(header, *labels) is None]:
        raise InputError(f"{path} has the column {twice[0]!r} twice. Keep one.")
    image = hints.column("image", path, cells) or header[column(header, *images) or 0]
    wheres = [f"{path}, {unit} {line}" for line, _ in table.rows]
    return ImageTable(path, wheres, cells, image, dict(zip(header, table.header, strict=True)) if headed else {})


def with_labels(table: ImageTable, has_list: bool, hints: Hints) -> ImageTable:
    """The table with its `label` column found. That stays empty if it gives only images, and perhaps splits."""
    path, cells = table.path, dict(table.cells)
    of_classes = [column_key(name) for name in hints.columns.of_classes]
    if absent := [name for name in of_classes if name not in cells]:
        if hints.trains:
            raise InputError(f"{path} has no {absent[0]!r}, which `columns.class` names. It has {listed(list(cells))}.")
        of_classes = []
    label = hints.column("class", path, cells)
    if not label and not of_classes and cells.keys() & _LABEL_COLUMNS:
        label = _label_column(path, cells, has_list)
    if not label and not of_classes:
        roles = [table.image, *(hints.column(role, path, cells) for role in ("group", "split")), *ASIDE_COLUMNS]
        roles.append(split_column(path, cells, roles, hints))
        # A class may be called "train".
        free = [name for name in cells if name not in roles and (name in SPLIT_NAMES or not marks_a_split(name))]
        if not free:
            return table
        if not table.headings and len(free) > 1:
            raise InputError(
                f"{path} has no header, and {len(cells)} columns. Say what they hold, as in `columns: "
                "{class: column 2, split: column 3}`. Put a class's name in quotes if it has spaces."
            )
        if not table.headings:
            label = free[0]
        elif len(free) > 1 and not {*free} <= {*SPLIT_NAMES} and all(_is_of_flags(cells[name]) for name in free):
            of_classes = free
        else:
            raise InputError(
                f"{path} has no `class` or `label` among {listed(list(cells))}. Name its column as `columns.class`, "
                "or if each class has a column of 1 and 0, list those there."
            )
    if not label:
        label, cells[LABEL] = LABEL, _marked_classes(table, of_classes, hints)
        cells = {name: own for name, own in cells.items() if name not in of_classes}
    cells[label] = tuple(unicodedata.normalize("NFC", cell) for cell in cells[label])
    return table._replace(cells=cells, label=label)


def _without_header(table: Table, root: Place, is_named: bool) -> Table:
    """A list of images under the header `column 1`, `column 2` and so on. With `is_named`, any may hold the images."""

    def is_remark(cells: list[str]) -> bool:
        lone = len(cells) == 1 and (column_key(cells[0]) in IMAGE_COLUMNS or cells[0].isdecimal())
        return (lone or cells[0].startswith("#")) and not is_image(cells[0])

    rows = list(itertools.dropwhile(lambda row: is_remark(row[1]), table.rows))
    if table.spaced and not is_named:
        rows = [(line, _path_first(cells, (table.path.parent, root))) for line, cells in rows]
    if not rows or not (is_named or is_image(rows[0][1][0]) or "/" in rows[0][1][0]):
        raise NoImages(
            f"{table.path} needs a header with a `path` or `image_id`, and a `class` or `label`. If it has other names "
            "for them, give those as `columns: {image: NAME, class: NAME}`. With no header, start each line with its "
            "image's path, or give `columns: {image: column 1, class: column 2}`."
        )
    if table.spaced and len({len(cells) for _, cells in rows}) > 1:
        rows = _with_whole_labels(table.path, rows)
    header = [f"column {number + 1}" for number in range(max(len(cells) for _, cells in rows))]
    return Table(table.path, [(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows], header)


def _path_first(words: list[str], folders: Sequence[Place]) -> list[str]:
    """A line's words, with those up to an image's suffix as one path."""
    count = next((place + 1 for place, word in enumerate(words) if is_image(word)), 1)
    path = " ".join(words[:count])
    # In `train cat/1.png`, the first word may be a cell of its own.
    if count > 1 and "/" not in words[0] and not any((folder / path).is_file() for folder in folders):
        return words
    return [path, *words[count:]]


def _with_whole_labels(path: Place, rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Lines of unequal length, each as its first word and a label of all the others."""
    ends_in_splits = all(cells[-1].lower() in SPLIT_NAMES for _, cells in rows)
    for line, cells in rows:
        if len(cells) > 2 and (
            ends_in_splits or all(map(NUMBER.fullmatch, cells[1:])) or any(map(is_image, cells[1:]))
        ):
            raise InputError(
                f"{path}, line {line}: {' '.join(cells[1:])!r} is not one label. Give each line one image and one "
                "class, and put cells that have spaces in quotes."
            )
    return [(line, [cells[0], " ".join(cells[1:])]) for line, cells in rows]


def _label_column(path: Place, cells: Cells, has_list: bool) -> str:
    """The column of labels. Where one has class names and another their numbers, it is the one with the names."""
    present = [name for name in _LABEL_COLUMNS if name in cells]
    present = [name for name in present if not all(map(is_missing, cells[name]))] or present
    worded = [name for name in present if any(integer(c) is None and not is_missing(c) for c in cells[name])]
    rivals = worded or (present if has_list else [])
    first, *others = dict.fromkeys(worded + present)
    differ = len({tuple(unicodedata.normalize("NFC", cell) for cell in cells[name]) for name in rivals}) > 1
    if differ or not all(pair_up(cells[first], cells[name]) for name in others):
        raise InputError(f"{path} has different labels under {listed([first, *others])}. Name one as `columns.class`.")
    return first


def _is_flag(cell: str) -> bool:
    return not cell or flag(cell) is not None


def _is_of_flags(cells: Sequence[str]) -> bool:
    """Whether most of a column's cells are flags. Any other cell is refused later, with its line."""
    return 2 * sum(count for cell, count in Counter(cells).items() if _is_flag(cell)) > len(cells)


def _marked_classes(table: ImageTable, names: Sequence[str], hints: Hints) -> list[str]:
    """Each row's class, which is the heading of the one column that has a 1. An unmarked row may be left out."""
    labels, may_lack = [], "" in (hints.columns.missing or ())
    for where, *cells in zip(table.wheres, *(table.cells[name] for name in names), strict=True):
        if not all(map(_is_flag, cells)):
            raise InputError(f"{where}: the classes' columns hold {listed(cells)}. Give 1 or 0 in each.")
        marked = [table.headings.get(name, name) for name, cell in zip(names, cells, strict=True) if flag(cell)]
        if len(marked) > 1:
            raise InputError(
                f"{where}: it has a 1 under {listed(marked)}, and an image has one class. List the classes' own "
                "columns as `columns.class`, or name one column there to tell its 1 from its 0."
            )
        if not marked and not may_lack:
            raise InputError(
                f'{where}: no class has a 1. Add a column for its class, or set `columns: {{missing: [""]}}` to '
                "leave such images out."
            )
        labels.append("".join(marked))
    return labels
