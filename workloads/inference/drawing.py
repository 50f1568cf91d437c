"""The look that all pictures share. Labels are users' text, so `$` is never read as mathematics."""

import textwrap
from contextlib import AbstractContextManager

import matplotlib

FOR, AGAINST, NEUTRAL = "#2166ac", "#d6604d", "#999999"


def style() -> AbstractContextManager[None]:
    """A context with the shared matplotlib settings. A figure must be made and saved within it."""
    return matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "svg.fonttype": "none",  # The reader's browser has fonts for every script.
            "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "figure.constrained_layout.use": True,
        }
    )


def wrapped(text: str, width: int, lines: int = 2) -> str:
    """Wrap a label. If it is too long it loses its middle, since similar names often differ only at the end."""
    most = width * lines
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return textwrap.fill(text, width)
