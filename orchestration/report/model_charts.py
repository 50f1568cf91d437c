"""Maps of confirmed bottlenecks: which classes own their concepts, see them, and weigh them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d

from cbm.evaluation.explanations import Levels
from cbm.interface import Model
from orchestration.report.charts import Chart
from workloads.inference.drawing import wrapped

_NAMED_CLASSES, _NAMED_CONCEPTS, _MOST_CELLS = 14, 40, (250, 400)
_OWNERS, _WEIGHTS, _MEANS = "Owners", "Classifier weights", "Mean score on test"
_SCALES = {_MEANS: "Deviations from the mean", _WEIGHTS: "Logits for one deviation"}
_DOTS = "A filled dot marks a concept that only this class owns. A ring marks one that several classes own."


@dataclass
class Maps:
    """One model's tables of classes × concepts, by title.

    Concepts are sorted by their first owner, so a model that follows its bank shows a diagonal.
    """

    name: str
    classes: Sequence[str]
    concepts: list[str]
    owners_CM: Tensor
    """1 where a concept is one class's own, and -1 where the class shares it."""
    tables: dict[str, Tensor]

    @classmethod
    def of(
        cls, name: str, model: Model, levels: Levels, classes: Sequence[str], association_CM: Tensor | None
    ) -> "Maps":
        assert model.concepts is not None
        membership_CM = model.membership_CM
        order = (membership_CM.int().argmax(0) * (len(classes) + 1) - membership_CM.sum(0)).argsort(stable=True)
        owners_CM = (membership_CM * torch.where(membership_CM.sum(0) > 1, -1.0, 1.0))[:, order]
        tables = {_WEIGHTS: (model.head.weight * levels.deviation_M)[:, order]}
        if association_CM is not None:
            tables[_MEANS] = ((association_CM - levels.mean_M) / levels.deviation_M).nan_to_num()[:, order]
        return cls(name, classes, [model.concepts[index] for index in order.tolist()], owners_CM, tables)

    @property
    def named(self) -> bool:
        """Whether the classes and concepts are few enough to be drawn with their names."""
        return len(self.classes) <= _NAMED_CLASSES and len(self.concepts) <= _NAMED_CONCEPTS

    @property
    def caption(self) -> str:
        if self.named:
            return _DOTS
        pooled = len(self.classes) > _MOST_CELLS[0] or len(self.concepts) > _MOST_CELLS[1]
        order = "Concepts are in the order of the first class that owns each."
        return order + " Where several values share a pixel, the largest is shown." * pooled

    def part(self, classes: int, concepts: list[int], title: str) -> "Maps":
        """One table, for the first classes and the given concepts."""
        owners_CM, table_CM = (whole[:classes, concepts] for whole in (self.owners_CM, self.tables[title]))
        names = [self.concepts[index] for index in concepts]
        return Maps(self.name, self.classes[:classes], names, owners_CM, {title: table_CM})

    def cells(self) -> Iterator[dict[str, Any]]:
        lists = {title: table_CM.tolist() for title, table_CM in ({"Owns": self.owners_CM != 0} | self.tables).items()}
        for (c, name), (m, concept) in itertools.product(enumerate(self.classes), enumerate(self.concepts)):
            yield {"class": name, "concept": concept, **{title: own[c][m] for title, own in lists.items()}}

    def draw(self, chart: Chart, title: str, limit: float | None = None) -> Axes:
        """Add a panel for one table, or for the owners. The colours end at `limit`, by default the table's own."""
        table_CM = self.owners_CM if title == _OWNERS else self.tables[title]
        limit = limit or _limit(table_CM)
        if not self.named:
            size = [math.ceil(n / math.ceil(n / most)) for n, most in zip(table_CM.shape, _MOST_CELLS, strict=True)]
            high, low = (adaptive_max_pool2d(sign * table_CM[None], (size[0], size[1]))[0] for sign in (1, -1))
            _paint(axes := chart.panel(3.4), title, torch.where(high >= low, high, -low).T, table_CM.T.shape, limit)
            axes.set(xlabel="Class", ylabel="Concept")
            return axes
        _paint(axes := chart.panel(2.0 + 0.15 * len(self.concepts)), title, table_CM.T, table_CM.T.shape, limit)
        for kind, face in ((1, "black"), (-1, "white")):
            class_X, concept_X = (self.owners_CM == kind).nonzero().T
            axes.scatter(class_X, concept_X, s=7, facecolors=face, edgecolors="black", linewidths=0.5)
        axes.set_xticks(range(len(self.classes)), [wrapped(n, 20, 1) for n in self.classes], rotation=90, fontsize=8)
        axes.set_yticks(range(len(self.concepts)), [wrapped(name, 26, 1) for name in self.concepts], fontsize=8)
        axes.xaxis.tick_top()
        axes.tick_params(length=0)
        return axes


def of_one_model(maps: Maps) -> Iterator[Chart]:
    """A model's whole maps, and a corner with names if the whole has no room for them."""
    chart = Chart(f"Concepts and classes of {maps.name}", maps.caption, table=maps.cells)
    for title in [_OWNERS] * bool(not maps.named and maps.owners_CM.any()) + [*maps.tables]:
        maps.draw(chart, title)
    yield chart
    if not maps.named:
        few = min(len(maps.classes), _NAMED_CLASSES // 2)
        top_CK = maps.tables[_WEIGHTS][:few].topk(min(3, len(maps.concepts)), dim=1).indices
        corner = maps.part(few, list(dict.fromkeys(top_CK.flatten().tolist())), _WEIGHTS)
        caption = f"The first classes, and the three concepts that count most for each. {_DOTS}"
        chart = Chart(f"The first classes of {maps.name}, close up", caption, table=corner.cells)
        corner.draw(chart, _WEIGHTS)
        yield chart


def with_and_without_cco(with_cco: Maps, without: Maps) -> Chart:
    """CoAt-CBM's Figure 5: each table for two models, on one colour scale."""
    pair = {"without CCO": without, "with CCO": with_cco}
    chart = Chart(
        "Concepts and classes with and without CCO",
        f"The row with CCO is {with_cco.name}, and the row without is {without.name}. {with_cco.caption}",
        table=lambda: ({"row": maps.name} | cell for maps in pair.values() for cell in maps.cells()),
    )
    for title in reversed(with_cco.tables):
        limit = max(_limit(maps.tables[title]) for maps in pair.values())
        for side, maps in pair.items():
            maps.draw(chart, title, limit).set_title(f"{title}, {side}")
    return chart


def _limit(table_CM: Tensor) -> float:
    sizes = table_CM.abs()[table_CM != 0]
    return float(sizes.kthvalue(math.ceil(0.99 * len(sizes))).values) if len(sizes) else 1.0


def _paint(axes: Axes, title: str, table_MC: Tensor, shape: Sequence[int], limit: float) -> None:
    extent = (-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5)
    image = axes.imshow(
        table_MC.numpy(), cmap="bwr_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest", extent=extent
    )
    scale = axes.figure.colorbar(image, label=_SCALES.get(title, ""), aspect=30)
    if title == _OWNERS:
        scale.set_ticks([-1, 0, 1], labels=["Shared", "Not owned", "Its own"])
    axes.set_title(title)
    axes.spines[:].set_visible(True)
