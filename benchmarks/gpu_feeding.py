"""How busy an encoding worker keeps a GPU: its rate on shards, beside the model's on decoded images.

    python benchmarks/gpu_feeding.py ViT-L-14

Weights are random and the images are generated 500 × 375 JPEGs, which changes neither rate.
"""

import io
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import open_clip
import torch
from measuring import skip
from PIL import Image
from safetensors.torch import save_file

from workloads.datasets.shards import Sample, write_shard
from workloads.encoders.encoder import Encoder, register
from workloads.encoders.info import EncoderRef
from workloads.features.encoding import EncodeJob, EncodingWorker
from workloads.storage.home import Home

SHARDS, IMAGES, BATCH, JOBS_AT_ONCE = 22, 512, 128, 2


def photo(seed: int) -> bytes:
    """About 100 kB, like ImageNet's."""
    noise = np.random.RandomState(seed).randint(0, 256, (150, 200, 3), dtype=np.uint8)
    data = io.BytesIO()
    Image.fromarray(noise).resize((500, 375)).save(data, "JPEG", quality=88)
    return data.getvalue()


def measure(home: Home, architecture: str, shards: list[str]) -> None:
    folder = home.path(architecture)
    folder.mkdir()
    save_file(open_clip.create_model(architecture).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": open_clip.get_model_config(architecture)}))
    name = f"local-dir:{folder}"

    encoder = Encoder(home, name, torch.device("cuda"))
    pixels = [np.stack([encoder.geometry(Image.open(io.BytesIO(photo(0))))] * BATCH)]
    for batches in (3, 20):
        started = time.perf_counter()
        for _ in range(batches):
            encoder.images(pixels, ["embedding"])
        alone = batches * BATCH / (time.perf_counter() - started)

    decoders = min(32, os.cpu_count() or 1)
    worker = EncodingWorker(home, EncoderRef(name=name, info=register(home, name)), "cuda", BATCH, decoders)
    torch.set_num_threads(1)
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        for part in (shards[:2], shards[2:]):
            started = time.perf_counter()
            list(pool.map(worker.run, [EncodeJob(shard=shard, inputs=("embedding",)) for shard in part]))
            fed = len(part) * IMAGES / (time.perf_counter() - started)
    print(
        f"{architecture}: {fed:,.0f} images/s with {decoders} decoders, {fed / alone:.2f} of the model's {alone:,.0f}"
    )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        skip("there is no GPU")
    with tempfile.TemporaryDirectory() as root:
        home, photos = Home(Path(root)), [photo(seed) for seed in range(IMAGES)]
        shards = [
            write_shard(home, [Sample(f"{s}/{n}.jpg", p) for n, p in enumerate(photos)])[0] for s in range(SHARDS)
        ]
        for architecture in sys.argv[1:]:
            measure(home, architecture, shards)
