"""What the report's figures share."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from orchestration.results.row import Row

SYMBOLS = {
    "max_exclusive": "K",
    "merge_threshold": "τ_merge",
    "confidence_threshold": "τ_conf",
    "sparsity": "λ",
    "query_dim": "d_k",
    "cco_weight": "λ",
    "temperature": "τ",
}


WIDTH = 4.6
"""The width of a panel in inches, so that it is not shrunk in MLflow's artifact pane."""
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "*": "★", "P": "✚", "X": "✖"}
Look = dict[str, Any]
"""A colour and a marker, as matplotlib takes them."""


def looks_of(rows: Sequence[Row]) -> dict[str, Look]:
    """Each row's look in every figure of a study: a colour for its method, and a marker among that method's rows."""
    methods = sorted({row.method for row in rows})
    palette = [
        *colormaps["tab10"](range(10)),
        *colormaps["tab20b"](range(0, 20, 4)),
        *colormaps["tab20"](range(1, 20, 2)),
    ]
    return {
        name: {"color": to_hex(palette[place % len(palette)]), "marker": list(_MARKERS)[own % len(_MARKERS)]}
        for place, method in enumerate(methods)
        for own, name in enumerate(sorted({row.row for row in rows if row.method == method}))
    }


@dataclass
class Chart:
    """Panels that share a caption and a legend. Each is a figure of its own, so that a narrow page can stack them."""

    title: str
    caption: str
    figures: list[Figure] = field(default_factory=list)
    legend: dict[str, Look] = field(default_factory=dict)
    data: list[dict[str, Any]] = field(default_factory=list)
    """The numbers that are drawn, as the rows of a table."""
    table: Callable[[], Iterable[dict[str, Any]]] | None = None
    """In place of `data`, where the rows are many and only an export needs them."""

    def panel(self, height: float = 3.0) -> Axes:
        self.figures.append(Figure(figsize=(WIDTH, height)))
        return self.figures[-1].add_subplot()

    def plot(self, axes: Axes, name: str, look: Look, x: Sequence[Any], y: Sequence[float], **more: Any) -> None:
        """Draw one series on axes that have their labels, and add it to the legend and the data."""
        options: dict[str, Any] = {"markersize": 4, "capsize": 2, **look, **more}
        axes.errorbar(x, y, **options)
        self.legend[name], reach = look, np.broadcast_to(more.get("yerr", np.nan), (2, len(y)))
        panel = {"panel": axes.get_title() or axes.get_ylabel(), "x is": axes.get_xlabel(), "series": name}
        for at, value, below, above in zip(x, y, *reach, strict=True):
            self.data.append(panel | {"x": at, "y": value, "low": value - below, "high": value + above})

    def sources(self) -> list[str]:
        """Each panel as a data URL. As an image, an SVG can run no script."""
        return [data_url("image/svg+xml", saved(figure, "svg")) for figure in self.figures]

    def keys(self) -> list[tuple[str, str, str]]:
        """The legend as names, colours and characters."""
        return [(name, look["color"], _MARKERS.get(look["marker"], "―")) for name, look in self.legend.items()]


def saved(figure: Figure, form: str) -> bytes:
    data = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        figure.savefig(data, format=form, dpi=150)
    return data.getvalue()


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def number_axis(axes: Axes, label: str, values: Sequence[float], log: bool = False) -> None:
    """Label and scale a numeric x axis. Ticks are plain numbers, at the values themselves where those are few."""
    distinct = sorted(set(values))
    axes.set_xlabel(f"{label} ({SYMBOLS[label]})" if label in SYMBOLS else label)
    if distinct[0] > 0 and (log or distinct[-1] >= 16 * distinct[0]):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if distinct[-1] > 100 * distinct[0] else (1, 3)))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=all(float(value).is_integer() for value in distinct)))
    if len(distinct) <= 9 and all(float(f"{value:.4g}") == value for value in distinct) and _spaced(axes, distinct):
        axes.set_xticks(distinct)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _spaced(axes: Axes, values: Sequence[float]) -> bool:
    places = [math.log(value) if axes.get_xscale() == "log" else value for value in values]
    return all(right - left >= (places[-1] - places[0]) / 10 for left, right in itertools.pairwise(places))


def as_number(setting: Any) -> float | None:
    number = setting["quantile"] if isinstance(setting, dict) else setting
    return number if type(number) in (int, float) else None
