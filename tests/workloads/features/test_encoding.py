import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from generated import TOWERS, write_checkpoint, write_images
from PIL import Image
from safetensors.torch import save_file
from torchvision.transforms import CenterCrop, Compose, Resize

from cbm.errors import InputError
from workloads.datasets import manifests
from workloads.datasets.shards import Sample
from workloads.encoders.encoder import Encoder, expected_shapes, register
from workloads.encoders.info import EncoderRef, info_file, read_projection, shape_of
from workloads.encoders.resizing import in_torch
from workloads.encoders.weights import cut_texts
from workloads.features import encoding
from workloads.features.decoders import Decoders
from workloads.features.encoding import EncodeJob, EncodingWorker
from workloads.features.store import feature_file, read_texts
from workloads.features.stored_rows import StoredRows
from workloads.images.decoding import decode
from workloads.sources.image_folders import list_images
from workloads.storage.home import Home

KINDS = ("embedding", "pooled", "tokens")


def worker_for(home, name, device="cpu"):
    encoder = EncoderRef(name=name, info=register(home, name))
    return encoder.info, EncodingWorker(home, encoder, device, batch_size=3, decoders=2)


@pytest.mark.parametrize("tower", TOWERS)
def test_stored_features_equal_encode_image_whatever_the_order_of_shards(tmp_path, home, monkeypatch, tower, device):
    monkeypatch.setattr(manifests, "_MOST_IMAGES", 11)
    name = write_checkpoint(tmp_path / "encoder", tower)
    listing = list_images(write_images(tmp_path / "images", {"train": 5, "test": 2}))
    manifest = manifests.pack(home, listing)
    info, worker = worker_for(home, name, device.type)
    for place in (2, 0, 1):
        worker.run(EncodeJob(shard=manifest.shards[place], inputs=KINDS))
    worker.run(EncodeJob(texts=("a stone", "a leaf")))

    model, transform = open_clip.create_model_from_pretrained(name)
    rows = np.random.RandomState(0).permutation(28)
    with torch.no_grad():
        images = torch.stack([transform(Image.open(listing.root / listing.paths[row])) for row in rows])
        expected = model.eval().encode_image(images)
        text = model.encode_text(open_clip.get_tokenizer(name)(["a leaf"]))[0]
    embedding, pooled, tokens = (
        StoredRows(home, info, kind, manifest, rows)[torch.arange(28)].float() for kind in KINDS
    )
    # Storage rounds once. A GPU also computes in half precision, and so rounds in every layer.
    tolerance = {"rtol": 0, "atol": (1 if device.type == "cpu" else 8) * 2**-10 * float(expected.abs().max())}
    torch.testing.assert_close(embedding, expected, **tolerance)
    assert torch.cdist(embedding, expected).argmin(1).tolist() == list(range(28))
    torch.testing.assert_close(read_texts(home, info)["a leaf"], text, rtol=1e-4, atol=1e-4)
    assert expected_shapes(name) == info.shapes

    projection = read_projection(home, info)
    if tower == "timm-siglip":
        assert projection is None
        torch.testing.assert_close(pooled, expected, **tolerance)
    elif tower == "resnet":
        pool = model.visual.attnpool
        torch.testing.assert_close(pool.c_proj(pooled), expected, **tolerance)
        torch.testing.assert_close(
            tokens @ projection, pool.c_proj(pool.v_proj(tokens)) - pool.c_proj(pool.v_proj.bias)
        )
    else:
        bias = model.visual.trunk.head.bias if tower == "timm-vit" else 0
        torch.testing.assert_close(pooled @ projection + bias, expected, **tolerance)
    global_token = pooled if tower in ("vit", "vit-averaged", "timm-vit") else tokens[:, 1:].mean(1)
    torch.testing.assert_close(tokens[:, 0], global_token, rtol=0, atol=2**-9 * float(tokens.abs().max()))
    if tower not in ("timm-convnext", "timm-resnet"):
        with torch.no_grad():
            maps = model.visual.forward_intermediates(images, indices=1, normalize_intermediates=True)
        patches = maps["image_intermediates"][0].flatten(2).mT
        torch.testing.assert_close(tokens[:, 1:], patches, rtol=0, atol=2**-7 * float(patches.abs().max()))


