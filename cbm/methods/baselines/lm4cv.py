"""LM4CV, from "Learning Concise and Descriptive Attributes for Visual Recognition".

Free vectors are learned, each is replaced by its nearest attribute, and the head is then trained on those.
"""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from cbm.banks import Bank
from cbm.config import Config, Ridge, log_range
from cbm.errors import InputError
from cbm.fitting.concept_maps import Projecting, unit_texts
from cbm.fitting.heads import Penalty
from cbm.fitting.standardising import StandardisingHead
from cbm.fitting.training import Batch, train
from cbm.interface import Method, Model, Task, needs_concepts, seeded

_PER_CLASS, _RIDGE = 5, 1e-3


class Lm4cvConfig(Config):
    """The whitening and the batch size are ours."""

    attributes: int | None = Field(default=None, ge=1, le=100_000)
    """K, the number of attributes to select. None selects five for each class, or the whole bank if it is smaller."""
    distance_power: int | None = Field(default=3, ge=0)
    """p of the Mahalanobis term. None leaves the term out."""
    whitening: Ridge = 0.01
    """The ridge for whitening the chosen attributes' scores for a new head. None keeps training the first head."""
    learning_rate: float = Field(default=0.01, gt=0)
    batch_size: int = Field(default=512, ge=2)
    epochs: int = Field(default=5000, ge=1)
    patience: int | None = Field(default=10, ge=1)


def check(config: Lm4cvConfig, bank: Bank) -> None:
    if config.attributes and config.attributes > len(bank.concepts):
        raise InputError(f"attributes is {config.attributes}, but the bank has {len(bank.concepts)}. Lower it.")


def mahalanobis(pool_ME: Tensor) -> Callable[[Tensor], Tensor]:
    """Squared Mahalanobis distance from the pool. If it cannot span the space, the ridge is its mean variance."""
    mean_E, identity_EE = pool_ME.mean(0), torch.eye(pool_ME.shape[1], device=pool_ME.device)
    covariance_EE = (pool_ME - mean_E).T @ (pool_ME - mean_E) / max(1, len(pool_ME) - 1)
    ridge = (_RIDGE if len(pool_ME) > len(mean_E) else 1) * covariance_EE.diag().mean()
    precision_EE = torch.linalg.inv(covariance_EE + (ridge + 1e-12) * identity_EE)
    return lambda vectors_ME: ((vectors_ME - mean_E) @ precision_EE * (vectors_ME - mean_E)).sum(1)


def assign(vectors_KE: Tensor, pool_ME: Tensor) -> list[int]:
    """For each vector in turn, the index of the nearest attribute that is not yet taken."""
    taken: list[int] = []
    for vector_E in vectors_KE:
        cosines_M = pool_ME @ vector_E
        cosines_M[taken] = -torch.inf
        taken.append(int(cosines_M.argmax()))
    return taken


def fit(config: Lm4cvConfig, task: Task) -> Model:
    assert task.bank is not None
    concepts, classes = task.bank.concepts, len(task.classes)
    pool_ME, count = unit_texts(task, concepts), config.attributes or min(_PER_CLASS * classes, len(concepts))
    distances = mahalanobis(pool_ME)
    typical = float(distances(pool_ME).mean())
    with seeded(task.seed):
        start_KE = nn.Linear(pool_ME.shape[1], count).weight
    free = Projecting(pool_ME.shape[1], classes, [""] * count, unit=True, learned=count).to(task.device)
    free.set_vectors(start_KE)
    head = StandardisingHead(task, start_KE, None)

    def penalty() -> Tensor | float:
        if config.distance_power is None or len(concepts) == 1:
            return 0.0
        return (distances(normalize(free.learned_ME, dim=1)).mean() - typical).abs() / typical**config.distance_power

    _train(config, task, free, head, penalty, "free")
    taken = assign(free.learned_ME.detach(), pool_ME)
    model = Projecting(pool_ME.shape[1], classes, [concepts[index] for index in taken], unit=True).to(task.device)
    model.set_vectors(pool_ME[taken])
    if config.whitening:
        head = StandardisingHead(task, model.fixed_ME, config.whitening)
        head.start(model.scores)
    model.membership_CM.copy_(task.bank.membership_CM(classes)[:, taken])
    model.facts["best_epoch"] = _train(config, task, model, head, lambda: 0.0, None)
    return model


def _train(
    config: Lm4cvConfig, task: Task, model: Projecting, head: StandardisingHead, penalty: Penalty, stage: str | None
) -> int:
    optimizer = torch.optim.Adam([model.learned_ME, *head.parameters()], lr=config.learning_rate)
    state = nn.ModuleList([model, head])

    def loss(batch: Batch) -> Tensor:
        return cross_entropy(head(model.scores(batch.features)), batch.labels_B) + penalty()

    return train(config, task, state, optimizer, loss, validate=head.validator(model), stage=stage)


_SPACE = {"distance_power": [3, None], "learning_rate": log_range(1e-3, 1e-1)}
METHOD = Method(Lm4cvConfig, Projecting, needs_concepts, fit, check=check, uses_bank=True, revision=2, space=_SPACE)
