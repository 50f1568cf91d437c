"""Weights from the hub, which is a server on loopback here."""

import hashlib
import io
import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import huggingface_hub.constants
import open_clip
import pytest
import torch
import transformers
from safetensors.torch import load
from servers import in_thread

from cbm.errors import InputError
from workloads.encoders import weights
from workloads.encoders.encoder import load_encoder, register
from workloads.encoders.info import EncoderRef
from workloads.storage import digest

SAFE, PICKLE, CONFIG = "open_clip_model.safetensors", "open_clip_pytorch_model.bin", "open_clip_config.json"
NAMES = ["hf-hub:someone/tiny", "tiny/ours"]


@pytest.fixture
def hub(tiny_encoder, tmp_path, monkeypatch):
    """The files of one repository, which `tiny/ours` names too. A number in place of a file is a status."""
    files = {file.name: file.read_bytes() for file in Path(tiny_encoder.removeprefix("local-dir:")).iterdir()}
    torch.save(load(files[SAFE]), pickled := io.BytesIO())
    files[PICKLE] = pickled.getvalue()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            found = files.get(self.path.rpartition("/")[2], 404)
            status, content = (found, b"") if isinstance(found, int) else (200, found)
            self.send_response(status)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(content).hexdigest()}
            headers |= {"Content-Length": len(content)} | ({"X-Error-Code": "EntryNotFound"} if status == 404 else {})
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny", json.loads(files[CONFIG])["model_cfg"])
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", {"ours": {"hf_hub": "someone/tiny/"}})
    with in_thread(Hub) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        # It would ask the hub for a tokenizer, and the tiny model has open_clip's own.
        monkeypatch.setattr(open_clip, "get_tokenizer", lambda name: open_clip.tokenizer._tokenizer)
        yield files


def released_fingerprint(files, file):
    preprocess = {"size": (32, 32), "mode": "RGB", "interpolation": "bicubic", "resize_mode": "shortest"}
    preprocess |= {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD, "fill_color": 0}
    return digest(hashlib.sha256(files[file]).hexdigest(), json.loads(files[CONFIG])["model_cfg"], preprocess)


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_download_never_ends_in_the_pickle(hub, home, name):
    hub[SAFE] = 403
    with pytest.raises(InputError, match="its weights cannot be loaded"):
        register(home, name)


@pytest.mark.parametrize("name", NAMES)
def test_a_repositorys_only_pickle_is_read_as_in_the_release_with_a_warning(hub, home, caplog, name):
    del hub[SAFE]
    encoder = EncoderRef(name=name, info=register(home, name))
    assert f"the pickle {PICKLE} is read" in caplog.text
    assert load_encoder(home, encoder, "cpu").fingerprint == released_fingerprint(hub, PICKLE)


@pytest.mark.parametrize("name", NAMES)
def test_settings_that_open_clip_gains_leave_the_released_fingerprint(hub, home, monkeypatch, name):
    preprocess = open_clip.get_model_preprocess_cfg
    monkeypatch.setattr(open_clip, "get_model_preprocess_cfg", lambda model: preprocess(model) | {"antialias": True})
    vision = open_clip.factory._MODEL_CONFIGS["tiny"]["vision_cfg"]
    vision["patch_dropout"] = 0.0
    assert weights.load_checkpoint(home, name)[3] == released_fingerprint(hub, SAFE)
    vision["pool_type"] = "avg"
    assert (weights.load_checkpoint(home, name)[3] != released_fingerprint(hub, SAFE)) == (name == "tiny/ours")


def test_every_pretrained_models_settings_are_hashed_as_in_the_release():
    configs = [open_clip.get_model_config(model) for model, _ in open_clip.list_pretrained()]
    configs = [config for config in configs if "vision_cfg" in config]
    # If a new open_clip fails this, see that the settings it adds change no features before changing the test.
    assert len(configs) > 100 and [weights._hashed(config) for config in configs] == configs


@pytest.mark.parametrize(("mode", "padding", "room"), [(None, "[SEP]", 6), (None, "[PAD]", 6), ("clips", "[PAD]", 5)])
def test_cut_texts_are_found_with_open_clips_tokenizers_from_the_hub(tmp_path, mode, padding, room):
    words = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red"])}
    transformers.BertTokenizer(words, pad_token=padding, bos_token="[MASK]", eos_token="[SEP]").save_pretrained(
        tmp_path
    )
    tokenizer = open_clip.tokenizer.HFTokenizer(str(tmp_path), 8, tokenizer_mode=mode)
    texts = ["red " * count for count in range(20)]
    assert weights.cut_texts(tokenizer, texts) == texts[room + 1 :]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("ViT-B/16", "ViT-B-16/openai"),
        ("vit-l-14", "ViT-L-14/openai"),
        ("ViT-L/14@336px", "ViT-L-14-336/openai"),
        ("openai/clip-vit-base-patch32", "ViT-B-32/openai"),
        ("ViT-B-32/laion2b_s34b", "ViT-B-32/laion2b_s34b_b79k"),
        ("resnet50", "RN50/openai"),
    ],
)
def test_a_mistyped_name_is_pointed_to_the_same_model(given, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        weights.weightless_tower(given)
