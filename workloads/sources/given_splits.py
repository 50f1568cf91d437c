"""Finding the split that a table, shards or paths give. Anything that looks like one is used or refused."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest

from cbm.errors import InputError, listed
from workloads.datasets.listings import SPLIT_NAMES, UNSPLIT
from workloads.parsing.documents import SPLIT_COLUMNS
from workloads.sources.hints import Cells, Hints, Row
from workloads.storage import Place

_MOST_VALUES = 8
"""A column or a level of folders with more values than this gives no splits, even if one of them is `train`."""
_NAME_THEM = "Say which is which, as in `splits: {val: dev}`"
_NAME_COLUMN = "Name the column as `columns.split` and its values as in `splits: {train: [2, 3, 4], val: 1, test: 0}`"
_MARKS = {"split", "splits", "partition", "partitions", "holdout", "fold", "folds", "kfold", "cv", "trainval"}
"""The words, besides the splits' own names, by which a column or a file says that it gives a split."""
_FOLD = re.compile(r"(?<![a-z])fold[\s_\-]*\d+", re.IGNORECASE)
_IN_PARTS = (".tar", ".gz", ".tgz", ".parquet")
_PART_NUMBER = re.compile(r"(?<=\d)-[0-9a-f]{16}|\d+(?!.*/)")
"""What differs between the names of one set's parts, as in `test-00000-of-00002-a09b844aa39f2c71.parquet`."""
_Found = tuple[list[str], str]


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
    """The column that has a usual name for the split, or holds only splits' names. The columns `taken` are skipped."""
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


def given_splits(root: Place, rows: Sequence[Row], files: Sequence[str], hints: Hints) -> _Found:
    """Each row's split or `UNSPLIT`, and what gave it.

    A row's split column comes first, then the other columns, the images' paths, and the names of the tables or shards.
    If those names differ in their splits, as `train.csv` and `test.csv` do, then a column or a path counts only where
    it divides one of them further, such as into training and validation.
    """
    if hints.columns.split is False:
        return [UNSPLIT] * len(rows), ""
    named = {holder: splits_in(holder, hints) for holder in dict.fromkeys(r.holder for r in rows if not r.split)}
    if not named:
        return [str(row.split) for row in rows], "its split column"
    origin, several = root / next(iter(named)), len({frozenset(own) for own in named.values()}) > 1
    others = {
        name: [row.others[name][row.place] if name in row.others else "" for row in rows]
        for name in dict.fromkeys(name for row in rows for name in row.others)
    }

    def candidates() -> Iterator[tuple[str, Sequence[str]]]:
        yield from ((f"its column {name!r}", own) for name, own in others.items())
        yield from _levels([row.image for row in rows], files)

    def respects_names(splits: Sequence[str]) -> bool:
        return not several or _divides({(frozenset(named[r.holder]), own) for r, own in zip(rows, splits, strict=True)})

    found = None
    if not any(row.split for row in rows):
        found = _first_splits(origin, candidates(), [row.label for row in rows], hints, respects_names)
        if not found:
            _refuse_unread_splits(origin, named, several, others, hints)
    if not found:
        by_name = _splits_of_holders(root, list(named), hints)
        found = [row.split or by_name[row.holder] for row in rows], "its files' names"
    _refuse_merging(origin, found[0], candidates(), hints)
    return found


def splits_of_paths(root: Place, files: Sequence[str], labels: Sequence[str], hints: Hints) -> _Found | None:
    """Each file's split by its folders or the start of its name, and what gave it. None if the paths give no splits."""
    if found := _first_splits(root, _levels(files), labels, hints):
        _refuse_merging(root, found[0], _levels(files), hints)
    return found


def _first_splits(
    origin: Place,
    candidates: Iterable[tuple[str, Sequence[str]]],
    labels: Sequence[str],
    hints: Hints,
    counts: Callable[[Sequence[str]], bool] = bool,
) -> _Found | None:
    """The splits in the first of the columns or levels of folders that has some and `counts`, and its description."""
    for what, values in candidates:
        if (splits := _as_splits(values, labels, hints)) and counts(found := [splits[value] for value in values]):
            if all(found):
                return found, what
            _doubt(origin, hints, f"there may be splits in {what}: {listed(sorted(splits))}. {_NAME_THEM}")
    return None


def _refuse_unread_splits(
    origin: Place, named: dict[str, set[str]], several: bool, others: Cells, hints: Hints
) -> None:
    """Refuse a column or a file whose name speaks of splits that were not found. `named` has each file's splits."""
    # Beside files for training and test, a `fold` is one of cross-validation, and divides neither from the other.
    words = {*SPLIT_NAMES, *(() if several and all(named.values()) else _MARKS)}
    words = set() if several and {"val"} in named.values() else words
    if marks := [name for name, own in others.items() if _words(name) & words and len(set(own)) > 1]:
        _doubt(origin, hints, f"its column {marks[0]!r} may be a split. {_NAME_COLUMN}")
    if not several and len(next(iter(named.values()))) > 1:
        _doubt(origin, hints, f"its name has more than one split in it, and no column gives them. {_NAME_COLUMN}")
    if len(folds := sorted({one for holder in named for one in _FOLD.findall(holder)})) > 1 and not hints.own_splits:
        _doubt(origin, hints, f"there may be splits in its files' names: {listed(folds)}. {_NAME_THEM}")


def _splits_of_holders(root: Place, holders: Sequence[str], hints: Hints) -> dict[str, str]:
    """The split that each table's or shard's path names, or else `root`. Two test or validation sets are refused."""
    by_name = {}
    for holder in holders:
        if len(named := splits_in(holder, hints)) > 1:
            raise InputError(f"{root}: the name {holder!r} has more than one split in it. Give it one under `splits`.")
        by_name[holder] = named.pop() if named else UNSPLIT
    if set(by_name.values()) == {UNSPLIT}:
        by_name = dict.fromkeys(holders, hints.split_of(root.name) or UNSPLIT)
    if hints.own_splits and set(by_name.values()) == {UNSPLIT}:
        _doubt(
            root / holders[0], hints, "nothing in it has the values of `splits`. Name their column as `columns.split`"
        )
    for split in ("val", "test"):
        own = [holder for holder in holders if by_name[holder] == split and not is_named(holder, hints)]
        sets = {_PART_NUMBER.sub("", one) if one.lower().endswith(_IN_PARTS) else one: one for one in own}
        _refuse_several(root, split, "its files' names", sorted(sets.values()), hints.trains)
    return by_name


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
    """Whether each file keeps its own split, and no split spans two files. A pair is a file's splits and a row's."""
    kept = all((names, split) in pairs for names, _ in pairs for split in names)
    return kept and len(pairs) == len({split for _, split in pairs})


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

    The paths may come both as a table writes them and as they are on disk, which must be last.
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
