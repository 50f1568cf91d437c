"""How busy encoding keeps a GPU: its rate on shards through Ray Data, beside the model's on decoded images.

    python benchmarks/gpu_feeding.py ViT-L-14

Weights are random, with QuickGELU as OpenAI's have, and the images are generated 500 × 375 JPEGs.
With or without a GPU, it first measures the images that one core prepares each second.
"""

import io
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import files

import numpy as np
import open_clip
import torch
from measuring import report, scratch_home, skip, timed
from PIL import Image
from safetensors.torch import save_file
from torchvision.transforms import Compose

from orchestration.runtime.ray_runner import RayRunner
from search_spaces.study_file.sections import Resources
from workloads.datasets.shards import Sample, write_shard
from workloads.encoders.encoder import Encoder, register
from workloads.encoders.info import EncoderRef
from workloads.encoders.resizing import in_torch
from workloads.features.encoding import EncodeJob
from workloads.features.store import feature_file
from workloads.images.decoding import decode
from workloads.storage.home import Home
from workloads.trials.peak_memory import keep_freed_memory

SHARDS, WARMING_SHARDS, IMAGES, BATCH = 48, 6, 500, 128
GPU = torch.device("cuda")


def photo(seed: int) -> bytes:
    """About 100 kB, like ImageNet's."""
    noise = np.random.RandomState(seed).randint(0, 256, (150, 200, 3), dtype=np.uint8)
    data = io.BytesIO()
    Image.fromarray(noise).resize((500, 375)).save(data, "JPEG", quality=88)
    return data.getvalue()


def measure_preparing(title: str, photos: list[bytes]) -> None:
    """Decoding, resizing and cropping for CLIP, on one thread. The best of five turns counts."""
    pillow = Compose(open_clip.image_transform(224, is_train=False).transforms[:-2])
    ways, rates = {"pillow": pillow, "torch": in_torch(pillow), "decoding": lambda image: 0}, {}
    for name, way in [*ways.items()] * 5:
        seconds, _ = timed(lambda way=way: [np.asarray(way(decode(one))).size for one in photos], torch.device("cpu"))
        rates[name] = max(rates.get(name, 0), len(photos) / seconds)
    ratio = rates["torch"] / rates["pillow"]
    report(
        f"Preparing {title} of {np.mean([*map(len, photos)]) / 1000:.0f} kB on a core",
        f"{rates['torch']:.0f}/s against {rates['pillow']:.0f}/s with Pillow's resizing, {ratio:.2f} times; "
        f"decoding alone does {rates['decoding']:.0f}/s",
        "2",
        ratio >= 2,
    )


def rate(batch: Callable[[], object]) -> float:
    for count in (3, 20):
        seconds, _ = timed(lambda count=count: [batch() for _ in range(count)], GPU)
    return count * BATCH / seconds


def measure(home: Home, architecture: str, shards: list[str]) -> None:
    folder, config = home.path(architecture), open_clip.get_model_config(architecture) | {"quick_gelu": True}
    folder.mkdir()
    with GPU:
        model = open_clip.CLIP(**config).eval()
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    name = f"local-dir:{folder}"

    encoder = Encoder(home, name, GPU)
    pixels = np.stack([encoder.geometry(Image.open(io.BytesIO(photo(seed)))) for seed in range(BATCH)])
    with torch.inference_mode(), torch.autocast("cuda", torch.float16):
        eager = rate(partial(model.encode_image, torch.from_numpy(pixels).to(GPU).permute(0, 3, 1, 2) / 255))
    alone = rate(partial(encoder.images, [pixels], ["embedding"]))

    stored = EncoderRef(name=name, info=register(home, name))
    with RayRunner(home, Resources()) as runner:
        runner.start()
        started, cores = time.time(), runner.nodes()[0].cpus
        runner.encode(stored, [EncodeJob(shard=shard, images=IMAGES, inputs=("embedding",)) for shard in shards])
    ends = sorted(home.path(feature_file(stored.info, "embedding", shard)).stat().st_mtime for shard in shards)
    fed = (SHARDS - WARMING_SHARDS) * IMAGES / (ends[-1] - ends[WARMING_SHARDS - 1])
    report(
        f"Feeding {architecture} on {torch.cuda.get_device_name()} from {cores} cores",
        f"{fed:,.0f} images/s, with the first shard stored after {ends[0] - started:.0f} s. That is {fed / alone:.2f} "
        f"of the model's {alone:,.0f} on decoded images, and {fed / eager:.2f} of open_clip's {eager:,.0f}",
        "0.85",
        fed >= 0.85 * max(alone, eager),
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    photos, real = [photo(seed) for seed in range(IMAGES)], files("sklearn.datasets.images")
    measure_preparing("generated 500 × 375 JPEGs", photos[:100])
    both = [real.joinpath(name).read_bytes() for name in ("china.jpg", "flower.jpg")]
    measure_preparing("scikit-learn's two 640 × 427 photographs", both * 25)
    if not torch.cuda.is_available():
        skip("there is no GPU to feed")
    with scratch_home() as home:
        shards = [
            write_shard(home, [Sample(f"{s}/{n}.jpg", p) for n, p in enumerate(photos)])[0] for s in range(SHARDS)
        ]
        for architecture in sys.argv[1:]:
            measure(home, architecture, shards)
