"""Progress on standard error: a live bar on a terminal, and a line now and then in a log."""

import io
import itertools
import sys
import threading
import time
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


class _Bar(tqdm):
    """A bar whose rate can leave out the start-up, and work that was found already done."""

    working_since: float | None = None
    untimed = 0

    @property
    def format_dict(self) -> dict[str, Any]:
        shown = super().format_dict
        if self.working_since is not None:
            shown["rate"] = (self.n - self.untimed) / max(time.monotonic() - self.working_since, 1e-3)
        return shown


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[..., Any]]:
    """Show the progress of some work, and yield the function that advances it.

    `advance(count, timed=False)` adds work that was found already done. The first such call, if nothing is counted yet,
    also marks the end of the start-up, from which the rate and the time left are then measured.
    """
    live, over, watcher = sys.stderr.isatty(), threading.Event(), _WATCHER.get()
    shown: dict[str, Any] = {"bar_format": _LINE + " |{bar}|"} if live else {"bar_format": _LINE, "file": io.StringIO()}

    def advance(count: int, timed: bool = True) -> None:
        if not timed:
            if bar.working_since is None and not bar.n:
                bar.working_since = time.monotonic()
            bar.untimed += count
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

    with _Bar(desc=title, total=total, unit=f" {unit}", smoothing=0, **shown) as bar:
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
