"""Progress on standard error: a live bar on a terminal, and a line now and then in a log."""

import io
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_NOTES = 20, 5
_LINE = "{desc}: {n:,}/{total:,}{unit} in {elapsed}, {remaining} left, {rate_fmt}"


_WATCHER: ContextVar[Callable[[str], None]] = ContextVar("watcher", default=lambda line: None)


@contextmanager
def watched(watcher: Callable[[str], None]) -> Iterator[None]:
    """Also give each stage's progress to `watcher`: as it starts and ends, and now and then between."""
    before = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(before)


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], Any]]:
    """Show the progress of some work, and yield the function that advances it."""
    live, over, watcher = sys.stderr.isatty(), threading.Event(), _WATCHER.get()
    shown: dict[str, Any] = {"bar_format": _LINE + " |{bar}|"} if live else {"bar_format": _LINE, "file": io.StringIO()}

    def advance(count: int) -> None:
        bar.total = max(bar.total, bar.n + count)
        bar.update(count)

    def tell() -> None:
        watcher(bar.format_meter(**bar.format_dict | {"bar_format": _LINE, "ncols": None}))

    def keep_showing() -> None:  # One shard or fit can take minutes, and tqdm draws only when it is advanced.
        for second in itertools.count(1):
            if over.wait(1):
                break
            if live or second % _SECONDS_BETWEEN_LINES == 0:
                bar.refresh() if live else say(str(bar))
            if second % _SECONDS_BETWEEN_NOTES == 0:
                tell()

    with tqdm(desc=title, total=total, unit=f" {unit}", smoothing=0, **shown) as bar:
        tell()
        (shower := threading.Thread(target=keep_showing, daemon=True)).start()
        try:
            yield advance
        finally:
            over.set()
            shower.join()
        tell()
        if not live:
            say(str(bar))
