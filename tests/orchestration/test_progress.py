"""How a progress bar reads, on a terminal and in a job's log."""

import io
from types import SimpleNamespace

import pytest

from orchestration import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO], ids=["terminal", "log"])
@pytest.mark.parametrize(
    ("unit", "done", "total", "shown"),
    [
        ("fits", 7, 14, "7/14 fits in 00:20, 00:20 left, 2.86 s/fit"),
        ("fits", 20, 20, "20/20 fits in 00:20, 00:00 left, 1.00 fits/s"),
        ("images", 5, 10, "5/10 images in 00:20, 00:20 left, 4.00 s/image"),
        ("images", 30_000, 60_000, "30,000/60,000 images in 00:20, 00:20 left, 1,500.00 images/s"),
        ("texts", 10, 20, "10/20 texts in 00:20, 00:20 left, 2.00 s/text"),
        ("requests", 2, 4, "2/4 requests in 00:20, 00:20 left, 10.00 s/request"),
        ("requests", 0, 0, "0/0 requests in 00:20, ? left"),
        ("bytes", 85 * 10**6, 170 * 10**6, "85 MB/170 MB in 00:20, 00:20 left, 4.25 MB/s"),
    ],
)
def test_counts_and_rates_are_given_in_their_unit(monkeypatch, stream, unit, done, total, shown):
    clock, watched = SimpleNamespace(now=0.0), []
    monkeypatch.setattr("tqdm.std.time", lambda: clock.now)
    monkeypatch.setattr("sys.stderr", written := stream())
    with progress.watched(watched.append), progress.progress("Work", total, unit) as advance:
        clock.now = 20.0
        advance(done)
    assert watched[0].endswith(" in 00:00, ? left")
    assert watched[-1] == f"Work: {shown}"
    if stream is Terminal:
        assert written.getvalue().rpartition("\r")[2].startswith(f"Work: {shown} |")
    else:
        assert written.getvalue() == f"Work: {shown}\n"


def test_a_size_just_under_a_thousand_takes_the_next_unit():
    assert [progress.in_units(size) for size in (999, 999_499, 999_600)] == ["999 B", "999 kB", "1 MB"]
