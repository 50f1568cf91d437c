"""Reading tokens, pooled features and embeddings out of each kind of open_clip image tower, in one pass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.timm_model import TimmModel
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn

from cbm.errors import InputError
from cbm.inputs import Input
from workloads.encoders.image_only import ImageOnly

USUAL = ("embedding", "pooled", "tokens")
_MOST_SEQUENCES = 2**15
"""CUDA's attention fails on a batch of 65,536 sequences or more."""


class Tower(nn.Module, ABC):
    """A wrapper that gets every kind of feature from an open_clip image tower, which it may rewire.

    `embedding` is what `encode_image` gives, and `pooled` is that before the projection. `tokens` are the
    global token and then the patches, after the last norm. Where there is no class token, the patches'
    mean stands in. `values` are the embedding and then what each patch would give if attention saw it alone.
    """

    shortcuts = True
    """Whether it may compute the same features faster than open_clip does, with different rounding."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    @abstractmethod
    def forward(self, images_B3HW: Tensor, wanted: Collection[Input] = USUAL) -> dict[Input, Tensor]:
        """The wanted kinds of feature, and perhaps others. Each is the same whichever others are wanted."""

    @abstractmethod
    def projection_DE(self) -> Tensor | None:
        """The linear map from tokens to the image-text space, if there is one."""


class _Vit(Tower):
    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        self.proj, visual.proj = visual.proj, None

    def forward(self, images_B3HW: Tensor, wanted: Collection[Input] = USUAL) -> dict[Input, Tensor]:
        visual = self.visual
        *earlier, last = visual.transformer.resblocks
        states_BTD = visual._embeds(images_B3HW)
        for block in earlier:
            states_BTD = block(states_BTD)
        normed_BTD = last.ln_1(states_BTD)
        if self.shortcuts and visual.pool_type == "tok" and type(last) is ResidualAttentionBlock:
            # The class token needs only the patches' keys and values from the last block.
            pooled_BD = visual.ln_post(_through(last, states_BTD, normed_BTD, slice(1)))[:, 0]
            patches = _through(last, states_BTD, normed_BTD, slice(1, None)) if "tokens" in wanted else None
        else:
            states_BTD = last(states_BTD)
            pooled_BD, patches = visual._pool(states_BTD)[0], states_BTD[:, 1:]
        found = {"embedding": pooled_BD @ self.proj, "pooled": pooled_BD}
        if patches is not None:
            found["tokens"] = _after(pooled_BD, visual.ln_post(patches))
        if "values" in wanted:
            alone_BTD = _each_alone(last.attn, normed_BTD[:, 1:])
            found["values"] = _after(found["embedding"], visual.ln_post(alone_BTD) @ self.proj)
        return found

    def projection_DE(self) -> Tensor:
        return self.proj


class _ResNet(Tower):
    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        self.pool, visual.attnpool = visual.attnpool, nn.Identity()
        self.proj, self.pool.c_proj = self.pool.c_proj, nn.Identity()

    def forward(self, images_B3HW: Tensor, wanted: Collection[Input] = USUAL) -> dict[Input, Tensor]:
        map_BDHW = self.visual(images_B3HW)
        tokens_BTD = _with_mean(map_BDHW.flatten(2).mT)
        pooled_BD = self._pooled(tokens_BTD) if self.shortcuts else self.pool(map_BDHW)
        found = {"embedding": self.proj(pooled_BD), "pooled": pooled_BD, "tokens": tokens_BTD}
        if "values" in wanted:
            found["values"] = _after(found["embedding"], self.proj(self.pool.v_proj(found["tokens"][:, 1:])))
        return found

    def _pooled(self, tokens_BTD: Tensor) -> Tensor:
        """The attention pool's output, for the one query that it keeps."""
        pool, placed_BTD = self.pool, tokens_BTD + self.pool.positional_embedding.to(tokens_BTD.dtype)
        parts = pool.q_proj(placed_BTD[:, :1]), pool.k_proj(placed_BTD), pool.v_proj(placed_BTD)
        query, keys, values = (part.unflatten(2, (pool.num_heads, -1)).transpose(1, 2) for part in parts)
        return nn.functional.scaled_dot_product_attention(query, keys, values).flatten(1)

    def projection_DE(self) -> Tensor:
        return (self.proj.weight @ self.pool.v_proj.weight).T


