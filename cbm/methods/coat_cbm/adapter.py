"""The adapter and the tuned encoder that stand in for concept-wise attention in CoAt-CBM's Table 4.

The paper gives no shape for the adapter, so it has that of "CLIP-Adapter: Better Vision-Language Models with
Feature Adapters".
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cbm.fitting.lora import Lora

_ADAPTED_SHARE = 0.2


class ConceptAdapter(nn.Module):
    """Scores each concept by the cosine of its text with one adapted embedding of the image."""

    text_ME: Tensor
    """The concepts' text vectors, of unit length."""

    def __init__(self, concepts: int, text_width: int, lora: Lora | None = None) -> None:
        super().__init__()
        hidden = max(1, text_width // 4)
        self.layers: nn.Module = lora or nn.Sequential(
            nn.Linear(text_width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, text_width, bias=False), nn.ReLU()
        )
        self.register_buffer("text_ME", torch.zeros(concepts, text_width))

    def forward(self, features: Tensor) -> Tensor:
        changed = self.layers(features)
        adapted_BE = changed["embedding"] if isinstance(self.layers, Lora) else features.lerp(changed, _ADAPTED_SHARE)
        return normalize(adapted_BE, dim=1) @ self.text_ME.T
