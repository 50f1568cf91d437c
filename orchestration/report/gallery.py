"""Right and wrong test predictions of one confirmed bottleneck, with their explanations."""

import io
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from cbm.explanations import Levels
from cbm.interface import Model
from orchestration.report.charts import data_url
from orchestration.search.history import History
from workloads.datasets.images import decode
from workloads.datasets.manifests import read_manifest
from workloads.datasets.sampling import draw
from workloads.datasets.shards import read_shard, shard_file
from workloads.inference.explanation import explained, terms
from workloads.trials.saved_models import Predictions

_SIDE, _TOP = 160, 4


@dataclass(frozen=True)
class Example:
    source: str | None
    """The thumbnail as a data URL, or None if its shard has been deleted."""
    truth: str
    answer: str
    right: bool
    probability: float
    terms: list[tuple[str, float]]


def examples(
    history: History, model: Model, levels: Levels, classes: Sequence[str], outcomes: Predictions
) -> list[Example]:
    home, setup = history.home, history.cell.setup
    manifest = read_manifest(home, setup.manifest)
    rows = draw(manifest, setup.sampling, history.cell.confirmations[0].seed).test[outcomes.examples_B.numpy()]
    found = []
    for index, scores_M, row, shard in zip(
        outcomes.examples_B, outcomes.scores_BM, rows, manifest.shard_of(rows), strict=True
    ):
        source = None
        if home.exists(shard_file(manifest.shards[shard])):
            _, sample = next(
                itertools.islice(read_shard(home, manifest.shards[shard]), row - manifest.starts[shard], None)
            )
            image, data = decode(sample.image), io.BytesIO()
            image.thumbnail((_SIDE, _SIDE))
            image.save(data, "JPEG", quality=90)
            source = data_url("image/jpeg", data.getvalue())
        told, truth = explained(model, levels, classes, scores_M, _TOP), classes[int(outcomes.labels_N[index])]
        found.append(Example(source, truth, told["class"], told["class"] == truth, told["probability"], terms(told)))
    return found
