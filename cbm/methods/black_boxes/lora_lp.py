"""LoRA-LP, the black box of CoAt-CBM's Table 1: a linear probe whose encoder is tuned through LoRA."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cbm.config import Config, log_range
from cbm.fitting.heads import validator
from cbm.fitting.lora import Lora
from cbm.fitting.training import Batch, cosine, train
from cbm.inputs import PIXELS
from cbm.interface import Method, Model, Needs, Split, Task, seeded
from cbm.methods.black_boxes import linear_probe
from cbm.rows.reading import Mapped
from cbm.rows.spilling import spilled


class LoraLpConfig(Config):
    """The paper gives no settings for LoRA-LP, so all of these defaults are ours."""

    lora_rank: int = Field(default=8, ge=1)
    lora_layers: int | None = Field(default=None, ge=1)
    """How many of the last layers are adapted. None is all."""
    inverse_penalty: float = Field(default=0.316, gt=0)
    """C, the inverse ridge penalty of the linear probe that the head starts from."""
    learning_rate: float = Field(default=1e-4, gt=0)
    head_learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    batch_size: int = Field(default=32, ge=1)
    epochs: int = Field(default=10, ge=1)
    patience: int | None = Field(default=3, ge=1)


class LoraLp(Model):
    def __init__(self, width: int, classes: int, lora: Mapping[str, Any]) -> None:
        super().__init__(width, classes)
        self.arguments["lora"] = lora
        self.lora = Lora(**lora)

    def scores(self, features: Tensor) -> Tensor:
        return self.lora(features)["pooled"]

    def attach(self, tower: nn.Module) -> None:
        self.lora.attach(tower)


def fit(config: LoraLpConfig, task: Task) -> Model:
    assert task.tower is not None
    tower = task.tower()
    with seeded(task.seed):
        lora = Lora.started(tower, config.lora_rank, config.lora_layers).to(task.device)
    pixels = Mapped(lambda some: lora(some)["pooled"], task.train.features, task.device)
    with spilled(pixels, task.scratch) as pooled_ND:
        frozen = replace(task, train=Split(task.train.labels_N, pooled_ND))
        probe = linear_probe.fit(linear_probe.LinearProbeConfig(inverse_penalty=config.inverse_penalty), frozen)
    model = LoraLp(probe.head.in_features, len(task.classes), lora.arguments).to(task.device)
    model.lora, model.head = lora, probe.head
    optimizer = torch.optim.AdamW(lora.parameters(), lr=config.learning_rate, weight_decay=config.weight_decay)
    optimizer.add_param_group({"params": list(model.head.parameters()), "lr": config.head_learning_rate})

    def loss(batch: Batch) -> Tensor:
        return cross_entropy(model(batch.features), batch.labels_B)

    rate = cosine(config.epochs)
    model.facts["best_epoch"] = train(config, task, model, optimizer, loss, validate=validator(task, model), rate=rate)
    return model


_SPACE = {"lora_rank": [2, 4, 8, 16], "learning_rate": log_range(1e-5, 1e-3)}
METHOD = Method(LoraLpConfig, LoraLp, lambda config, classes, bank: Needs(PIXELS), fit, revision=2, space=_SPACE)
