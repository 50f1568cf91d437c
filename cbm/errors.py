"""The failures that are not bugs, and the wording they share."""

import difflib
import logging
import re
from collections.abc import Callable, Iterable, Sequence

_LOGIN = re.compile(r"://(?!/|git@[^@]*$).*@")
"""An address's user and password. A local path has none, and an address for git over SSH needs its `git@`."""
_QUERY = re.compile(r"""\?[^\s.,)'"].*""")
"""An address's query, with the rest of its line. A question mark that ends a phrase starts none."""

Warn = Callable[[str], None]
"""Takes a reader's warnings. A plan passes one that keeps them, and any other caller gets `logged`."""
logged: Warn = logging.getLogger("cbm").warning


class InputError(ValueError):
    """The user's mistake. The message names the cause and the remedy, and needs no traceback."""


class Damaged(InputError):
    """A stored file that is not as it was written. A run deletes it and makes it again."""

    def __init__(self, place: object, cause: object) -> None:
        super().__init__(str(place), str(cause))
        self.place, self.cause = self.args

    def __str__(self) -> str:
        return f"{self.place} is damaged ({self.cause}). `cbmlab run` of its study makes it again."


class Busy(InputError):
    """Another process holds a lock."""


class FitError(RuntimeError):
    """A setting that gives no model, such as one that diverges. Its trial is recorded as failed."""


class Unavailable(RuntimeError):
    """Something outside that the work depends on has failed, such as a server. The same command may work later."""


class WorkerLost(Unavailable):
    """A job whose worker died on every attempt. It leaves no record."""


def listed(names: Sequence[str], limit: int = 8) -> str:
    """Quote the first few names, and count the rest."""
    shown = ", ".join(repr(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def without_secrets(text: str) -> str:
    """An address, or any text that quotes some, without their users, passwords and queries."""
    return _QUERY.sub("", _LOGIN.sub("://", text))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {listed(sorted(by_folded.values()), 20)}." if by_folded else "Remove it."
