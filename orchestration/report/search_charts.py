"""Figures of the search. They show validation accuracy, which is all that it saw."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence

import optuna

from cbm.evaluation.metric_table import stored_name
from orchestration.report.charts import Chart, Look, as_number, number_axis
from orchestration.search.cell_search import CellSearch
from orchestration.search.history import History
from search_spaces.dimensions import Range, searched, spell
from workloads.inference.drawing import NEUTRAL, wrapped

_FEWEST_FOR_IMPORTANCE = 10


def trade_off(histories: Sequence[History], looks: Mapping[str, Look]) -> Iterator[Chart]:
    """A chart of each trial's accuracy against its number of concepts, for comparable cells."""
    points = {
        history.cell.row: [(r.metrics["concepts"], 100 * r.metrics["val/accuracy"]) for r in history.complete]
        for history in histories
        if history.complete and "concepts" in history.complete[0].metrics and not history.cell.control
    }
    everyone = sorted(itertools.chain(*points.values()), key=lambda point: (point[0], -point[1]))
    if len({concepts for concepts, _ in everyone}) < 2:
        return
    caption = "Each point is a trial. The line is the best accuracy with that many concepts or fewer."
    chart = Chart("Accuracy against concepts", caption)
    number_axis(axes := chart.panel(), "Concepts", [concepts for concepts, _ in everyone])
    axes.set_ylabel("Validation accuracy (%)")
    for name, own in points.items():
        chart.plot(axes, name, looks[name], [x for x, _ in own], [y for _, y in own], linestyle="", markersize=5)
    best = list(itertools.accumulate((accuracy for _, accuracy in everyone), max))
    axes.step([x for x, _ in everyone], best, where="post", color=NEUTRAL, zorder=0)
    yield chart


def search(history: History, look: Look) -> Chart:
    names, records = searched(history.cell.space), history.complete
    goal = history.goals[0] if stored_name(history.goals[0], "val") in records[0].metrics else "accuracy"
    ranked = len(names) > 1 and len(records) >= _FEWEST_FOR_IMPORTANCE
    left_out = len(history.counted) - len(records)
    caption = f"The ring marks the trial that was chosen, by {goal}."
    caption += f" {left_out} pruned or failed trials are not shown." * bool(left_out)
    chart, colour = Chart(f"The search of {history.cell.row}", caption), look["color"]
    first, *others = (chart.panel(2.4) for _ in range(1 + len(names) + ranked))
    numbers = [number for number, record in enumerate(history.counted, 1) if record.status == "complete"]
    accuracies = [100 * record.metrics["val/accuracy"] for record in records]
    first.scatter(numbers, accuracies, s=16, color=colour)
    first.step(numbers, list(itertools.accumulate(accuracies, max)), where="post", color=NEUTRAL, zorder=0)
    first.set_xlabel("Trial")
    first.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    chosen = records.index(history.best() or records[0])
    for axes, name in zip(others, names, strict=False):
        dimension, settings = history.cell.space[name], [record.settings[name] for record in records]
        values = [number for setting in settings if (number := as_number(setting)) is not None]
        if len(values) == len(settings) and len({isinstance(setting, dict) for setting in settings}) == 1:
            number_axis(axes, name, values, isinstance(dimension, Range) and dimension.log)
            axes.set_xlabel(axes.get_xlabel() + ", as a quantile" * isinstance(settings[0], dict))
        else:
            labels = list(dict.fromkeys(map(spell, settings)))
            values = [labels.index(spell(setting)) for setting in settings]
            axes.set_xticks(range(len(labels)), [wrapped(label, 14) for label in labels])
            axes.set_xlabel(name)
        axes.scatter(values, accuracies, s=16, color=colour)
        axes.scatter(values[chosen], accuracies[chosen], s=90, facecolors="none", edgecolors="black")
    for axes in [first, *others[: len(names)]]:
        axes.set_ylabel("Validation accuracy (%)")
    for number, record, accuracy in zip(numbers, records, accuracies, strict=True):
        tried = {name: spell(record.settings[name]) for name in names}
        chart.data.append({"trial": number, "Validation accuracy (%)": accuracy, **tried})
    if ranked:
        shares = _importance(history)
        others[-1].barh(list(shares)[::-1], list(shares.values())[::-1], color=colour)
        others[-1].set_xlabel(f"Importance for {goal} (PED-ANOVA)")
        chart.data += [{"setting": name, "importance": share} for name, share in shares.items()]
    return chart


def _importance(history: History) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):  # Optuna marks this evaluator as experimental.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        # With a target, the evaluator takes the lowest values for the best.
        return optuna.importance.get_param_importances(
            CellSearch(history).study, evaluator=evaluator, target=lambda trial: -trial.values[0]
        )
