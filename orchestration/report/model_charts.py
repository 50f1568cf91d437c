"""Maps of one confirmed bottleneck: which classes own its concepts, see them, and weigh them."""

import math
from collections.abc import Iterator, Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d

from cbm.explanations import Levels
from cbm.interface import Model
from orchestration.report.charts import Chart, chart
from workloads.inference.drawing import wrapped

_MOST_NAMED_CLASSES, _MOST_NAMED_CONCEPTS, _MOST_CELLS = 30, 100, (250, 400)


def maps(
    name: str, model: Model, levels: Levels, classes: Sequence[str], association_CM: Tensor | None
) -> Iterator[Chart]:
    """Heat maps of concepts × classes. Concepts are sorted by first owner, so following the bank shows a diagonal."""
    assert model.concepts is not None
    membership_CM = model.membership_CM
    order = (membership_CM.int().argmax(0) * (len(classes) + 1) - membership_CM.sum(0)).argsort(stable=True)
    tables = {"Owners": membership_CM * torch.where(membership_CM.sum(0) > 1, -1.0, 1.0)}
    if association_CM is not None:
        tables["Mean score on test"] = ((association_CM - levels.mean_M) / levels.deviation_M).nan_to_num()
    tables["Classifier weights"] = model.head.weight * levels.deviation_M
    caption = (
        "Owners: blue where a concept is one class's own, and red where classes share it. The other maps are of "
        "standardised scores, with blue above zero and red below."
    )
    concepts = [model.concepts[index] for index in order.tolist()]
    tables = {title: table_CM[:, order] for title, table_CM in tables.items()}
    if len(classes) > _MOST_NAMED_CLASSES or len(concepts) > _MOST_NAMED_CONCEPTS:
        pooled = " Where several share a pixel, the largest shows." * (
            len(classes) > _MOST_CELLS[0] or len(concepts) > _MOST_CELLS[1]
        )
        yield chart(f"Concepts and classes of {name}", caption + pooled, _whole(tables))
        few = min(12, len(classes))
        own = membership_CM[:few, order].any(0).nonzero()[:, 0][: _MOST_NAMED_CONCEPTS // 2]
        if len(own):
            few = 1 + int(membership_CM[:few, order][:, own].int().argmax(0).max()) if model.tells_owners_apart else few
            corner = {title: table_CM[: max(2, few), own] for title, table_CM in tables.items()}
            named = _named(corner, classes[: max(2, few)], [concepts[index] for index in own.tolist()])
            yield chart(f"The first classes of {name}, close up", "The upper left corner of the maps above.", named)
    else:
        yield chart(f"Concepts and classes of {name}", caption, _named(tables, classes, concepts))


def _named(tables: dict[str, Tensor], classes: Sequence[str], concepts: Sequence[str]) -> Figure:
    figure = Figure(figsize=(min(11, 3.4 + len(tables) * max(1.5, 0.2 * len(classes))), 1.6 + 0.14 * len(concepts)))
    grid = figure.subplots(1, len(tables), sharey=True)
    for axes, (title, table_CM) in zip(grid, tables.items(), strict=True):
        _paint(axes, title, table_CM.T, table_CM.T.shape)
        axes.set_xticks(range(len(classes)), [wrapped(name, 22, 1) for name in classes], rotation=90, fontsize=7)
        axes.xaxis.tick_top()
        axes.tick_params(length=0)
    grid[0].set_yticks(range(len(concepts)), [wrapped(name, 40, 1) for name in concepts], fontsize=7)
    return figure


def _whole(tables: dict[str, Tensor]) -> Figure:
    figure = Figure(figsize=(10.2, 4.4))
    grid = figure.subplots(1, len(tables), sharey=True)
    for axes, (title, table_CM) in zip(grid, tables.items(), strict=True):
        size = [math.ceil(n / math.ceil(n / most)) for n, most in zip(table_CM.shape, _MOST_CELLS, strict=True)]
        high, low = (adaptive_max_pool2d(sign * table_CM[None], (size[0], size[1]))[0] for sign in (1, -1))
        _paint(axes, title, torch.where(high >= low, high, -low).T, table_CM.T.shape)
        axes.set_xlabel("Class")
    grid[0].set_ylabel("Concept")
    return figure


def _paint(axes: Axes, title: str, table_MC: Tensor, shape: Sequence[int]) -> None:
    sizes = table_MC.abs()[table_MC != 0]
    limit = float(sizes.quantile(0.99)) if len(sizes) else 1.0
    extent = (-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5)
    axes.imshow(
        table_MC.numpy(), cmap="bwr_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest", extent=extent
    )
    axes.set_title(title)
    axes.spines[:].set_visible(True)
