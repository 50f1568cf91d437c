"""Reading tokens, pooled features and embeddings out of each kind of open_clip image tower, in one pass."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.timm_model import TimmModel
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn

from cbm.errors import InputError
from cbm.interface import Input


class Tower(nn.Module, ABC):
    """A wrapper that gets every kind of feature from an open_clip image tower, which it may rewire.

    `embedding` is what `encode_image` gives, and `pooled` is that before the projection. `tokens` are the
    global token and then the patches, after the last norm. Where there is no class token, the patches'
    mean stands in.
    """

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    @abstractmethod
    def forward(self, images_B3HW: Tensor) -> dict[Input, Tensor]: ...

    @abstractmethod
    def projection_DE(self) -> Tensor | None:
        """The linear map from tokens to the image-text space, if there is one."""


class _Vit(Tower):
    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        self.proj, visual.proj, visual.output_tokens = visual.proj, None, True

    def forward(self, images_B3HW: Tensor) -> dict[Input, Tensor]:
        pooled_BD, patches_BTD = self.visual(images_B3HW)
        if self.visual.final_ln_after_pool:
            patches_BTD = self.visual.ln_post(patches_BTD)
        tokens_BTD = torch.cat([pooled_BD[:, None], patches_BTD], 1)
        return {"embedding": pooled_BD @ self.proj, "pooled": pooled_BD, "tokens": tokens_BTD}

    def projection_DE(self) -> Tensor:
        return self.proj


class _ResNet(Tower):
    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        self.pool, visual.attnpool = visual.attnpool, nn.Identity()
        self.proj, self.pool.c_proj = self.pool.c_proj, nn.Identity()

    def forward(self, images_B3HW: Tensor) -> dict[Input, Tensor]:
        map_BDHW = self.visual(images_B3HW)
        pooled_BD = self.pool(map_BDHW)
        return {"embedding": self.proj(pooled_BD), "pooled": pooled_BD, "tokens": _with_mean(map_BDHW.flatten(2).mT)}

    def projection_DE(self) -> Tensor:
        return (self.proj.weight @ self.pool.v_proj.weight).T


class _Timm(Tower):
    def forward(self, images_B3HW: Tensor) -> dict[Input, Tensor]:
        trunk = self.visual.trunk
        features = trunk.forward_features(images_B3HW)
        # Some towers project with the trunk's classifier, and the others with a head of open_clip's.
        classifier = trunk.get_classifier()
        pooled_BD = trunk.forward_head(features, pre_logits=True)
        return {
            "embedding": self.visual.head(classifier(pooled_BD)),
            "pooled": pooled_BD,
            "tokens": self._tokens(features),
        }

    def _tokens(self, features: Tensor) -> Tensor:
        trunk = self.visual.trunk
        if features.ndim == 4:
            if getattr(trunk, "output_fmt", "NCHW") == "NHWC":
                return _with_mean(features.flatten(1, 2))
            # ConvNeXt's last norm sits in its head, after the pooling.
            norm = getattr(getattr(trunk, "head", None), "norm", nn.Identity())
            return _with_mean(norm(features).flatten(2).mT)
        features = getattr(trunk, "fc_norm", nn.Identity())(features)
        patches_BTD = features[:, getattr(trunk, "num_prefix_tokens", 0) :]
        if getattr(trunk, "cls_token", None) is None:
            return _with_mean(patches_BTD)
        return torch.cat([features[:, :1], patches_BTD], 1)

    def projection_DE(self) -> Tensor | None:
        trunk = self.visual.trunk
        layers = [
            m for part in (trunk.get_classifier(), self.visual.head) for m in part.modules() if isinstance(m, nn.Linear)
        ]
        if len(layers) == 1 and layers[0].in_features == trunk.num_features:
            return layers[0].weight.T
        return None


def tower_of(visual: Any) -> Tower:
    if isinstance(visual, VisionTransformer) and visual.attn_pool is None and visual.pool_type in ("tok", "avg"):
        return _Vit(visual)
    if isinstance(visual, ModifiedResNet):
        return _ResNet(visual)
    if isinstance(visual, TimmModel) and not hasattr(visual.head, "pool") and not visual.output_tokens:
        return _Timm(visual)
    raise InputError("its image tower pools in a way that cbmlab cannot take apart. Use a ViT, ResNet or timm tower")


def coarser(tokens_BTD: Tensor, grid: int) -> Tensor:
    """Average a square grid of patch tokens down to `grid` × `grid`. The global token stays first."""
    side = math.isqrt(tokens_BTD.shape[1] - 1)
    map_BDHW = tokens_BTD[:, 1:].mT.unflatten(2, (side, side))
    return torch.cat([tokens_BTD[:, :1], nn.functional.adaptive_avg_pool2d(map_BDHW, grid).flatten(2).mT], 1)


def _with_mean(patches_BTD: Tensor) -> Tensor:
    return torch.cat([patches_BTD.mean(1, keepdim=True), patches_BTD], 1)
