"""Encoding real images with lite through Ray Data, beside a DataLoader loop over the same open_clip model."""

import itertools
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import real_dataset, real_home, report, scratch_home, timed
from PIL import Image

from orchestration.planning.resources import encoding_pool
from orchestration.runtime.ray_runner import RayRunner
from search_spaces.study_file.sections import Resources
from workloads.datasets.manifests import pack
from workloads.encoders.encoder import register
from workloads.encoders.info import EncoderRef
from workloads.encoders.weights import load_checkpoint
from workloads.features.encoding import EncodeJob
from workloads.features.stored_rows import StoredRows
from workloads.sources.image_folders import list_images
from workloads.storage.home import Home

BASELINE_IMAGES = 384


class Files(torch.utils.data.Dataset):
    def __init__(self, files: list[Path], transform: object) -> None:
        self.files, self.transform = files, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.files[index]))


def baseline(home: Home, files: list[Path]) -> tuple[float, str, torch.Tensor]:
    """The best rate over batch sizes and workers, each after its first batch; its setting; and the features."""
    model, transform, _, _ = load_checkpoint(home, "lite")
    rates = {}
    for size, workers in itertools.product((8, 16, 64), (0, 1)):
        loader = torch.utils.data.DataLoader(Files(files, transform), size, num_workers=workers)
        with torch.inference_mode():
            batches = map(model.encode_image, loader)
            first = next(batches)
            seconds, rest = timed(partial(list, batches))
        rates[f"batch {size} with {workers} workers"] = (len(files) - size) / seconds
    best = max(rates, key=rates.__getitem__)
    return rates[best], best, torch.cat([first, *rest])


if __name__ == "__main__":
    with real_home() as kept, scratch_home() as home, RayRunner(home, Resources()) as runner:
        listing = list_images(Path(real_dataset(kept, "cifar100")["source"]))
        register(kept, "lite")
        shutil.copytree(kept.path("encoders"), home.path("encoders"))
        encoder, manifest = EncoderRef(name="lite", info=register(home, "lite")), pack(home, listing)
        theirs, setting, expected = baseline(home, [listing.root / path for path in listing.files[:BASELINE_IMAGES]])

        runner.start()
        sizes = dict(zip(manifest.shards, np.diff(manifest.starts).tolist(), strict=True))
        jobs = [EncodeJob(shard=shard, images=count, inputs=("embedding",)) for shard, count in sizes.items()]
        jobs.sort(key=lambda job: -job.images)
        pool = encoding_pool(Resources(), runner.nodes(), encoder.info.weight_bytes, len(jobs))
        # A run of one image an actor costs what starting them does. The first such run also warms Ray up.
        for kind in ("pooled", "tokens"):
            tiny = [EncodeJob(shard=job.shard, images=1, inputs=(kind,), offsets={kind: (0,)}) for job in jobs]
            start, _ = timed(partial(runner.encode, encoder, tiny[: pool.size]))
        whole, _ = timed(partial(runner.encode, encoder, jobs))
        found = StoredRows(home, encoder.info, "embedding", manifest, np.arange(BASELINE_IMAGES))
        gap = (found[torch.arange(BASELINE_IMAGES)] - expected).abs().max() / expected.abs().max()
    ours = (len(listing.files) - pool.size) / (whole - start)
    report(
        f"Encoding {len(listing.files):,} images",
        f"{ours:.0f}/s after a start of {start:.0f} s, against {theirs:.0f}/s at {setting}, {ours / theirs:.2f} times; "
        f"features differ by {gap:.1e} of the largest",
        "1.5, and half precision",
        ours >= 1.5 * theirs and gap <= 2**-10,
    )
