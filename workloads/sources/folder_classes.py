"""The class that an image's folders name."""

import re
from collections.abc import Collection, Mapping

from cbm.errors import InputError
from workloads.sources.hints import Hints

_UNDER_ITS_INITIAL = re.compile(r"([a-z])/\1[a-z].*", re.IGNORECASE)


def classes_of(origin: object, folders: Collection[str], hints: Hints) -> Mapping[str, str]:
    """The class of each folder that holds images. A folder is given by its path from where the classes begin.

    Folders inside folders may be finer classes, or one class's patients or sessions, so the study must say which.
    It need not where every class is filed under its initial, as in `h/hangar/indoor`.
    """
    if hints.class_folders == "top":
        return {folder: folder.partition("/")[0] for folder in folders}
    indexed = all(map(_UNDER_ITS_INITIAL.fullmatch, folders))
    if not (indexed or hints.class_folders) and (nested := next((one for one in folders if "/" in one), None)):
        raise InputError(
            f"{origin}: {nested} is a folder where only images should be. Set `class_folders: all` if its class is "
            f"{nested.replace('/', ' ')!r}, or `class_folders: top` if that is {nested.partition('/')[0]!r}. "
            "If a folder is a split, say which, as in `splits: {val: dev}`."
        )
    by_class: dict[str, str] = {}
    for folder in folders:
        name = " ".join(folder.split("/")[indexed:])
        if by_class.setdefault(name, folder) != folder:
            raise InputError(f"{origin}: {by_class[name]} and {folder} would both be the class {name!r}. Rename one.")
    return {folder: name for name, folder in by_class.items()}