@pytest.mark.parametrize(("tag", "activation"), [("openai", "QuickGELU"), ("laion2b_s34b_b79k", "GELU")])
def test_the_activation_follows_the_weights_tag(tmp_path, home, monkeypatch, tiny_encoder, tag, activation):
    """The real name and tag, with a tiny architecture and local weights in place of the download."""
    weights = Path(tiny_encoder.removeprefix("local-dir:")) / "open_clip_model.safetensors"
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-32", open_clip.get_model_config(tiny_encoder))
    monkeypatch.setitem(open_clip.get_pretrained_cfg("ViT-B-32", tag), "file", str(weights))
    monkeypatch.setattr("workloads.encoders.weights.hf_hub_download", lambda repository, file: weights)
    model = Encoder(home, f"ViT-B-32/{tag}", torch.device("cpu")).model
    assert {type(module).__name__ for module in model.modules() if "GELU" in type(module).__name__} == {activation}


def test_the_papers_encoders_have_their_published_shapes():
    assert expected_shapes("ViT-L-14/openai") == {"embedding": (768,), "pooled": (1024,), "tokens": (257, 1024)}
    assert expected_shapes("RN50/openai") == {"embedding": (1024,), "pooled": (2048,), "tokens": (50, 2048)}
    assert expected_shapes("ViT-B-16-SigLIP/webli") == {"embedding": (768,), "pooled": (768,), "tokens": (197, 768)}


def test_an_encoder_never_runs_on_missing_or_other_weights(tmp_path, home):
    with pytest.raises(InputError, match="no such weights"):
        register(home, "ViT-B-32")
    name = write_checkpoint(tmp_path / "encoder", "vit")
    encoder, first_file = EncoderRef(name=name, info=register(home, name)), info_file(name)
    assert info_file(f"local-dir:{shutil.copytree(tmp_path / 'encoder', tmp_path / 'moved')}") == first_file
    write_checkpoint(tmp_path / "encoder", "vit", seed=1)
    assert info_file(name) != first_file
    with pytest.raises(InputError, match="no longer the one"):
        EncodingWorker(home, encoder, "cpu", 2, 1)
    save_file({"unrelated": torch.ones(1)}, tmp_path / "encoder/open_clip_model.safetensors")
    with pytest.raises(InputError, match="cannot be loaded"):
        register(home, name)
    (tmp_path / "encoder/open_clip_model.safetensors").unlink()
    with pytest.raises(InputError):
        register(home, name)


def test_features_under_another_shards_name_are_refused(tmp_path, home, tiny_encoder):
    manifest = manifests.pack(home, list_images(write_images(tmp_path / "images")))
    info, worker = worker_for(home, tiny_encoder)
    _, val, test = manifest.shards
    worker.run(EncodeJob(shard=val, inputs=("pooled",)))
    shutil.copy(home.path(feature_file(info, "pooled", val)), home.path(feature_file(info, "pooled", test)))
    with pytest.raises(InputError, match="not those of its shard"):
        StoredRows(home, info, "pooled", manifest, np.flatnonzero(manifest.splits == "test"))


@pytest.mark.parametrize("processes", [False, True])
def test_decoders_keep_the_order_and_name_a_bad_image(processes):
    decoders = Decoders(CenterCrop(2), 2, processes)
    samples = [(f"key{n}", Sample(f"a/{n}.png", encoded(Image.new("L", (4, 3), n), "PNG"))) for n in range(5)]
    assert decoders.submit("s", samples).result()[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match=r"'a/x\.png' cannot be decoded.*shard s, key k"):
        decoders.submit("s", [*samples, ("k", Sample("a/x.png", samples[0][1].image[:40]))]).result()


def test_many_tasks_share_few_decoding_processes_without_mixing_their_pixels():
    decoders = Decoders(in_torch(Compose([Resize(6), CenterCrop(2)])), 2, processes=True)
    samples = [(f"key{n}", Sample(f"a/{n}.png", encoded(Image.new("L", (4, 3), n), "PNG"))) for n in range(250)]
    tasks = [decoders.submit("s", samples[start : start + 16]) for start in range(0, 250, 16)]
    assert np.concatenate([task.result() for task in tasks])[:, 1, 1, 2].tolist() == list(range(250))


