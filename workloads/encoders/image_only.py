"""Loading a model of timm's, which has no text tower, in the form of an open_clip one."""

import hashlib
from typing import Any

import timm
import torch
from torch import nn
from torchvision.transforms import Compose, Normalize, ToTensor

from cbm.errors import InputError, suggestion
from search_spaces.study_file.study import TIMM
from workloads.encoders.weights import loading
from workloads.storage import digest

_PREPROCESSING = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")


class ImageOnly(nn.Module):
    """A trunk without its classifier. Its embedding is its pooled features."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        model, at, side = name.removeprefix(TIMM).partition("@")
        if model not in (known := timm.list_pretrained()):
            tagged = [one for one in known if one.startswith(f"{model}.")]
            hint = suggestion(tagged[0] if tagged else model, known)
            raise InputError(f"timm has no such weights. Give a model and its tag, as in timm:resnet50.a1_in1k. {hint}")
        if at and not side.isdecimal():
            raise InputError("the part after @ should be the side of its images in pixels, such as 224")
        # A transformer's position embeddings must be resized. A convolutional network takes any size.
        fixed = side and timm.get_pretrained_cfg(model).fixed_input_size  # type: ignore[union-attr]
        self.trunk = timm.create_model(model, pretrained, num_classes=0, img_size=int(side) if fixed else None).eval()
        self.head = nn.Identity()
        self.preprocessing = timm.data.resolve_model_data_config(self.trunk, {"img_size": int(side) if side else None})
        self.image_size = self.preprocessing["input_size"][1:]


def load_image_only(name: str) -> tuple[Any, Any, Any, str]:
    """The model, its image transform, None for a tokenizer, and a hash of what was loaded, like `load_checkpoint`."""
    with loading("weights"):
        visual = ImageOnly(name, pretrained=True)
    preprocessing, weights = visual.preprocessing, hashlib.sha256()
    for tensor in visual.state_dict().values():
        weights.update(tensor.contiguous().numpy().tobytes())
    *geometry, _, _ = timm.data.create_transform(**preprocessing).transforms
    transform = Compose([*geometry, ToTensor(), Normalize(preprocessing["mean"], preprocessing["std"])])
    fingerprint = digest(weights.hexdigest(), name.partition(".")[0], [preprocessing[key] for key in _PREPROCESSING])
    return nn.ModuleDict({"visual": visual}).eval(), transform, None, fingerprint


def weightless_image_only(name: str) -> ImageOnly:
    with torch.device("meta"):
        return ImageOnly(name, pretrained=False)
