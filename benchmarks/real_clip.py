"""OpenAI's CLIP on one CPU thread, beside open_clip's own calls: a published bank, real images, and resizing."""

import json
import tarfile
from functools import partial

import numpy as np
import torch
from measuring import has_bfloat16, reference, report, scratch_home, timed
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from workloads.datasets.shards import Sample, write_shard
from workloads.encoders.encoder import Encoder, register
from workloads.encoders.info import EncoderRef
from workloads.encoders.resizing import in_torch
from workloads.encoders.weights import load_checkpoint
from workloads.features.encoding import EncodeJob, EncodingWorker
from workloads.features.store import feature_file, read_texts
from workloads.images.decoding import decode
from workloads.storage.home import Home
from workloads.trials.peak_memory import keep_freed_memory

CPU = torch.device("cpu")
TIMED_IMAGES, TURNS, BATCH, PADDED_TEXTS = 32, 3, 8, 128
TARGETS = {False: (0.95, 10), True: (2.5, 5)}
"""The least speed-up, and the bits of the largest value to which embeddings agree, without bfloat16 and with it."""


def birds() -> list[Sample]:
    """The test images of birds50."""
    with tarfile.open(reference() / "data/birds50.tar.gz") as archive:
        members = (one for one in archive if one.isfile() and "/test/" in one.name)
        samples = [Sample(one.name, archive.extractfile(one).read(), one.name.split("/")[-2]) for one in members]
    return sorted(samples, key=lambda sample: sample.path)


def gap(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).abs().max() / expected.abs().max())


def measure_texts(home: Home, encoder: EncoderRef, worker: EncodingWorker) -> None:
    bank = json.loads((reference() / "data/banks/Flower102_concepts_gpt-4o_final.json").read_text())
    texts = tuple(dict.fromkeys(bank["concepts"]))
    some = list(texts[:: len(texts) // PADDED_TEXTS][:PADDED_TEXTS])  # Padded, every text takes as long.
    model, _, tokenizer, _ = load_checkpoint(home, encoder.name)
    theirs, expected = timed(lambda: torch.cat([model.encode_text(part) for part in tokenizer(some).split(32)]), CPU)
    ours, _ = timed(partial(worker.run, EncodeJob(texts=texts)), CPU)
    found = gap(torch.stack([read_texts(home, encoder.info)[text] for text in some]), expected)
    ratio = len(texts) / ours / (len(some) / theirs)
    report(
        f"Embedding {len(texts):,} texts with {encoder.name}",
        f"{len(texts) / ours:.0f}/s against {len(some) / theirs:.1f}/s padded, {ratio:.1f} times; "
        f"vectors differ by {found:.1e} of the largest",
        "8, and single precision",
        ratio >= 8 and found <= 1e-5,
    )


def measure_images(home: Home, encoder: EncoderRef, samples: list[Sample], bfloat16: bool) -> None:
    """A worker's whole job, from the shard to the stored file, beside the forward pass alone at its better batch.

    The two take turns, each turn on other images, and the best rate of each counts.
    """
    model, transform, _, _ = load_checkpoint(home, encoder.name)
    worker, (least, bits) = EncodingWorker(home, encoder, "cpu", BATCH, 1, None, bfloat16), TARGETS[bfloat16]
    theirs, rates = 0.0, {"embedding": 0.0, "tokens": 0.0}
    for turn in range(TURNS):
        some = samples[turn::TURNS][:TIMED_IMAGES]
        images = torch.stack([transform(decode(sample.image)) for sample in some[:16]])
        for size in (BATCH, 16):  # From 16 on, torch gives more of its convolutions to oneDNN.
            parts = images.split(size)
            seconds, expected = timed(lambda parts=parts: torch.cat([*map(model.encode_image, parts)]), CPU)
            theirs = max(theirs, len(images) / seconds)
        shard = write_shard(home, some)[0]
        for kind in rates:
            seconds, _ = timed(partial(worker.run, EncodeJob(shard=shard, inputs=(kind,))), CPU)
            rates[kind] = max(rates[kind], len(some) / seconds)
    stored = home.read_tensors(feature_file(encoder.info, "embedding", shard), "features")[0]["features"]
    found = gap(stored[: len(expected)], expected)
    report(
        f"Encoding images with {encoder.name}" + " in bfloat16" * bfloat16,
        ", ".join(f"{rate:.1f}/s for {kind} ({rate / theirs:.2f} times)" for kind, rate in rates.items())
        + f", against {theirs:.1f}/s for the forward pass; embeddings differ by {found:.1e} of the largest",
        f"{least}, and {bits} bits",
        min(rates.values()) >= least * theirs and found <= 2**-bits,
    )


def measure_resizing(encoder: Encoder, name: str, samples: list[Sample]) -> None:
    classes = sorted({sample.class_name for sample in samples})
    labels = torch.tensor([classes.index(sample.class_name) for sample in samples])
    said = (one.lstrip("0123456789.").replace("_", " ") for one in classes)
    prompts = normalize(encoder.texts([f"a photo of a {one}, a type of bird." for one in said]), dim=1)
    vectors = []
    for geometry in (encoder.geometry, in_torch(encoder.geometry)):
        pixels = torch.from_numpy(np.stack([geometry(decode(sample.image)) for sample in samples]))
        parts = (encoder.images([part.numpy()], ["embedding"])["embedding"] for part in pixels.split(BATCH))
        vectors.append(torch.cat([*parts]).float())
    cosine, (theirs, ours) = cosine_similarity(*vectors).min(), ((one @ prompts.T).argmax(1) for one in vectors)
    report(
        f"Resizing {len(samples)} images in torch, for {name}",
        f"the least cosine to Pillow's features is {cosine:.5f}; zero-shot gets {(ours == labels).sum()} right "
        f"against {(theirs == labels).sum()}, and {(ours != theirs).sum()} predictions differ",
        "0.999, and the same accuracy",
        bool(cosine >= 0.999 and (ours == labels).sum() == (theirs == labels).sum()),
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()  # As an actor does. The baselines gain from it too.
    samples = birds()
    with scratch_home() as home, torch.no_grad():
        for name in ("RN50/openai", "ViT-B-16/openai"):
            encoder = EncoderRef(name=name, info=register(home, name))
            if name.startswith("ViT"):
                measure_texts(home, encoder, EncodingWorker(home, encoder, "cpu", BATCH, 1))
            measure_images(home, encoder, samples, bfloat16=False)
            if has_bfloat16():  # In the reverse order, the images make new shards, whose features are not stored yet.
                measure_images(home, encoder, samples[::-1], bfloat16=True)
            measure_resizing(Encoder(home, name, CPU), name, samples)
