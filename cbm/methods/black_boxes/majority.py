"""The floor of any leaderboard: always answer the largest training class."""

import torch
from torch import Tensor

from cbm.config import Config
from cbm.interface import Method, Model, Needs, Task


class MajorityConfig(Config):
    """There is nothing to set."""


class Majority(Model):
    def scores(self, features: Tensor) -> Tensor:
        return features.new_zeros(len(features), 1)


@torch.no_grad()
def fit(config: MajorityConfig, task: Task) -> Model:
    counts_C = task.train.labels_N.bincount(minlength=len(task.classes))
    model = Majority(1, len(task.classes))
    model.head.weight.zero_()
    model.head.bias.copy_((counts_C / counts_C.sum()).log())
    return model.to(task.device)


METHOD = Method(MajorityConfig, Majority, lambda config, classes, bank: Needs(), fit)
