"""Joining a bank's file to a dataset's classes, by name and never by position."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence

from cbm.banks import Bank
from cbm.errors import InputError, Warn, listed, logged
from workloads.banks.formats import Listed, read_bank_file
from workloads.parsing.class_names import clip_twin, folded, match_names, shared_name, spoken
from workloads.storage import Place

_MOST_HINTS = 8


def read_bank(
    path: Place,
    classes: Sequence[str],
    class_list: Place | None = None,
    aliases: Mapping[str, str] | None = None,
    remedy: str | None = None,
    warn: Warn = logged,
) -> Bank:
    """Read a bank and match it to the dataset's classes.

    `aliases` gives the class for a name in the bank. `remedy` ends the error for a class that the bank lacks.
    """
    found = read_bank_file(path, class_list, classes, warn)
    if isinstance(found, list):
        return Bank(tuple(found), ())
    for alias, name in (aliases or {}).items():
        if alias in found and name in classes and name not in found:
            found[name] = found.pop(alias)
    matched = names_in_bank(path, classes, list(found), warn)
    spare = sorted(found.keys() - matched.values())
    if missing := [name for name in classes if name not in matched]:
        if all(name.isdecimal() for name in missing):
            remedy = "If those numbers stand for classes, name them in the dataset's `label_names`."
        raise InputError(
            f"{path} has no concepts for {listed(missing)}."
            + (f" Its names that match no class are {listed(spare)}." if spare else "")
            + "".join(f" Is {near!r} meant for {name!r}?" for name, near in nearest(missing, spare).items())
            + f" {remedy or 'Name every class in the bank as its folder is named.'}"
        )
    if spare:
        warn(f"{path} also lists {listed(spare)}, which the dataset lacks. Those entries are not used.")
    bank = bank_of({name: found[matched[name]] for name in classes})
    if not bank.texts:
        raise InputError(f"{path} holds no concept for any class. Give each class at least one.")
    # Published banks leave a few classes empty, as LF-CBM's does four of ImageNet's.
    if 2 * len(empty := [name for name in classes if not found[matched[name]]]) >= len(classes):
        raise InputError(f"{path} has no concepts for {listed(empty)}. Give each class at least one.")
    if empty:
        warn(f"{path} has no concepts for {listed(empty)}.")
    return bank


def bank_of(found: Listed) -> Bank:
    """Build a Bank from listed concepts, class by class in the order given."""
    if isinstance(found, list):
        return Bank(tuple(found), ())
    owners = tuple(owner for owner, own in enumerate(found.values()) for _ in own)
    return Bank(tuple(text for own in found.values() for text in own), owners)


def names_in_bank(path: Place, classes: Sequence[str], names: Sequence[str], warn: Warn = logged) -> dict[str, str]:
    """The bank's name for each class that it has. Two classes with one name both get that name's entry."""
    matched, shared = match_names(classes, names), {name: shared_name(name) for name in classes}
    counts = Counter(shared.values())
    twins = {name: common for name, common in shared.items() if common and counts[common] > 1 and name not in matched}
    found = match_names(sorted(set(twins.values())), names)
    if found:
        warn(f"{path}: more than one class is called {listed(list(found))}, and they get the same concepts.")
    matched |= {name: found[common] for name, common in twins.items() if common in found}
    by_folded = dict(zip(map(folded, names), names, strict=True))
    for name in classes:
        if name not in matched and (known := [by_folded[own] for own in clip_twin(name) if own in by_folded]):
            warn(f"{path}: {name!r} gets the concepts of {known[0]!r}, as CLIP calls that ImageNet class.")
            matched[name] = known[0]
    return matched


def nearest(missing: Sequence[str], spare: Sequence[str]) -> dict[str, str]:
    lower, shown = {name.casefold(): name for name in spare}, missing[:_MOST_HINTS]
    found = (difflib.get_close_matches(said.casefold(), lower, n=1) for said in spoken(shown))
    return {name: lower[near[0]] for name, near in zip(shown, found, strict=True) if near}
