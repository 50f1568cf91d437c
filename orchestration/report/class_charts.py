"""Where the errors fall: accuracy by class, and the pairs of classes that are confused most."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch

from orchestration.report.charts import Chart, Look
from orchestration.results.tables import Table
from workloads.inference.drawing import wrapped
from workloads.trials.saved_models import Predictions

_MOST_CLASSES, _MOST_PAIRS = 25, 8


def by_class(classes: Sequence[str], seeds: Mapping[str, Sequence[Predictions]], looks: Mapping[str, Look]) -> Chart:
    """A chart of some rows' accuracy on each class. Of many classes, it shows the first row's hardest."""
    shares, images_C = {}, next(iter(seeds.values()))[0].labels_N.bincount(minlength=len(classes))
    for name, own in seeds.items():
        right_N = torch.stack([one.predictions_N == one.labels_N for one in own]).double().mean(0)
        shares[name] = 100 * own[0].labels_N.bincount(right_N, minlength=len(classes)) / images_C
    order = [label for label in next(iter(shares.values())).argsort(stable=True).tolist() if images_C[label]]
    shown = order[:_MOST_CLASSES]
    which = (
        f"The {len(shown)} classes that {next(iter(seeds))} finds hardest" if len(shown) < len(order) else "Each class"
    )
    chart = Chart("Accuracy by class", f"{which}, with its number of test images. Points are means over the seeds.")
    axes = chart.panel(0.8 + 0.2 * len(shown))
    for place, (name, shares_C) in enumerate(shares.items()):
        shift = 0.5 * (place - (len(shares) - 1) / 2) / len(shares)
        axes.plot(shares_C[shown], [line + shift for line in range(len(shown))], ls="", markersize=4, **looks[name])
        chart.legend[name] = looks[name]
        chart.data += [
            {"row": name, "class": classes[c], "images": int(images_C[c]), "Test %": float(shares_C[c])} for c in order
        ]
    axes.set_yticks(range(len(shown)), [f"{wrapped(classes[c], 24, 1)} ({images_C[c]})" for c in shown], fontsize=8)
    axes.set(xlabel="Test accuracy (%)", ylim=(len(shown) - 0.5, -0.5))
    axes.grid(axis="y", color="#eeeeee")
    return chart


def confusions(name: str, classes: Sequence[str], seeds: Sequence[Predictions]) -> Table | None:
    pairs = Counter(
        pair
        for one in seeds
        for pair in zip(one.labels_N.tolist(), one.predictions_N.tolist(), strict=True)
        if pair[0] != pair[1]
    )
    images_C = seeds[0].labels_N.bincount().tolist()
    lines = [
        [classes[truth], classes[answer], f"{count / len(seeds):.1f} of {images_C[truth]:,}"]
        for (truth, answer), count in pairs.most_common(_MOST_PAIRS)
    ]
    headings, notes = ["True class", "Taken for", "Test images"], ["Counts are means over the seeds."]
    return Table(f"The classes that {name} confuses most", headings, range(2, 3), lines, notes) if lines else None
