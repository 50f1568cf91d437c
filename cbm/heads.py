"""Fitting a model's linear head, in the ways that methods share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cbm.elastic_net import ElasticNet
from cbm.interface import Model, Split, Task
from cbm.metrics import accuracy
from cbm.rows import Feed, Mapped, Rows, chunks, map_rows
from cbm.spilling import worked_out_once
from cbm.training import Batch, Training, descending


def zeroed(layer: nn.Linear) -> nn.Linear:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def validator(task: Task, logits: Callable[[Tensor], Tensor]) -> Callable[[], float]:
    val = Feed(task.val.features, task.device)
    return lambda: accuracy(map_rows(lambda rows: logits(rows).argmax(1), val, task.device), task.val.labels_N)


@contextmanager
def on_scores(task: Task, scores: Callable[[Tensor], Tensor]) -> Iterator[Task]:
    """The task with fixed scores in place of its features."""
    train, val = (Mapped(scores, Feed(part.features, task.device), task.device) for part in (task.train, task.val))
    with (
        worked_out_once(train, task.device, task.scratch) as train_NM,
        worked_out_once(val, task.device, task.scratch) as val_NM,
    ):
        yield replace(task, train=Split(task.train.labels_N, train_NM), val=Split(task.val.labels_N, val_NM))


def moments(scores_NM: Rows) -> tuple[Tensor, Tensor]:
    """Each score's mean and standard deviation. A constant score gets a deviation of 1."""
    count = scores_NM.shape[0]
    mean_M = torch.stack([scores_NM[index].double().sum(0) for index in chunks(scores_NM)]).sum(0) / count
    squares = [(scores_NM[index] - mean_M).square().sum(0) for index in chunks(scores_NM)]
    deviation_M = (torch.stack(squares).sum(0) / count).sqrt()
    return mean_M.float(), deviation_M.masked_fill(deviation_M <= 1e-6 * mean_M.abs(), 1).float()


def fit_sparse_head(model: Model, task: Task, sparsity: float, l1_ratio: float, max_passes: int) -> None:
    """Fit the model's head by the elastic net on standardised scores."""
    scores_NM = Mapped(model.scores, Feed(task.train.features, task.device), task.device)
    with worked_out_once(scores_NM, task.device, task.scratch) as kept_NM:
        final = ElasticNet(kept_NM, task.train.labels_N, standardise=True).solve(
            sparsity, l1_ratio, max_passes=max_passes
        )
    model.head.load_state_dict({"weight": final.weight, "bias": final.bias})
    model.facts |= {"converged": final.converged, "passes": final.passes}


def train_classifier(
    task: Task,
    state: nn.Module,
    logits: Callable[[Tensor], Tensor],
    penalty: Callable[[], Tensor | float] = lambda: 0.0,
    *,
    learning_rate: float,
    batch_size: int,
    epochs: int,
    patience: int | None,
    check_every: int = 1,
    stage: str | None = None,
) -> int:
    """Train `state` by Adam on cross-entropy plus a penalty. Keeps the best epoch's weights, and returns the epoch."""
    optimizer = torch.optim.Adam(state.parameters(), lr=learning_rate, fused=True)

    def loss(batch: Batch) -> Tensor:
        return cross_entropy(logits(batch.features), batch.labels_B) + penalty()

    return Training(
        task=task,
        state=state,
        optimizers=[optimizer],
        step=descending(optimizer, loss),
        validate=validator(task, logits),
        epochs=epochs,
        batch_size=batch_size,
        patience=patience,
        check_every=check_every,
        stage=stage,
    ).run()
