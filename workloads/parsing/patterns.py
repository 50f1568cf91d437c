"""The files that a glob or a brace pattern names, here or on S3. `**` stands for any number of folders."""

import fnmatch
import math
import re
from contextlib import suppress

from braceexpand import braceexpand

from cbm.errors import InputError
from search_spaces.study_file import limits
from workloads.parsing.file_trees import check_links, walk
from workloads.storage import Place, scan


def is_pattern(given: Place) -> bool:
    return bool(re.search(r"[*?\[{]", str(given))) and not given.exists()


def expand(given: Place) -> tuple[Place, list[str]]:
    """Expand a pattern into its fixed top folder and the files within it. A file that braces name must be there."""
    root, parts = given.parent, [given.name]
    if not is_pattern(given):
        return root, parts
    while is_pattern(root):
        root, parts = root.parent, [root.name, *parts]
    pattern = "/".join(parts)
    counts = [abs(int(b) - int(a)) + 1 for a, b in re.findall(r"\{(-?\d+)\.\.(-?\d+)", pattern)]
    counts += [group.count(",") + 1 for group in pattern.split("{")]
    limits.within(math.prod(counts), limits.SHARDS, "files", given)
    try:
        patterns = list(braceexpand(pattern, escape=False))
    except ValueError as error:
        raise InputError(f"{given} has a brace without its pair. Add the other, or remove it.") from error
    files = [file for named in patterns for file in _matches(root, "", named.split("/"))]
    if not files:
        raise InputError(f"no file matches {given}.")
    return root, list(dict.fromkeys(files))


def _matches(root: Place, folder: str, parts: list[str]) -> list[str]:
    if parts[0] == "**":
        folders = [folder + inner for inner, _ in walk(root / folder)] if (root / folder).is_dir() else []
        found = (file for inner in folders for file in _matches(root, inner, parts[1:] or ["*"]))
        return [file for file in found if (root / file).is_file()]
    names = [parts[0]]
    if re.search(r"[*?\[]", parts[0]):
        names = []
        with suppress(FileNotFoundError, NotADirectoryError):
            names = [name for name in scan(root / folder) if fnmatch.fnmatchcase(name, parts[0])]
        check_links(root / folder, names if len(parts) > 1 else ())
    if len(parts) == 1:
        return [folder + name for name in names]
    return [file for name in names for file in _matches(root, f"{folder}{name}/", parts[1:])]