class _Timm(Tower):
    def forward(self, images_B3HW: Tensor, wanted: Collection[Input] = USUAL) -> dict[Input, Tensor]:
        trunk = self.visual.trunk
        # Attention in a last block gathers the image into a token, unless a pooling layer does that afterwards.
        gathers = hasattr(trunk, "num_prefix_tokens") and getattr(trunk, "attn_pool", None) is None
        with _outputs_of(trunk.blocks[-1].norm1 if gathers and "values" in wanted else nn.Identity()) as normed:
            features = trunk.forward_features(images_B3HW)
        pooled_BD = trunk.forward_head(features, pre_logits=True)
        found = {"embedding": self._projected(pooled_BD), "pooled": pooled_BD, "tokens": self._tokens(features)}
        if "values" in wanted:
            alone = trunk.norm(_each_alone(trunk.blocks[-1].attn, normed[0])) if gathers else features
            parts = self._patches_as_images(alone).split(_MOST_SEQUENCES)
            patches_XE = self._projected(torch.cat([trunk.forward_head(part, pre_logits=True) for part in parts]))
            found["values"] = _after(found["embedding"], patches_XE.unflatten(0, (len(features), -1)))
        return found

    def _projected(self, pooled_BD: Tensor) -> Tensor:
        # Some towers project with the trunk's classifier, and the others with a head of open_clip's.
        return self.visual.head(self.visual.trunk.get_classifier()(pooled_BD))

    def _patches_as_images(self, features: Tensor) -> Tensor:
        """Make each patch an image of its own, in the trunk's layout, so that the head can embed it alone."""
        if features.ndim == 3:
            prefix = getattr(self.visual.trunk, "num_prefix_tokens", 0)
            return features[:, prefix:].flatten(0, 1)[:, None].expand(-1, prefix + 1, -1)
        if getattr(self.visual.trunk, "output_fmt", "NCHW") == "NHWC":
            return features.flatten(0, 2)[:, None, None]
        return features.flatten(2).mT.flatten(0, 1)[..., None, None]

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
    if isinstance(visual, ImageOnly) or (
        isinstance(visual, TimmModel) and not hasattr(visual.head, "pool") and not visual.output_tokens
    ):
        return _Timm(visual)
    raise InputError("its image tower pools in a way that cbmlab cannot take apart. Use a ViT, ResNet or timm tower")


def coarser(tokens_BTD: Tensor, grid: int) -> Tensor:
    """Average a square grid of patch tokens down to `grid` × `grid`. The global token stays first."""
    side = math.isqrt(tokens_BTD.shape[1] - 1)
    map_BDHW = tokens_BTD[:, 1:].mT.unflatten(2, (side, side))
    return torch.cat([tokens_BTD[:, :1], nn.functional.adaptive_avg_pool2d(map_BDHW, grid).flatten(2).mT], 1)


def _with_mean(patches_BTD: Tensor) -> Tensor:
    return _after(patches_BTD.mean(1), patches_BTD)


def _after(first_BD: Tensor, patches_BTD: Tensor) -> Tensor:
    return torch.cat([first_BD[:, None], patches_BTD], 1)


def _through(block: Any, states_BTD: Tensor, normed_BTD: Tensor, places: slice) -> Tensor:
    """A transformer block's output at some places, given its input before and after its first norm."""
    states_BTD = states_BTD[:, places] + block.ls_1(block.attention(normed_BTD[:, places], normed_BTD, normed_BTD))
    return states_BTD + block.ls_2(block.mlp(block.ln_2(states_BTD)))


def _each_alone(attention: nn.Module, tokens_BTD: Tensor) -> Tensor:
    """An attention layer's value path: a token that is a sequence of its own attends only to itself."""
    sequences = tokens_BTD.flatten(0, 1)[:, None]
    return torch.cat([attention(part) for part in sequences.split(_MOST_SEQUENCES)]).view_as(tokens_BTD)


@contextmanager
def _outputs_of(layer: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with layer.register_forward_hook(lambda _, given, output: outputs.append(output)):
        yield outputs
