"""Progress on standard error: a live bar on a terminal, and a line now and then in a log."""

import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 20
_LINE = "{desc}: {n:,}/{total:,}{unit} in {elapsed}, {remaining} left, {rate_fmt}"


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], Any]]:
    """Show the progress of some work, and yield the function that advances it."""
    live, over = sys.stderr.isatty(), threading.Event()
    shown: dict[str, Any] = {"bar_format": _LINE + " |{bar}|"} if live else {"bar_format": _LINE, "file": io.StringIO()}

    def advance(count: int) -> None:
        bar.total = max(bar.total, bar.n + count)
        bar.update(count)

    def keep_showing() -> None:  # One shard or fit can take minutes, and tqdm draws only when it is advanced.
        while not over.wait(1 if live else _SECONDS_BETWEEN_LINES):
            bar.refresh() if live else say(str(bar))

    with tqdm(desc=title, total=total, unit=f" {unit}", smoothing=0, **shown) as bar:
        threading.Thread(target=keep_showing, daemon=True).start()
        try:
            yield advance
        finally:
            over.set()
        if not live:
            say(str(bar))
