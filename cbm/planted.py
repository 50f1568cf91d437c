"""A small task on generated features with planted concepts, in every form that a method may ask for."""

import zlib

import torch
from torch import Tensor, nn

from cbm.banks import Bank
from cbm.config import Config
from cbm.inputs import PIXELS, base_and_grid
from cbm.interface import Method, Split, Task, seeded

CLASSES = ("ant", "bee", "cat", "dog")
OWNED = [(0, 1, 4), (1, 2, 5), (2, 3, 6), (3, 0, 7)]
WORDS = tuple(f"word {n}" for n in range(12))
"""The first eight point where the concepts do, and the rest at nothing."""
BANK = Bank(tuple(f"concept {c}" for owned in OWNED for c in owned), tuple(n // 3 for n in range(12)), WORDS)


class Tower(nn.Module):
    """An image tower that takes the tokens as pixels."""

    projection_DE: Tensor

    def __init__(self, projection_DE: Tensor) -> None:
        super().__init__()
        with seeded(0):
            self.attn = nn.ModuleDict({"qkv": nn.Linear(20, 20)})
        self.register_buffer("projection_DE", projection_DE)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        pooled_BD = pixels.mean((1, 2))
        pooled_BD = pooled_BD + 0.1 * self.attn["qkv"](pooled_BD)
        return {"pooled": pooled_BD, "embedding": pooled_BD @ self.projection_DE}


def planted_task(method: Method, config: Config, device: torch.device, noise: float) -> tuple[Task, Split]:
    """A task and a held-out split. Each image has one token for each concept of its class, among tokens of noise."""
    chance = torch.Generator().manual_seed(0)
    directions_MD, projection_DE = torch.randn(8, 20, generator=chance), torch.randn(20, 16, generator=chance) / 4
    needs, regions = method.needs(config, CLASSES, BANK), []

    def split(count: int) -> Split:
        labels_N = (torch.arange(count) % 5).clamp_max(3)
        owned_N3, tokens_NTD = torch.tensor(OWNED)[labels_N], noise * torch.randn(count, 6, 20, generator=chance)
        tokens_NTD[:, 1:4] += directions_MD[owned_N3]
        pooled_ND = tokens_NTD.mean(1)
        features = {"tokens": tokens_NTD, "pooled": pooled_ND, "embedding": pooled_ND @ projection_DE}
        features |= {PIXELS: tokens_NTD[:, None], "": torch.zeros(count, 0)}
        features["values"] = torch.cat([pooled_ND[:, None], tokens_NTD[:, 1:]], 1) @ projection_DE
        regions.append(tokens_NTD[:, 1:4] @ projection_DE)
        asked, marked_NK = features[base_and_grid(needs.input or "")[0]], torch.zeros(count, 8, dtype=torch.int8)
        detections_NW = torch.full((count, 3), 0.5)
        return Split(
            labels_N, asked.half(), features["embedding"].half(), detections_NW, marked_NK.scatter(1, owned_N3, 1)
        )

    vectors = {f"{kind} {c}": directions_MD[c] @ projection_DE for c in range(8) for kind in ("concept", "word")}
    vectors |= dict(zip(WORDS[8:], torch.randn(4, 16, generator=torch.Generator().manual_seed(1)), strict=True))
    vectors |= {
        name: directions_MD[list(own)].mean(0) @ projection_DE for name, own in zip(CLASSES, OWNED, strict=True)
    }

    def embedded(text: str) -> Tensor:
        """The vector of the longest known text within this one, or else noise."""
        known = max((known for known in vectors if known in text), key=len, default=None)
        return (
            vectors[known]
            if known
            else torch.randn(16, generator=torch.Generator().manual_seed(zlib.crc32(text.encode())))
        )

    task = Task(
        classes=CLASSES,
        train=split(100),
        val=split(50),
        bank=BANK,
        labelled_concepts=tuple(f"concept {c}" for c in range(8)),
        text_vectors={text: embedded(text) for text in needs.texts},
        scorer_text_vectors={text: embedded(text) for text in needs.scorer_texts},
        projection_DE=projection_DE,
        regions_NRE=regions[0],
        tower=lambda: Tower(projection_DE),
        seed=3,
        device=device,
    )
    return task, split(50)
