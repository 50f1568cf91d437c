"""The stage that finds the test images that repeat a training or validation image, so that results can say so."""

from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cbm.errors import Damaged
from cbm.inputs import PIXELS, Input
from cbm.rows.reading import chunks
from orchestration.planning.plan import Plan
from orchestration.planning.slices import Slice
from orchestration.runtime.runner import Runner
from workloads.datasets.manifests import Manifest
from workloads.datasets.repeats import Repeats
from workloads.encoders.info import EncoderInfo
from workloads.features.repeats import find_repeats
from workloads.features.stored_rows import StoredRows
from workloads.storage import Home, digest


def run(plan: Plan, runner: Runner) -> None:
    kinds = defaultdict[tuple[Slice, str], set[Input]](set)
    for cell in plan.cells:
        kinds[cell.slice, cell.encoder] |= {read.kind for read in cell.inputs.reads if read.field == "features"}
    for (part, encoder), own in kinds.items():
        kind = min(own - {PIXELS}, default=None)  # The smallest input, as `embedding` and `pooled` sort before tokens.
        manifest, info = plan.manifests[part.dataset], plan.encoders[encoder].info
        seen = np.unique(np.concatenate([part.whole.val, *(drawn.train for drawn in part.draws)]))
        key = digest(info.id, kind, manifest.fingerprint(seen), manifest.fingerprint(part.whole.test))
        file = f"repeats/{key}.json"
        try:
            found = plan.home.read(file, Repeats)
        except Damaged:
            vectors = partial(_vectors, plan.home, info, kind, manifest) if kind else None
            plan.home.write(file, found := find_repeats(plan.home, manifest, seen, part.whole.test, vectors))
        plan.repeats[part, encoder] = found


def _vectors(home: Home, info: EncoderInfo, kind: Input, manifest: Manifest, rows: np.ndarray) -> Tensor:
    """One vector for each image. Where tokens are stored, it is the global token."""
    stored = StoredRows(home, info, kind, manifest, rows)
    return torch.cat([stored[index].view(len(index), -1, stored.shape[-1])[:, 0].float() for index in chunks(stored)])
