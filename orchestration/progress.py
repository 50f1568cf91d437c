"""Progress on standard error: a live bar on a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_SECONDS_BETWEEN_LINES = 20


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Meter:
    def __init__(self, title: str, total: int, unit: str) -> None:
        self.title, self.total, self.unit = title, total, unit
        self.done = 0
        self._started = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        self.total = max(self.total, self.done)

    def status(self) -> str:
        count, elapsed = f"{self.done:,}/{self.total:,} {self.unit}", time.monotonic() - self._started
        if not self.done:
            return f"{count}, {_duration(elapsed)} so far"
        rate = self.done / max(elapsed, 1e-3)
        pace = f"{rate:,.1f}/s" if rate >= 1 else f"{60 * rate:.1f}/min" if rate >= 1 / 60 else f"{3600 * rate:.1f}/h"
        if self.done >= self.total:
            return f"{count}, {pace}, took {_duration(elapsed)}"
        return f"{count}, {pace}, about {_duration((self.total - self.done) / rate)} left"

    def __rich__(self) -> Table:
        line = Table.grid(padding=(0, 1))
        line.add_row(Text(self.title), ProgressBar(max(1, self.total), self.done, width=16), Text(self.status()))
        return line


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Meter]:
    meter, console = Meter(title, total, unit), Console(stderr=True)
    if console.is_terminal:
        with Live(meter, console=console, refresh_per_second=2, redirect_stdout=False):
            yield meter
        return
    over = threading.Event()

    def keep_saying() -> None:
        while not over.wait(_SECONDS_BETWEEN_LINES):
            say(f"{title}: {meter.status()}")

    threading.Thread(target=keep_saying, daemon=True).start()
    try:
        yield meter
    finally:
        over.set()
    say(f"{title}: {meter.status()}")


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