def test_shards_that_run_at_once_get_the_features_that_they_get_alone(tmp_path, monkeypatch, tiny_encoder, device):
    monkeypatch.setattr(manifests, "_MOST_IMAGES", 11)
    listing, found = list_images(write_images(tmp_path / "images")), []
    for threads in (1, 4):
        home = Home(tmp_path / str(threads))
        manifest, (info, worker) = manifests.pack(home, listing), worker_for(home, tiny_encoder, device.type)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(worker.run, [EncodeJob(shard=shard, inputs=KINDS) for shard in manifest.shards]))
        found.append([StoredRows(home, info, kind, manifest, np.arange(96))[torch.arange(96)] for kind in KINDS])
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_features_beyond_half_precision_are_refused(home, tiny_encoder, device):
    encoder, pixels = Encoder(home, tiny_encoder, device), [np.zeros((2, 32, 32, 3), np.uint8)]
    encoder.tower.proj *= 1e7
    assert encoder.images(pixels, ["pooled"])["pooled"].isfinite().all()
    with pytest.raises(InputError, match="beyond half precision"):
        encoder.images(pixels, ["pooled", "embedding"])


@pytest.mark.parametrize("offsets", [{}, {"pooled": (0, 2, 4, 6, 8, 9), "tokens": (1, 2, 3, 5, 7)}])
@pytest.mark.parametrize("fault", [None, "checkpoint", "shard"])
def test_a_stopped_shard_goes_on_from_its_checkpoints(tmp_path, home, monkeypatch, tiny_encoder, offsets, fault):
    listing, sound = list_images(write_images(tmp_path / "images", {"train": 3})), Home(tmp_path / "sound")
    (shard,), _ = manifests.pack(home, listing).shards, manifests.pack(sound, listing)
    job, total, reports = (
        EncodeJob(shard=shard, inputs=("pooled", "tokens"), offsets=offsets),
        10 if offsets else 12,
        [],
    )
    info, worker = worker_for(sound, tiny_encoder)
    worker.run(job, lambda *report: reports.append(report))
    assert reports == [(done, 0) for done in (0, 3, 6, 9, total)]

    def stop(done, resumed):
        if done == 6:
            raise KeyboardInterrupt

    worker = EncodingWorker(home, EncoderRef(name=tiny_encoder, info=info), "cpu", 3, 1, checkpoint_seconds=0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if fault == "shard":  # Other images, as a damaged shard gives until its end is reached.
            other = Sample("a/b.png", encoded(Image.new("L", (4, 3)), "PNG"))
            patch.setattr(encoding, "read_shard", lambda *given: ((f"other{n}", other) for n in range(12)))
        worker.run(job, stop)
    _, second = home.names("cache/checkpoints")
    if fault == "checkpoint":
        home.path(second).write_bytes(home.path(second).read_bytes()[:-1])
    seen, images = [], Encoder.images
    monkeypatch.setattr(Encoder, "images", lambda *given: seen.extend(map(len, given[1])) or images(*given))
    worker.run(job)
    assert sum(seen) == total - {None: 6, "checkpoint": 3, "shard": 0}[fault]
    for file in (feature_file(info, kind, shard, offsets.get(kind)) for kind in job.inputs):
        assert home.path(file).read_bytes() == sound.path(file).read_bytes()
    assert home.names("cache/checkpoints") == []


def encoded(image, form, **options):
    data = io.BytesIO()
    image.save(data, form, **options)
    return data.getvalue()


def test_images_are_decoded_as_a_person_sees_them():
    assert decode(encoded(Image.new("I;16", (2, 2), 0x8000), "PNG")).getpixel((0, 0)) == (128, 128, 128)
    assert decode(encoded(Image.new("CMYK", (2, 2), (255, 0, 0, 0)), "TIFF")).getpixel((0, 0)) == (0, 255, 255)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    assert decode(encoded(Image.new("L", (4, 2)), "JPEG", exif=sideways)).size == (2, 4)


@pytest.mark.parametrize("padding", [0, 1])
def test_cut_texts_are_found_even_where_the_end_token_pads_as_in_siglip(padding):
    class Tokenizer:
        context_length = 4

        def __call__(self, texts, context_length=4):
            rows = [[*map(ord, text[: context_length - 1]), 1] for text in texts]
            return torch.tensor([row + [padding] * (context_length - len(row)) for row in rows])

    assert cut_texts(Tokenizer(), ["", "ab", "abc", "abcd", "abcdefg"]) == ["abcd", "abcdefg"]


@pytest.mark.parametrize("tower", TOWERS)
def test_values_are_the_embedding_and_then_each_patch_by_the_value_path(tmp_path, home, tower, device):
    name = write_checkpoint(tmp_path / "encoder", tower)
    encoder, (model, transform) = Encoder(home, name, device), open_clip.create_model_from_pretrained(name)
    image = Image.fromarray(np.random.RandomState(0).randint(0, 256, (40, 50, 3), dtype=np.uint8))
    found = encoder.images([np.array(encoder.geometry(image))[None]], ["embedding", "values", "values-1"])
    visual, pixels = model.visual.eval().requires_grad_(False), transform(image)[None]
    if tower.startswith("vit"):
        *earlier, last = visual.transformer.resblocks
        normed = last.ln_1(torch.nn.Sequential(*earlier)(visual._embeds(pixels)))[0, 1:]
        value = normed @ last.attn.in_proj_weight.chunk(3)[2].T + last.attn.in_proj_bias.chunk(3)[2]
        expected = visual.ln_post(last.attn.out_proj(value)) @ visual.proj
    elif tower == "resnet":
        pool, visual.attnpool = visual.attnpool, torch.nn.Identity()
        expected = pool.c_proj(pool.v_proj(visual(pixels)[0].flatten(1).T))
    elif tower == "timm-vit":
        trunk = visual.trunk
        last = trunk.blocks[-1]
        normed = last.norm1(trunk.blocks[:-1](trunk._pos_embed(trunk.patch_embed(pixels))))[0, 1:]
        expected = trunk.head(trunk.norm(last.attn.proj(last.attn.qkv(normed).chunk(3, 1)[2])))
    else:
        map_ = visual.trunk.forward_features(pixels)
        if tower == "timm-siglip":  # Its first token is a register.
            patches = [map_[:, [place, place]] for place in range(1, map_.shape[1])]
        else:
            patches = map_.flatten(2)[..., None].split(1, 2)
        expected = torch.cat([visual.head(visual.trunk.forward_head(patch)) for patch in patches])
    assert found["values"].shape[1:] == shape_of(expected_shapes(name), "values")
    assert torch.equal(found["values"][:, 0], found["embedding"])
    tolerance = {"rtol": 0, "atol": (1 if device.type == "cpu" else 8) * 2**-10 * float(expected.abs().max())}
    torch.testing.assert_close(found["values"][0, 1:].float(), expected, **tolerance)
    torch.testing.assert_close(found["values-1"][0, 1].float(), expected.mean(0), **tolerance)


@pytest.mark.parametrize("tower", TOWERS)
def test_bfloat16_changes_every_kind_of_image_feature_a_little_and_no_text(tmp_path, home, tower):
    name, kinds = write_checkpoint(tmp_path / "encoder", tower), [*KINDS, "values", "tokens-1"]
    exact, quick = (Encoder(home, name, torch.device("cpu"), bfloat16) for bfloat16 in (False, True))
    image = Image.fromarray(np.random.RandomState(0).randint(0, 256, (40, 50, 3), dtype=np.uint8))
    expected, found = (one.images([np.array(one.geometry(image))[None]], kinds) for one in (exact, quick))
    for kind in kinds:
        assert 0 < (found[kind] - expected[kind]).float().norm() < 0.05 * expected[kind].float().norm(), kind
    assert torch.equal(quick.texts(["a leaf"]), exact.texts(["a leaf"]))
