"""Fitting a model's linear head, in the ways that methods share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cbm.evaluation.metrics import accuracy
from cbm.fitting.training import Batch, adam, train
from cbm.interface import Model, Split, Task
from cbm.rows.reading import Feed, Mapped, Rows, chunks, map_rows
from cbm.rows.spilling import worked_out_once
from cbm.solvers.elastic_net import ElasticNet, SparseLayer

Logits = Callable[[Tensor], Tensor]
Penalty = Callable[[], Tensor | float]


def zeroed(layer: nn.Linear) -> nn.Linear:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def validator(task: Task, logits: Logits) -> Callable[[], float]:
    """A function that returns the validation accuracy of `logits`, with the weights as they are when it is called."""
    val = Feed(task.val.features, task.device)
    return lambda: accuracy(map_rows(lambda rows: logits(rows).argmax(1), val, task.device), task.val.labels_N)


def scores_of(task: Task, split: Split, scores: Callable[[Tensor], Tensor]) -> Rows:
    """A split's scores on the task's device, computed whenever they are read."""
    return Mapped(scores, Feed(split.features, task.device), task.device)


@contextmanager
def on_scores(task: Task, scores: Callable[[Tensor], Tensor]) -> Iterator[Task]:
    """The task with fixed scores in place of its features."""
    train_NM, val_NM = (scores_of(task, split, scores) for split in (task.train, task.val))
    with (
        worked_out_once(train_NM, task.device, task.scratch) as train_NM,
        worked_out_once(val_NM, task.device, task.scratch) as val_NM,
    ):
        yield replace(task, train=Split(task.train.labels_N, train_NM), val=Split(task.val.labels_N, val_NM))


def moments(scores_NM: Rows) -> tuple[Tensor, Tensor]:
    """Each score's mean and standard deviation. A constant score gets a deviation of 1."""
    count = scores_NM.shape[0]
    mean_M = torch.stack([scores_NM[index].double().sum(0) for index in chunks(scores_NM)]).sum(0) / count
    squares = [(scores_NM[index] - mean_M).square().sum(0) for index in chunks(scores_NM)]
    deviation_M = (torch.stack(squares).sum(0) / count).sqrt()
    return mean_M.float(), deviation_M.masked_fill(deviation_M <= 1e-6 * mean_M.abs(), 1).float()


def fit_sparse_head(model: Model, task: Task, solve: Callable[[ElasticNet], SparseLayer]) -> None:
    """Fit the model's head by the elastic net on standardised scores. `solve` chooses the penalty and the start."""
    with worked_out_once(scores_of(task, task.train, model.scores), task.device, task.scratch) as scores_NM:
        final = solve(ElasticNet(scores_NM, task.train.labels_N, standardise=True))
    model.head.load_state_dict({"weight": final.weight, "bias": final.bias})
    model.facts |= {"converged": final.converged, "passes": final.passes}


def train_classifier(
    config: Any, task: Task, state: nn.Module, logits: Logits, penalty: Penalty = lambda: 0.0, check_every: int = 1
) -> int:
    """Train `state` by Adam on cross-entropy plus a penalty. Keeps the best epoch's weights, and returns the epoch."""
    optimizer = adam(state, config.learning_rate)

    def loss(batch: Batch) -> Tensor:
        return cross_entropy(logits(batch.features), batch.labels_B) + penalty()

    return train(config, task, state, optimizer, loss, validate=validator(task, logits), check_every=check_every)
