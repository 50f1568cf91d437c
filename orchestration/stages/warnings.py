"""What a user must hear before anything is trained, and that shows only once the data is packed or encoded."""

import logging

import numpy as np

from cbm.errors import InputError
from orchestration.planning.plan import Plan
from workloads.features.store import read_cut_texts

log = logging.getLogger(__name__)


def check_repeats(plan: Plan) -> None:
    """Published splits do hold repeats, so they are kept. But they flatter a score, so they are named."""
    for name in plan.study.datasets:
        whole, hashes = plan.whole(name), plan.manifests[name].hashes
        seen = set(hashes[whole.train])
        for split, rows, earlier in (("val", whole.val, "train"), ("test", whole.test, "train or val")):
            if len(repeats := _among(rows, hashes, seen)):
                example = plan.listings[name].paths[repeats[0]]
                log.warning(
                    "%s: %d of the %s images are also in %s, such as %r.", name, len(repeats), split, earlier, example
                )
            seen.update(hashes[rows])
        for pool in {draft.pool for draft in plan.drafts if draft.pool and draft.slice.dataset == name}:
            if len(repeats := _among(whole.test, hashes, set(plan.manifests[pool].hashes))):
                raise InputError(
                    f"datasets.{name}.pool holds {len(repeats)} of the test images, such as "
                    f"{plan.listings[name].paths[repeats[0]]!r}. Remove them from it."
                )


def warn_of_cut_texts(plan: Plan) -> None:
    for name, demand in plan.demands.items():
        if cut := sorted(demand.texts.keys() & read_cut_texts(plan.home, plan.encoders[name].info)):
            log.warning("The tokenizer of %s cuts %d texts short, such as %r. Shorten them.", name, len(cut), cut[0])


def _among(rows: np.ndarray, hashes: np.ndarray, seen: set[str]) -> np.ndarray:
    return rows[np.array([sha256 in seen for sha256 in hashes[rows]], dtype=bool)]
