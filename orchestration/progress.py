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
_LINE = "{desc}: {done} in {elapsed}, {remaining} left{speed}"

_WATCHER: ContextVar[Callable[[str], None]] = ContextVar("watcher", default=lambda line: None)


@contextmanager
def watched(watcher: Callable[[str], None]) -> Iterator[None]:
    """Also give each bar's line to `watcher`, when the bar starts, every few seconds, and when it ends."""
    before = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(before)


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def in_units(size: float) -> str:
    """A number of bytes as text, such as `1.25 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def _speed(rate: float, unit: str) -> str:
    if unit == "bytes":
        return f"{in_units(rate)}/s"
    return f"{rate:,.2f} {unit}/s" if rate >= 1 else f"{1 / rate:,.2f} s/{unit.removesuffix('s')}"


class _Bar(tqdm):
    """A bar whose rate can leave out the start-up, and work that was found already done."""

    working_since: float | None = None
    untimed = 0

    @property
    def format_dict(self) -> dict[str, Any]:
        shown = super().format_dict
        if self.working_since is not None:
            shown["rate"] = (self.n - self.untimed) / max(time.monotonic() - self.working_since, 1e-3)
        elif shown["elapsed"]:
            shown["rate"] = self.n / shown["elapsed"]
        done = f"{self.n:,}/{self.total:,} {self.unit}"
        return shown | {
            "done": f"{in_units(self.n)}/{in_units(self.total)}" if self.unit == "bytes" else done,
            "speed": f", {_speed(shown['rate'], self.unit)}" if shown["rate"] else "",
        }


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[..., Any]]:
    """Show the progress of some work, and yield the function that advances it. `unit` is a plural, such as "fits".

    `advance(count, timed=False)` adds work that was found already done. If that is the first call, it also marks the
    end of the start-up, from which the rate and the time left are then measured.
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

    with _Bar(desc=title, total=total, unit=unit, smoothing=0, disable=False, **shown) as bar:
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
