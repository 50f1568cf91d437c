"""Picking the row and the seed that a user means, and listing the choices where that is unclear."""

from collections.abc import Collection, Sequence
from typing import Any

from cbm.errors import InputError, suggestion
from orchestration.results.comparisons import Entry

_KEYS = ("row", "dataset", "shots", "classes", "encoder")


def narrowed(entries: Sequence[Entry], **wanted: Any) -> list[Entry]:
    """The entries that have the wanted values. None stands for any."""
    for key, value in wanted.items():
        if key not in _KEYS:
            raise InputError(f"a cell cannot be chosen by {key!r}. {suggestion(key, _KEYS)}")
        known = {str(entry.row[key]) for entry in entries}
        if value is not None and str(value) not in known:
            raise InputError(f"the study has no {key} {value!r}. {suggestion(str(value), known)}")
        entries = [entry for entry in entries if value is None or str(entry.row[key]) == str(value)]
    return list(entries)


def choose(entries: Sequence[Entry], ignoring: Collection[str] = (), **wanted: Any) -> Entry:
    """The one entry with the wanted values, or the first of several that differ only in the keys of `ignoring`."""
    if not entries:
        raise InputError("the study has no cells yet. `cbmlab status` says how far it is.")
    entries = narrowed(entries, **wanted)
    for key in (key for key in _KEYS if key not in ignoring):
        if len(values := dict.fromkeys(entry.row[key] for entry in entries)) > 1:
            raise InputError(
                f"several cells of the study match. Choose one with {key}=: {', '.join(map(repr, values))}."
            )
    return entries[0]


def chosen_seed(seeds: Sequence[int | None], seed: int) -> int:
    """The index of a confirmation in `seeds`. `seed` is either that index or the seed itself."""
    if seed not in range(len(seeds)) and seed not in seeds:
        raise InputError(f"seed is {seed!r}. It should be from 0 to {len(seeds) - 1}, or one of {list(seeds)}.")
    return seed if seed in range(len(seeds)) else seeds.index(seed)
