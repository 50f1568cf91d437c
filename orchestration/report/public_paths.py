"""Rewriting a study's paths for an export, which must not show where its author keeps their files."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from workloads.storage import Home

_PATH = re.compile(r"(?:local-dir:)?((?:/|s3://)[^/\s].*?)(?:(?<=\.py):[\w.]+)?")
"""A value of a study that is an absolute path: plain, as a folder of weights, or as a plug-in's file."""
_NO_PATHS = re.compile(r"columns?|splits|templates|\w*prompt")
"""The keys of a study that hold a user's text, which may start with a slash."""


class PublicPaths:
    """Replaces the absolute paths in a study's values and results, as seen from an export's folder.

    An input within the folder that holds the export becomes `../NAME`, and any other `inputs/NAME`. A file of the home
    is named from the home. Of any other path, as in an exception's message, only the last name is left.
    """

    def __init__(self, given: Mapping[str, Any], home: Home, folder: Path) -> None:
        """`given` holds the study file's values, with absolute paths."""
        around = Path(os.path.normpath(folder.absolute())).parent
        self.stand_ins: dict[str, str] = {}
        """Each input that is now named under `inputs/`, with that name."""
        self._known = {f"{home.root}/": ""}
        sources = {*_paths_in([dataset.get("source") for dataset in given["datasets"].values()])}
        for path in sorted({*_paths_in(given)}):
            # From a folder above the user's own, a relative path would still hold their name.
            if Path(path).is_relative_to(around) and around not in Path.home().parents:
                self._known[path] = str(".." / Path(path).relative_to(around))
            elif path in sources:
                # A table's images and a folder's lists of splits lie beside it, so its folder is what is stood in for.
                folder_above = re.split(r"[*?\[{]", path)[0].rpartition("/")[0]
                self._known[path] = self._stand_in(folder_above or "/", "source") + path.removeprefix(folder_above)
            elif not any(path.startswith(f"{outer}/") for outer in self._known):
                self._known[path] = self._stand_in(path, PurePosixPath(path).name)
        known = "|".join(map(re.escape, sorted(self._known, key=len, reverse=True)))
        # Only a path that starts as one of this machine's or the study's does, since a class may be called /m/01g317.
        tops = {top.name for top in Path("/").iterdir()} | {path.split("/")[1] for path in self._known}
        other = f"(?:s3:/|/(?:{'|'.join(map(re.escape, filter(None, tops)))}))/"
        self._pattern = re.compile(
            rf"(?<![\w./~-])(?:(?P<known>{known})(?:(?<=/)|(?![\w-]|\.\w))"
            rf"|(?<=['\"]){other}[^'\"\n]*|{other}[^\s'\",;)]*)"
        )

    def __call__(self, value: Any) -> Any:
        """A copy of a text, or of nested mappings and lists, with its paths replaced."""
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self, value))
        return self._pattern.sub(self._replacement, value) if isinstance(value, str) else value

    def _stand_in(self, path: str, name: str) -> str:
        names = (str(PurePosixPath("inputs", str(n or ""), name)) for n in count())
        return self.stand_ins.setdefault(path, next(one for one in names if one not in self.stand_ins.values()))

    def _replacement(self, found: re.Match[str]) -> str:
        return self._known[found["known"]] if found["known"] else PurePosixPath(found[0]).name


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [[key, item] for key, item in value.items() if not _NO_PATHS.fullmatch(key)]
    if isinstance(value, list):
        yield from (path for item in value for path in _paths_in(item))
    elif isinstance(value, str) and (found := _PATH.fullmatch(value)):
        yield found[1].rstrip("/")
