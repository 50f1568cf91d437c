"""Finding the split that a table, shards or paths give. What looks like one is used or refused, never redrawn."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

from cbm.errors import InputError, listed
from workloads.datasets.listings import SPLIT_NAMES, UNSPLIT
from workloads.parsing.documents import SPLIT_COLUMNS
from workloads.sources.hints import Cells, Hints, Row
from workloads.storage import Place

_MOST_VALUES = 8
"""A column or a level of folders with more values is taken for something else, though one of them is `train`."""
_NAME_THEM = "Say which is which, as in `splits: {val: dev}`"
_NAME_COLUMN = "Name the column as `columns.split` and its values as in `splits: {train: [2, 3, 4], val: 1, test: 0}`"
_MARKS = {"split", "splits", "partition", "partitions", "holdout", "fold", "folds", "kfold", "cv", "trainval"}
"""The words, besides the splits' own names, by which a column or a file says that it gives a split."""
_FOLD = re.compile(r"(?<![a-z])fold[\s_\-]*\d+", re.IGNORECASE)
_IN_PARTS = (".tar", ".gz", ".tgz", ".parquet")
_PART_NUMBER = re.compile(r"(?<=\d)-[0-9a-f]{16}|\d+(?!.*/)")
"""What differs between the names of one set's parts, as in `test-00000-of-00002-a09b844aa39f2c71.parquet`."""


def marks_a_split(name: str) -> bool:
    """Whether the name of a column or file speaks of splits, as `fold`, `is_valid` and `train_test_split` do."""
    return bool(_words(name) & {*SPLIT_NAMES, *_MARKS})


def gives_splits(name: str, values: Sequence[str], hints: Hints) -> bool:
    """Whether a column looks like a split, by its name or by its values."""
    if not 1 < len(distinct := set(values)) < len(values):
        return False
    named = {split for value in distinct for split in splits_in(value, hints)} if len(distinct) <= _MOST_VALUES else ()
    return name in SPLIT_COLUMNS or marks_a_split(name) or len(named) > 1


def split_column(origin: object, cells: Cells, taken: Sequence[str | None], hints: Hints) -> str | None:
    """The column that has a usual name for the split, or holds only splits' names. `taken` have other roles."""
    if hints.columns.split is False:
        return None
    if name := next((name for name in SPLIT_COLUMNS if name in cells), None):
        return name
    values = {name: set(own) for name, own in cells.items() if name not in taken}
    found = [name for name, own in values.items() if len(own) > 1 and all(map(hints.split_of, own))]
    if len({tuple(map(hints.split_of, cells[name])) for name in found}) > 1:
        raise InputError(f"{origin} has different splits under {listed(found)}. Name one as `columns.split`.")
    return next(iter(found), None)


def split_in_cell(where: str, cell: str, hints: Hints) -> str:
    if split := hints.split_of(cell):
        return split
    raise InputError(f"{where}: the split is {cell!r}, and not train, val or test. {_NAME_THEM}.")


def given_splits(
    root: Place, rows: Sequence[Row], others: Cells, files: Sequence[str], hints: Hints
) -> tuple[list[str], str]:
    """Each row's split or `UNSPLIT`, and what gave it. `others` are the columns without a role, over all rows.

    A row's own split comes first, then other columns, the images' paths as they are written and as `files`, and the
    names of the tables or shards. Where those names give several splits, columns and paths may only divide them.
    """
    if hints.columns.split is False:
        return [UNSPLIT] * len(rows), ""
    named = {holder: splits_in(holder, hints) for holder in dict.fromkeys(r.holder for r in rows if not r.split)}
    if not named:
        return [str(row.split) for row in rows], "its split column"
    origin, several = root / next(iter(named)), len({frozenset(own) for own in named.values()}) > 1

    doubt = partial(_doubt, origin, hints)

    def candidates() -> Iterator[tuple[str, Sequence[str]]]:
        yield from ((f"its column {name!r}", own) for name, own in others.items())
        yield from _levels([row.image for row in rows], files)

    def checked(splits: list[str], what: str) -> tuple[list[str], str]:
        _refuse_merging(origin, splits, candidates(), hints)
        return splits, what

    if not any(row.split for row in rows):
        labels = [row.label for row in rows]
        for what, values in candidates():
            if not (splits := _as_splits(values, labels, hints)):
                continue
            found = [splits[value] for value in values]
            if several and not _divides(
                {(frozenset(named[r.holder]), own) for r, own in zip(rows, found, strict=True)}
            ):
                continue
            if all(found):
                return checked(found, what)
            doubt(f"there may be splits in {what}: {listed(sorted(splits))}. {_NAME_THEM}")
        # Beside files for training and test, a `fold` is one of cross-validation, and divides neither from the other.
        words = {*SPLIT_NAMES, *(() if several and all(named.values()) else _MARKS)}
        words = set() if several and {"val"} in named.values() else words
        if marks := [name for name, own in others.items() if _words(name) & words and len(set(own)) > 1]:
            doubt(f"its column {marks[0]!r} may be a split. {_NAME_COLUMN}")
        if not several and len(next(iter(named.values()))) > 1:
            doubt(f"its name has more than one split in it, and no column gives them. {_NAME_COLUMN}")
        if (
            len(folds := sorted({one for holder in named for one in _FOLD.findall(holder)})) > 1
            and not hints.own_splits
        ):
            doubt(f"there may be splits in its files' names: {listed(folds)}. {_NAME_THEM}")
    by_name = dict(zip(named, splits_by_name(root, list(named), hints), strict=True))
    if hints.own_splits and set(by_name.values()) == {UNSPLIT}:
        doubt("no column, folder or name holds the values of `splits`. Name the column as `columns.split`")
    for split in ("val", "test"):
        holders = [holder for holder, own in by_name.items() if own == split and not is_named(holder, hints)]
        sets = {_PART_NUMBER.sub("", one) if one.lower().endswith(_IN_PARTS) else one: one for one in holders}
        _refuse_several(root, split, "its files' names", sorted(sets.values()), hints.trains)
    return checked([row.split or by_name[row.holder] for row in rows], "its files' names")


