"""Which features a study's cells need, and which of those the home lacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cbm.interface import Input
from orchestration.planning.planned_cells import Draft
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest, cut_into_shards
from workloads.encoders.info import EncoderInfo
from workloads.features.encoding import EncodeJob
from workloads.features.store import Inventory, read_texts
from workloads.storage.home import Home

_TEXTS_PER_JOB = 1024


@dataclass
class WantedFeatures:
    """On one encoder."""

    images: dict[tuple[str, Input], np.ndarray] = field(default_factory=dict)
    """By dataset and kind of input: whether each row is used."""
    texts: dict[str, None] = field(default_factory=dict)


def demands(drafts: Sequence[Draft]) -> dict[str, WantedFeatures]:
    by_encoder: dict[str, WantedFeatures] = defaultdict(WantedFeatures)

    def use(encoder: str, draft: Draft, kind: Input, fitting: bool) -> None:
        part = draft.slice
        used = by_encoder[encoder].images.setdefault((part.dataset, kind), np.zeros(len(part.listing.paths), bool))
        for rows in [part.whole.test, *([part.whole.val, *(drawn.train for drawn in part.draws)] if fitting else [])]:
            used[rows] = True

    for draft in drafts:
        for needs in draft.needs:
            by_encoder[draft.encoder].texts |= dict.fromkeys(needs.texts)
            if needs.stored:
                use(draft.encoder, draft, needs.stored, fitting=True)
        if draft.scorer:
            for bank in dict.fromkeys(draft.banks):
                by_encoder[draft.scorer].texts |= dict.fromkeys((*bank.concepts, *bank.words))
            by_encoder[draft.scorer].texts |= dict.fromkeys(text for need in draft.needs for text in need.scorer_texts)
            use(draft.scorer, draft, "embedding", draft.fits_with_scorer)
        if draft.pool and draft.slice.pool:
            by_encoder[draft.encoder].images[draft.pool, "embedding"] = np.ones(len(draft.slice.pool.paths), bool)
    return dict(by_encoder)


def missing_jobs(
    home: Home, demand: WantedFeatures, info: EncoderInfo | None, datasets: Mapping[str, Manifest | Listing]
) -> list[EncodeJob]:
    """The largest first. A dataset that is only a listing, or an encoder without a card, has nothing stored."""
    lacking: dict[tuple[str, int], dict[Input, np.ndarray]] = defaultdict(dict)
    shards = {dataset: _shards(dataset, datasets[dataset]) for dataset in {dataset for dataset, _ in demand.images}}
    for (dataset, kind), used in demand.images.items():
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
    texts = [text for text in demand.texts if text not in stored]
    batches = [tuple(texts[start : start + _TEXTS_PER_JOB]) for start in range(0, len(texts), _TEXTS_PER_JOB)]
    return [EncodeJob(texts=batch) for batch in batches] + sorted(jobs, key=lambda job: -job.images)


def _shards(dataset: str, data: Manifest | Listing) -> dict[str, range]:
    if isinstance(data, Listing):
        return {f"{dataset} {rows.start}": rows for rows in cut_into_shards(data)}
    return {shard: range(data.starts[i], data.starts[i + 1]) for i, shard in enumerate(data.shards)}
