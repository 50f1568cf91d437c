"""Maps of one confirmed bottleneck: which classes own its concepts, see them, and weigh them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d

from cbm.explanations import Levels
from cbm.interface import Model
from orchestration.report.charts import Chart
from workloads.inference.drawing import wrapped

_NAMED_CLASSES, _NAMED_CONCEPTS, _MOST_CELLS = 14, 40, (250, 400)
_SCALES = {"Mean score on test": "Deviations from the mean", "Classifier weights": "Logits for one deviation"}


def maps(
    name: str, model: Model, levels: Levels, classes: Sequence[str], association_CM: Tensor | None
) -> Iterator[Chart]:
    """Heat maps of concepts × classes. Concepts are sorted by first owner, so following the bank shows a diagonal."""
    assert model.concepts is not None
    membership_CM = model.membership_CM
    order = (membership_CM.int().argmax(0) * (len(classes) + 1) - membership_CM.sum(0)).argsort(stable=True)
    owners_CM = (membership_CM * torch.where(membership_CM.sum(0) > 1, -1.0, 1.0))[:, order]
    tables = {"Classifier weights": (model.head.weight * levels.deviation_M)[:, order]}
    if association_CM is not None:
        tables["Mean score on test"] = ((association_CM - levels.mean_M) / levels.deviation_M).nan_to_num()[:, order]
    concepts = [model.concepts[index] for index in order.tolist()]
    dots = "A filled dot marks a concept that is one class's own in the bank, and a ring one that classes share."

    def cells(count: int, shown: Sequence[int], drawn: dict[str, Tensor]) -> Iterator[dict[str, Any]]:
        lists = {title: table_CM.tolist() for title, table_CM in ({"Owns": owners_CM != 0} | drawn).items()}
        for c, m in ((c, m) for c in range(count) for m in shown):
            yield {"class": classes[c], "concept": concepts[m], **{title: own[c][m] for title, own in lists.items()}}

    chart = Chart(
        f"Concepts and classes of {name}", dots, table=lambda: cells(len(classes), range(len(concepts)), tables)
    )
    if len(classes) <= _NAMED_CLASSES and len(concepts) <= _NAMED_CONCEPTS:
        for title, table_CM in tables.items():
            _named(chart, title, table_CM, owners_CM, classes, concepts)
        yield chart
        return
    pooled = len(classes) > _MOST_CELLS[0] or len(concepts) > _MOST_CELLS[1]
    chart.caption = (
        "Concepts are in the order of the first class that owns each."
        + " Where several share a pixel, the largest shows." * pooled
    )
    for title, table_CM in (({"Owners": owners_CM} if membership_CM.any() else {}) | tables).items():
        size = [math.ceil(n / math.ceil(n / most)) for n, most in zip(table_CM.shape, _MOST_CELLS, strict=True)]
        high, low = (adaptive_max_pool2d(sign * table_CM[None], (size[0], size[1]))[0] for sign in (1, -1))
        _paint(axes := chart.panel(3.4), title, torch.where(high >= low, high, -low).T, table_CM.T.shape)
        axes.set(xlabel="Class", ylabel="Concept")
    yield chart
    weights_CM, few = tables["Classifier weights"], min(len(classes), _NAMED_CLASSES // 2)
    top_CK = weights_CM[:few].topk(min(3, len(concepts)), dim=1).indices
    own, corner = list(dict.fromkeys(top_CK.flatten().tolist())), {"Classifier weights": weights_CM}
    caption = f"The first classes, and the three concepts that count most for each. {dots}"
    chart = Chart(f"The first classes of {name}, close up", caption, table=lambda: cells(few, own, corner))
    _named(
        chart,
        "Classifier weights",
        weights_CM[:few, own],
        owners_CM[:few, own],
        classes[:few],
        [concepts[m] for m in own],
    )
    yield chart


def _named(
    chart: Chart, title: str, table_CM: Tensor, owners_CM: Tensor, classes: Sequence[str], concepts: Sequence[str]
) -> None:
    _paint(axes := chart.panel(2.0 + 0.15 * len(concepts)), title, table_CM.T, table_CM.T.shape)
    for kind, face in ((1, "black"), (-1, "white")):
        class_X, concept_X = (owners_CM == kind).nonzero().T
        axes.scatter(class_X, concept_X, s=7, facecolors=face, edgecolors="black", linewidths=0.5)
    axes.set_xticks(range(len(classes)), [wrapped(name, 20, 1) for name in classes], rotation=90, fontsize=8)
    axes.set_yticks(range(len(concepts)), [wrapped(name, 26, 1) for name in concepts], fontsize=8)
    axes.xaxis.tick_top()
    axes.tick_params(length=0)


def _paint(axes: Axes, title: str, table_MC: Tensor, shape: Sequence[int]) -> None:
    sizes = table_MC.abs()[table_MC != 0]
    limit = float(sizes.quantile(0.99)) if len(sizes) else 1.0
    extent = (-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5)
    image = axes.imshow(
        table_MC.numpy(), cmap="bwr_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest", extent=extent
    )
    scale = axes.figure.colorbar(image, label=_SCALES.get(title, ""), aspect=30)
    if title not in _SCALES:
        scale.set_ticks([-1, 0, 1], labels=["Shared", "Not owned", "Its own"])
    axes.set_title(title)
    axes.spines[:].set_visible(True)