def splits_of_paths(root: Place, files: Sequence[str], labels: Sequence[str], hints: Hints) -> tuple[list[str], str]:
    """Each file's split or `UNSPLIT`, by its folders or the start of its name, and what gave it."""
    for what, values in _levels(files):
        if splits := _as_splits(values, labels, hints):
            if not all(splits.values()):
                _doubt(root, hints, f"there may be splits in {what}: {listed(sorted(splits))}. {_NAME_THEM}")
            _refuse_merging(root, found := [splits[value] for value in values], [(what, values)], hints)
            return found, what
    return [UNSPLIT] * len(files), ""


def _doubt(origin: object, hints: Hints, cause: str) -> None:
    if hints.trains:
        raise InputError(f"{origin}: {cause}, or set `columns.split` to false to have the splits drawn.")


def _refuse_merging(
    origin: object, splits: Sequence[str], candidates: Iterable[tuple[str, Sequence[str]]], hints: Hints
) -> None:
    """Refuse a test or validation split that a column or folders divide, as into `PublicTest` and `PrivateTest`."""
    for what, values in candidates if {"val", "test"} & {*splits} else ():
        for split in ("val", "test"):
            names = sorted({value for value, its in zip(values, splits, strict=True) if its == split})
            # One name for each image is an id, as `test_17` is.
            if len(names) > _MOST_VALUES or all(map(hints.split_of, names)) or len({*values}) == len(values):
                continue
            if all(splits_in(name, hints) == {split} for name in names):
                _refuse_several(origin, split, what, names, hints.trains or "train" in splits)


def _refuse_several(origin: object, split: str, what: str, names: Sequence[str], matters: bool) -> None:
    if len(names) > 1 and matters:
        raise InputError(
            f"{origin} has several {split} sets in {what}: {listed(names)}. Say which is which, as in `splits: "
            f"{{val: NAME, test: NAME}}`, list them under one split to join them, or leave one out."
        )


def _divides(pairs: set[tuple[frozenset[str], str]]) -> bool:
    """Whether splits only divide those that files are named for, given the pairs of both that occur."""
    kept = all((names, split) in pairs for names, _ in pairs for split in names)
    return kept and len(pairs) == len({split for _, split in pairs})


def splits_by_name(root: Place, files: Sequence[str], hints: Hints | None = None) -> list[str]:
    """The split named by a word in each file's path. The root's name counts only if no path names a split."""
    hints, splits = hints or Hints(), []
    for file in files:
        if len(named := splits_in(file, hints)) > 1:
            raise InputError(f"{root}: the name {file!r} has more than one split in it. Give it to one under `splits`.")
        splits.append(named.pop() if named else UNSPLIT)
    return [hints.split_of(root.name) or UNSPLIT] * len(files) if set(splits) == {UNSPLIT} else splits


def splits_in(path: str, hints: Hints) -> set[str]:
    """The splits that a path names: by the study's own names for them, or else by its words."""
    own = {split for name, split in hints.own_splits.items() if re.search(_alone(name), path.casefold())}
    return own or {SPLIT_NAMES[word] for word in _words(path) if word in SPLIT_NAMES}


def is_named(path: str, hints: Hints) -> bool:
    """Whether a path has one of the study's own names for a split."""
    return any(re.search(_alone(name), path.casefold()) for name in hints.own_splits)


def _alone(name: str) -> str:
    return rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"


def _words(text: str) -> set[str]:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {re.sub("(set|data|labels|list|images)$", "", word) for word in words}


def _levels(*forms: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the folders at each depth of the images' paths, from either end, and then each name's first word.

    The paths may come in several forms, of which the last is the files'.
    """
    for paths in forms:
        folders = [re.split(r"[/\\]", path.removeprefix("./"))[:-1] for path in paths]
        for own in (folders, [parts[::-1] for parts in folders]):
            yield from (("its images' folders", level) for level in zip_longest(*own, fillvalue=""))
    starts = [re.split(r"[\W\d_]", file.rpartition("/")[2])[0] for file in forms[-1]]
    if all(start.lower() in SPLIT_NAMES for start in starts):
        yield "its images' names", starts


def _as_splits(values: Sequence[str], labels: Sequence[str], hints: Hints) -> dict[str, str]:
    """Each value's split, or an empty text where that is in doubt. Empty if the values do not look like splits."""
    distinct = set(values)
    are_folds = all(map(_FOLD.fullmatch, distinct))
    if len(distinct) < 2 or (len(distinct) > _MOST_VALUES and not are_folds) or list(values) == labels:
        return {}
    exact = {value: hints.split_of(value) or "" for value in distinct}
    if all(exact.values()) or are_folds:
        return exact
    # A class may be in a folder called "train". Splits cut across the classes.
    if len(set(zip(values, labels, strict=True))) in (len(set(labels)), len(distinct)):
        return {}
    worded = {value: {exact[value]} if exact[value] else splits_in(value, Hints()) for value in distinct}
    if all(len(own) == 1 for own in worded.values()):
        found = {value: min(own) for value, own in worded.items()}
        if len(set(found.values())) > 1:  # As `train2017` and `val2017`.
            return found
        if not any(exact.values()):  # As `train_1` and `train_2`.
            return {}
    # "valid" alone is as likely the opposite of "invalid".
    return exact if any(own for value, own in worded.items() if value.lower() != "valid") else {}
