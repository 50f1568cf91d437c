"""A bottleneck's test images: right and wrong predictions with their reasons, and its concepts' top images."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from cbm.errors import InputError
from cbm.evaluation.explanations import Levels
from cbm.interface import Model
from orchestration.report.charts import data_url
from orchestration.search.history import History
from workloads.datasets.manifests import read_manifest
from workloads.datasets.sampling import draw
from workloads.datasets.shard_rows import read_images
from workloads.inference.explanation import against, explained, terms
from workloads.trials.saved_models import Predictions

_SIDE, _TOP, _MOST_CONCEPTS = 112, 4, 24


class Thumbnails:
    """The page's small images, each held once however often it is shown."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        """Each one's data URL, by its class in the page's style sheet."""

    def of(self, history: History, places: Sequence[int]) -> list[str]:
        """The style classes of some of a cell's test images. An image whose shard is gone stays blank."""
        manifest = read_manifest(history.home, history.cell.setup.manifest)
        rows = draw(manifest, history.cell.setup.sampling, history.cell.confirmations[0].seed).test[list(places)]
        names = [f"i{manifest.hashes[row][:12]}" for row in rows]
        new = {name: row for name, row in zip(names, rows, strict=True) if name not in self.sources}
        try:
            images = read_images(history.home, manifest, list(new.values()))
        except InputError:
            return names
        for name, image in zip(new, images, strict=True):
            image.thumbnail((_SIDE, _SIDE))
            image.save(data := io.BytesIO(), "JPEG", quality=80)
            self.sources[name] = data_url("image/jpeg", data.getvalue())
        return names


@dataclass(frozen=True)
class Example:
    image: str
    truth: str
    answer: str
    probability: float
    terms: list[tuple[str, float]]
    against_truth: list[tuple[str, float]]
    """For a wrong prediction, what put the answer ahead of the true class."""


def examples(
    images: Sequence[str], model: Model, levels: Levels, classes: Sequence[str], outcomes: Predictions
) -> list[Example]:
    found = []
    for image, index, scores_M in zip(images, outcomes.examples_B, outcomes.scores_BM, strict=True):
        told, truth = explained(model, levels, classes, scores_M, _TOP), int(outcomes.labels_N[index])
        told["concepts"] = [part for part in told["concepts"] if part["contribution"]]
        why = against(model, levels, scores_M, classes.index(told["class"]), truth, _TOP - 1)
        found.append(Example(image, classes[truth], told["class"], told["probability"], terms(told), why))
    return found


def top_images(
    thumbnails: Thumbnails, history: History, model: Model, levels: Levels, outcomes: Predictions
) -> list[tuple[str, list[str]]]:
    """The concepts that the head weighs most, each with its highest-scoring test images."""
    if outcomes.top_images_KM is None or model.concepts is None:
        return []
    order = (model.head.weight * levels.deviation_M).abs().sum(0).argsort(descending=True, stable=True)[:_MOST_CONCEPTS]
    names = thumbnails.of(history, outcomes.top_images_KM.T[order].flatten().tolist())
    each = len(outcomes.top_images_KM)
    return [(model.concepts[m], names[n * each : (n + 1) * each]) for n, m in enumerate(order.tolist())]
