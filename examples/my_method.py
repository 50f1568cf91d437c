"""A concept bottleneck in one file: each concept's text vector is pulled towards the classes that own it."""

import torch
from pydantic import Field
from torch.nn.functional import normalize

import cbm


class Settings(cbm.Config):
    pull: float = Field(default=0.5, ge=0, le=1)
    sparsity: float = Field(default=1e-3, gt=0)


class Pulled(cbm.Model):
    bottleneck = True

    def __init__(self, width: int, classes: int, concepts: list[str]) -> None:
        super().__init__(len(concepts), classes, concepts)
        self.arguments["width"] = width  # With the buffers, all that rebuilds a saved model.
        self.register_buffer("vectors", torch.zeros(len(concepts), width))

    def scores(self, features: torch.Tensor) -> torch.Tensor:
        return normalize(features, dim=1) @ self.vectors.T


def fit(settings: Settings, task: cbm.Task) -> Pulled:
    images, labels, bank = task.train.features, task.train.labels_N, task.bank
    model = Pulled(images.shape[1], len(task.classes), bank.concepts)
    model.membership_CM.copy_(bank.membership_CM(len(task.classes)))

    means = torch.zeros(len(task.classes), images.shape[1])
    for rows in cbm.chunks(images):  # The features may be larger than memory.
        means.index_add_(0, labels[rows], normalize(images[rows].float(), dim=1))
    means /= labels.bincount()[:, None]
    owners = normalize(model.membership_CM.float().T @ (means - means.mean(0)), dim=1)
    model.vectors.copy_(cbm.unit_texts(task, bank.concepts).cpu().lerp(owners, settings.pull))

    cbm.fit_sparse_head(model.to(task.device), task, lambda problem: problem.solve(settings.sparsity))
    return model


METHOD = cbm.Method(
    Settings,
    Pulled,
    cbm.needs_concepts,
    fit,
    uses_bank=True,
    uses_owners=True,
    space={"pull": {"low": 0, "high": 1}, "sparsity": {"low": 1e-4, "high": 1e-2, "log": True}},
)
