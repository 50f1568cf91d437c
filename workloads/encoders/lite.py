"""Assembling `lite`: a small stand-in for CLIP, for demos and tests, as an ordinary open_clip checkpoint.

An ImageNet ResNet-18 is tied to a sentence encoder by a ridge regression from the classifier's rows to
the text vectors of the ImageNet classes. It is not CLIP, and knows little outside those classes.
"""

import json
from pathlib import Path
from typing import Any

import open_clip
import timm
import torch
import transformers
from safetensors.torch import save
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo
from torch.nn.functional import normalize

_IMAGE_MODEL = "resnet18.a1_in1k"
_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_RIDGE = 10.0

CONFIG: dict[str, Any] = {
    "model_cfg": {
        "embed_dim": 384,
        "vision_cfg": {"timm_model_name": "resnet18", "timm_pool": "avg", "timm_proj": "linear", "image_size": 160},
        "text_cfg": {
            "hf_model_name": _TEXT_MODEL,
            "hf_tokenizer_name": _TEXT_MODEL,
            "hf_pooler_type": "mean_pooler",
            "hf_proj_type": None,
        },
    },
    "preprocess_cfg": {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD},
}


@torch.no_grad()
def assemble(folder: Path) -> None:
    """Download the two towers and write the checkpoint into an empty folder."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    resnet: Any = timm.create_model(_IMAGE_MODEL, pretrained=True)
    model = open_clip.CustomTextCLIP(**CONFIG["model_cfg"]).eval()
    tokenizer = open_clip.tokenizer.HFTokenizer(_TEXT_MODEL)
    descriptions = list(ImageNetInfo().label_descriptions(detailed=True))
    # Each batch is cut to its longest text. The tower masks padding, so that only saves time.
    batches = [batch[:, batch.any(0)] for batch in tokenizer(descriptions).split(50)]
    text_CE = torch.cat([model.encode_text(batch, normalize=True) for batch in batches]).double()
    weight_CD = normalize((resnet.fc.weight - resnet.fc.weight.mean(0)).double(), dim=1)
    ridge_DD = weight_CD.T @ weight_CD + _RIDGE * torch.eye(weight_CD.shape[1])
    projection_DE = torch.linalg.solve(ridge_DD, weight_CD.T @ (text_CE - text_CE.mean(0)))
    resnet.reset_classifier(0)
    model.visual.trunk.load_state_dict(resnet.state_dict())
    model.visual.head.proj.weight.copy_(projection_DE.T)

    (folder / "open_clip_model.safetensors").write_bytes(save(model.state_dict()))
    (folder / "open_clip_config.json").write_text(json.dumps(CONFIG, indent=2))
    tokenizer.save_pretrained(folder)
    model.text.config.save_pretrained(folder)


def offline_text_config(folder: Path) -> dict[str, Any]:
    """The text tower's settings with its architecture read from the folder, so that loading needs no network."""
    return {**CONFIG["model_cfg"]["text_cfg"], "hf_model_name": str(folder), "hf_model_pretrained": False}
