"""What the report's figures share."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from workloads.inference.drawing import wrapped

SYMBOLS = {
    "max_exclusive": "K",
    "merge_threshold": "τ_merge",
    "confidence_threshold": "τ_conf",
    "sparsity": "λ",
    "query_dim": "d_k",
    "cco_weight": "λ",
    "temperature": "τ",
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str
    """The figure as a data URL. As an image, an SVG can run no script."""


def chart(title: str, caption: str, figure: Figure) -> Chart:
    data = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        figure.savefig(data, format="svg", dpi=150)
    return Chart(title, caption, data_url("image/svg+xml", data.getvalue()))


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def panels(count: int, legend: Iterable[str] = ()) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, up to three abreast, with room below for a legend of these names."""
    columns, lines = min(3, count), math.ceil(count / 3)
    figure = Figure(figsize=(max(6.4, 3.4 * columns), 2.8 * lines + 0.22 * math.ceil(len(list(legend)) / 2)))
    return figure, [figure.add_subplot(lines, columns, place + 1) for place in range(count)]


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each name, so that no two of fifty are alike."""
    return {
        name: {"color": colormaps["tab10"](place % 10), "marker": "os^Dv"[(place + place // 10) % 5]}
        for place, name in enumerate(dict.fromkeys(names))
    }


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    labels = [wrapped(name, 44, 3) for name in handles]
    figure.legend(
        list(handles.values()), labels, loc="outside lower center", ncols=2 if max(map(len, labels)) > 18 else 4
    )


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
