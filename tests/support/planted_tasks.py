"""Tasks on generated features with planted concepts, in every form that a method may ask for."""

import json

import torch
from safetensors.torch import load, save
from torch import nn

from cbm.banks import Bank
from cbm.interface import Split, Task, seeded
from cbm.methods import METHODS

CLASSES = ("ant", "bee", "cat", "dog")
OWNED = [(0, 1, 4), (1, 2, 5), (2, 3, 6), (3, 0, 7)]
WORDS = tuple(f"word {n}" for n in range(12))
"""The first eight point where the concepts do, and the rest at nothing."""
BANK = Bank(tuple(f"concept {c}" for owned in OWNED for c in owned), tuple(n // 3 for n in range(12)), WORDS)
QUICK = {
    "ps-cbm": {"steps": 300, "learning_rate": 0.01},
    "coat-cbm": {"query_dim": 16, "batch_size": 16, "learning_rate": 0.01},
    "lf-cbm": {"steps": 150, "learning_rate": 0.02},
    "labo": {"epochs": 60, "learning_rate": 0.05, "batch_size": 25},
    "lm4cv": {"batch_size": 25, "learning_rate": 0.03},
    "res-cbm": {"residuals": 2, "epochs": 10, "discovery_epochs": 3, "batch_size": 25},
    "hybrid-cbm": {"dynamic_per_class": 2, "epochs": 30, "batch_size": 50, "learning_rate": 0.1},
    "dn-cbm": {"expansion": 2, "autoencoder_epochs": 30, "autoencoder_batch_size": 50, "learning_rate": 0.05},
    "v2c-cbm": {"epochs": 60, "learning_rate": 0.01, "votes": 3, "per_class": 3},
    "dot-cbm": {"batch_size": 16, "learning_rate": 0.01, "iterations": 10},
    "lora-lp": {"lora_rank": 2, "batch_size": 4},
    "vlg-cbm": {"learning_rate": 0.01},
    "supervised-cbm": {"learning_rate": 0.01, "epochs": 30},
    "dcbm": {"clusters": 8, "learning_rate": 0.03, "epochs": 30},
}
CPU = torch.device("cpu")


class Tower(nn.Module):
    """Takes the tokens as pixels."""

    def __init__(self, projection):
        super().__init__()
        with seeded(0):
            self.attn = nn.ModuleDict({"qkv": nn.Linear(20, 20)})
        self.register_buffer("projection", projection)

    def forward(self, pixels):
        pooled = pixels.mean((1, 2))
        pooled = pooled + 0.1 * self.attn["qkv"](pooled)
        return {"pooled": pooled, "embedding": pooled @ self.projection}


def planted(name, device=CPU, noise=0.5, **settings):
    """Each image has one token for each concept of its class, among tokens of noise."""
    chance = torch.Generator().manual_seed(0)
    directions, projection = torch.randn(8, 20, generator=chance), torch.randn(20, 16, generator=chance) / 4
    config = METHODS[name].config(**QUICK.get(name, {}) | settings)
    needs, regions = METHODS[name].needs(config, CLASSES, BANK), []

    def split(count):
        labels = (torch.arange(count) % 5).clamp_max(3)
        tokens = noise * torch.randn(count, 6, 20, generator=chance)
        tokens[:, 1:4] += directions[torch.tensor(OWNED)[labels]]
        pooled = tokens.mean(1)
        features = {"tokens": tokens, "pooled": pooled, "embedding": pooled @ projection, None: torch.zeros(count, 0)}
        features["pixels"] = tokens[:, None]
        features["values"] = torch.cat([pooled[:, None], tokens[:, 1:]], 1) @ projection
        regions.append(tokens[:, 1:4] @ projection)
        marked = torch.zeros(count, 8, dtype=torch.int8).scatter(1, torch.tensor(OWNED)[labels], 1)
        return Split(
            labels, features[needs.input].half(), features["embedding"].half(), torch.full((count, 3), 0.5), marked
        )

    vectors = {f"{kind} {c}": directions[c] @ projection for c in range(8) for kind in ("concept", "word")}
    vectors |= dict(zip(WORDS[8:], torch.randn(4, 16, generator=torch.Generator().manual_seed(1)), strict=True))
    for label, owned in zip(CLASSES, OWNED, strict=True):
        vectors[label] = vectors[f"a photo of a {label}."] = directions[list(owned)].mean(0) @ projection
    task = Task(
        classes=CLASSES,
        train=split(100),
        val=split(50),
        bank=BANK,
        labelled_concepts=tuple(f"concept {c}" for c in range(8)),
        text_vectors={text: vectors[text] for text in needs.texts},
        scorer_text_vectors={text: vectors[text] for text in needs.scorer_texts},
        projection_DE=projection,
        regions_NRE=regions[0],
        tower=lambda: Tower(projection),
        seed=3,
        device=device,
    )
    return config, task, split(50)


def fitted(name, config, task):
    return METHODS[name].fit(config, task).eval()


class Memory(dict):
    def get(self, name, inputs):
        found = super().get((name, json.dumps(inputs, sort_keys=True)))
        return found and load(found)

    def put(self, name, inputs, tensors):
        self[name, json.dumps(inputs, sort_keys=True)] = save({k: v.contiguous() for k, v in tensors.items()})


def objective(weight, bias, scores, labels, sparsity, l1_ratio=0.99):
    """The elastic net's, worked out literally."""
    weight, bias = torch.as_tensor(weight).cpu().double(), torch.as_tensor(bias).cpu().double()
    penalty = l1_ratio * weight.abs().sum() + (1 - l1_ratio) / 2 * weight.square().sum()
    return float(torch.nn.functional.cross_entropy(scores.double() @ weight.T + bias, labels) + sparsity * penalty)
