"""Which features a study's cells need, and which of those the home lacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cbm.banks import Bank
from cbm.inputs import PIXELS, Input
from orchestration.planning.planned_cells import PlannedCell
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest, cut_into_shards
from workloads.encoders.info import EncoderInfo
from workloads.features.encoding import EncodeJob
from workloads.features.store import Inventory, read_texts
from workloads.storage import Home

_TEXTS_PER_JOB = 1024


class DetectorUse(NamedTuple):
    """A detector on one dataset, with either the prompts that it looks for or the encoder that embeds its regions."""

    name: str
    dataset: str
    prompts: tuple[tuple[str, tuple[str, ...]], ...] = ()
    encoder: str | None = None


@dataclass
class WantedFeatures:
    """What a study needs from one model."""

    images: dict[tuple[str, Input], np.ndarray] = field(default_factory=dict)
    """A mask of the rows that are used, by dataset and kind of input."""
    texts: dict[str, None] = field(default_factory=dict)

    def add(self, dataset: str, listing: Listing, kind: Input, rows: np.ndarray) -> None:
        self.images.setdefault((dataset, kind), np.zeros(len(listing.paths), bool))[rows] = True


def detector_use(cell: PlannedCell, bank: Bank) -> DetectorUse:
    part = cell.slice
    if cell.inputs.uses("proposer"):
        return DetectorUse(str(cell.detector), part.dataset, encoder=cell.encoder)
    owned = zip(part.classes, part.spoken, bank.by_class(len(part.classes)), strict=True)
    return DetectorUse(str(cell.detector), part.dataset, tuple((name, (said, *own)) for name, said, own in owned))


def wanted_features(cells: Sequence[PlannedCell]) -> dict[str | DetectorUse, WantedFeatures]:
    """What the cells read at all of their seeds, by encoder or use of a detector."""
    wanted: dict[str | DetectorUse, WantedFeatures] = defaultdict(WantedFeatures)
    for cell in cells:
        part, encoders = cell.slice, cell.encoders
        wanted[cell.encoder].texts |= dict.fromkeys(cell.inputs.texts)
        wanted[encoders["scorer"]].texts |= dict.fromkeys(cell.inputs.scorer_texts)
        for read in (read for read in cell.inputs.reads if read.kind != PIXELS):
            name = cell.pool if cell.pool and read.images == "pool" else cell.dataset
            listing = part.listing if name == cell.dataset else cell.other_images[name]
            for number, (seed, drawn) in enumerate(zip(part.seeds, part.draws, strict=True)):
                model = encoders.get(read.model) or detector_use(cell, cell.banks[number])
                wanted[model].add(name, listing, read.kind, read.rows(listing, drawn, part.sampling, seed))
            for extra in part.extra_tests if (read.field, read.images) == ("features", "test") else ():
                wanted[cell.encoder].add(extra.title, extra.listing, read.kind, extra.rows(part.whole))
    return dict(wanted)


def missing_jobs(
    home: Home, wanted: WantedFeatures, info: EncoderInfo | None, datasets: Mapping[str, Manifest | Listing]
) -> list[EncodeJob]:
    """Jobs for what the home lacks, largest first. It lacks all of a dataset that is not packed, or with no `info`."""
    lacking: dict[tuple[str, int], dict[Input, np.ndarray]] = defaultdict(dict)
    shards = {dataset: _shards(dataset, datasets[dataset]) for dataset in {dataset for dataset, _ in wanted.images}}
    for (dataset, kind), used in wanted.images.items():
        inventory = info and Inventory(home, info, kind)
        for shard, rows in shards[dataset].items():
            offsets = np.flatnonzero(used[rows.start : rows.stop])
            offsets = inventory.missing(shard, offsets) if inventory and len(offsets) else offsets
            if len(offsets):
                by_kind = lacking[shard, len(rows)]
                by_kind[kind] = np.union1d(by_kind.get(kind, offsets), offsets)  # Two datasets may hold one shard.
    jobs = [
        EncodeJob(
            shard=shard,
            images=len(np.unique(np.concatenate(list(by_kind.values())))),
            inputs=tuple(sorted(by_kind)),
            offsets={kind: tuple(offsets.tolist()) for kind, offsets in by_kind.items() if len(offsets) < count},
        )
        for (shard, count), by_kind in lacking.items()
    ]
    stored = read_texts(home, info) if info else {}
    texts = [text for text in wanted.texts if text not in stored]
    batches = [tuple(texts[start : start + _TEXTS_PER_JOB]) for start in range(0, len(texts), _TEXTS_PER_JOB)]
    return [EncodeJob(texts=batch) for batch in batches] + sorted(jobs, key=lambda job: -job.images)


def _shards(dataset: str, data: Manifest | Listing) -> dict[str, range]:
    if isinstance(data, Listing):
        return {f"{dataset} {rows.start}": rows for rows in cut_into_shards(data)}
    return {shard: range(data.starts[i], data.starts[i + 1]) for i, shard in enumerate(data.shards)}
