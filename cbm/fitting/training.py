"""The minibatch training loop, which keeps the best weights on validation and resumes from checkpoints."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from cbm.errors import FitError
from cbm.interface import Task
from cbm.rows.batches import batch_count, shuffled_windows
from cbm.rows.reading import Feed


@dataclass(frozen=True)
class Batch:
    features: Tensor
    index_B: Tensor
    number: int
    """The batch's number, from 1 over all epochs. A random step seeds itself with it, and so resumes exactly."""
    labels_N: Tensor

    @property
    def labels_B(self) -> Tensor:
        return self.labels_N[self.index_B]


def adam(module: nn.Module, learning_rate: float, weight_decay: float = 0.0) -> Optimizer:
    return torch.optim.Adam(module.parameters(), lr=learning_rate, weight_decay=weight_decay, fused=True)


def cosine(epochs: float) -> Callable[[float], float]:
    """A `Training.rate` that falls from 1 to 0 over so many epochs."""
    return lambda done: (1 + math.cos(math.pi * done / epochs)) / 2


@contextmanager
def _deterministic_kernels() -> Iterator[None]:
    """Make the gradients of attention and convolutions repeat on a GPU. A layer that cannot repeat raises an error."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")  # With "warn", attention would keep its faster kernel.
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


@dataclass
class _Progress:
    epoch: int = 1
    batches: int = 0
    loss: float = 0.0
    """`batches` counts the batches done in this epoch, and `loss` sums the losses of the present epoch or step."""
    best: float | None = None
    best_epoch: int = 0
    stalled: int = 0
    curve: list[tuple[int, dict[str, float]]] = field(default_factory=list)


@dataclass(kw_only=True)
class Training:
    """A loop over shuffled batches of the task's training split. The method gives its `step`."""

    task: Task
    state: nn.Module
    """All that a step changes, apart from the optimizers."""
    optimizers: Sequence[Optimizer]
    step: Callable[[Batch], Tensor]
    """Updates the weights, and returns the loss."""
    validate: Callable[[], float] | None
    """Computes the validation `measure`, where higher is better. Without it the last weights are kept."""
    measure: str = "val/accuracy"
    length: int
    unit: Literal["epoch", "step"] = "epoch"
    """What `length`, `check_every` and the points of the curve count."""
    batch_size: int
    in_blocks: bool = True
    """Whether data that is too large for memory is shuffled in blocks of neighbouring rows, which are read faster."""
    patience: int | None = None
    """Stop after this many validation checks without a new best."""
    least_stalled_steps: int = 100
    """The steps without a new best that an early stop also requires. With few images an epoch is a single step."""
    keeps_best: bool = True
    """Whether it ends on the weights of the best check. Otherwise it ends on the last ones."""
    latest_of_equals: bool = False
    """Whether a check that equals the best takes its place. It does not renew the patience."""
    check_every: int = 1
    rate: Callable[[float], float] = lambda epochs: 1.0
    """Maps the epochs done so far to a factor on every learning rate."""
    stage: str | None = None
    """The name of a loop that is not the fit's last. It prefixes the loop's metrics, so they prune no trial."""
    remedy: str = "Lower learning_rate"

    def run(self) -> int:
        """Train, and return the epoch or step whose weights are left in `state`."""
        tunes_a_tower = len(self.task.train.features.shape) == 4
        with _deterministic_kernels() if tunes_a_tower and self.task.device.type == "cuda" else nullcontext():
            return self._run()

    def _run(self) -> int:
        task = self.task
        labels_N = task.train.labels_N.to(task.device)
        per_epoch = batch_count(len(labels_N), self.batch_size)
        per_unit = per_epoch if self.unit == "epoch" else 1
        rates = [(group, group["lr"]) for optimizer in self.optimizers for group in optimizer.param_groups]
        generator = torch.Generator().manual_seed(task.seed)
        at, best = self._resume(generator)
        batches, done = self._batches(at, generator), (at.epoch - 1) * per_epoch + at.batches
        loss: Tensor | float = at.loss
        while done < self.length * per_unit and not self._has_stalled(at, per_unit):
            order, index_B, features = next(batches)
            if task.checkpoints.due():
                at.loss = float(loss)
                self._save(at, best, order)
            for group, full in rates:
                group["lr"] = full * self.rate(done / per_epoch)
            done += 1
            value = self.step(Batch(features, index_B, done, labels_N))
            loss = value if (done - 1) % per_unit == 0 else loss + value
            due = done % (self.check_every * per_unit) == 0 or done == self.length * per_unit
            if due and self._check(at, done // per_unit, float(loss / per_unit)) and self.keeps_best:
                best = copy.deepcopy(self.state.state_dict())
        if best:
            self.state.load_state_dict(best)
        return at.best_epoch if best else done // per_unit

    def _batches(self, at: _Progress, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield batches without end, from the place in `at`, and keep that place up to date.

        A batch is the generator's state at the start of its epoch, its row indices, and its features.
        """
        feed = Feed(self.task.train.features, self.task.device)
        while True:
            order = generator.get_state()
            windows = shuffled_windows(feed.shape, self.batch_size, generator, self.in_blocks)
            for index_B, features in feed.stream(_without(windows, at.batches)):
                yield order, index_B, features
                at.batches += 1
            at.epoch, at.batches = at.epoch + 1, 0

    def _has_stalled(self, at: _Progress, per_unit: int) -> bool:
        steps = at.stalled * self.check_every * per_unit
        return self.patience is not None and at.stalled >= self.patience and steps >= self.least_stalled_steps

    def _check(self, at: _Progress, now: int, loss: float) -> bool:
        """Validate after `now` epochs or steps, report the metrics, and return whether the weights are the best yet."""
        if not math.isfinite(loss):
            raise FitError(f"training diverged by {self.unit} {now}. {self.remedy}")
        metrics = {"train/loss": loss, **({self.measure: self.validate()} if self.validate else {})}
        at.curve.append((now, {f"{self.stage}/{k}": v for k, v in metrics.items()} if self.stage else metrics))
        self.task.report(*at.curve[-1])
        if not self.validate:
            return False
        at.stalled += 1
        if at.best is None or metrics[self.measure] > at.best:
            at.best, at.best_epoch, at.stalled = metrics[self.measure], now, 0
        elif self.latest_of_equals and metrics[self.measure] == at.best:
            at.best_epoch = now
        return at.best_epoch == now

    def _save(self, at: _Progress, best: dict[str, Tensor], order: Tensor) -> None:
        parts = {"state": self.state.state_dict(), "best": best, "order": {"generator": order}}
        for number, optimizer in enumerate(self.optimizers):
            moments = optimizer.state_dict()["state"]
            parts[str(number)] = {f"{p}/{name}": value for p in moments for name, value in moments[p].items()}
        tensors = {f"{part}:{name}": value for part in parts for name, value in parts[part].items()}
        self.task.checkpoints.save(self.stage or "last", tensors, vars(at))

    def _resume(self, generator: torch.Generator) -> tuple[_Progress, dict[str, Tensor]]:
        found = self.task.checkpoints.load(self.stage or "last")
        if found is None:
            return _Progress(), {}
        tensors, at = found[0], _Progress(**found[1])
        part = partial(_part, tensors)
        self.state.load_state_dict(part("state"))
        generator.set_state(part("order")["generator"])
        for number, optimizer in enumerate(self.optimizers):
            moments: dict[int, dict[str, Any]] = {}
            for key, value in part(str(number)).items():
                moments.setdefault(int(key.partition("/")[0]), {})[key.partition("/")[2]] = value
            # Loading replaces the groups, whose rates the loop is about to set through the ones that it holds.
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
            optimizer.param_groups = groups
        for step, metrics in at.curve:
            self.task.report(step, metrics)
        return at, part("best")


def train(
    config: Any, task: Task, state: nn.Module, optimizer: Optimizer, loss: Callable[[Batch], Tensor], **more: Any
) -> int:
    """Run a `Training` that descends one loss, with the config's `epochs`, `batch_size` and `patience`.

    `more` holds its other fields, and may replace those three.
    """

    def step(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        value = loss(batch)
        value.backward()
        optimizer.step()
        return value.detach()

    fields = {"length": config.epochs, "batch_size": config.batch_size, "patience": config.patience} | more
    return Training(task=task, state=state, optimizers=[optimizer], step=step, **fields).run()


def saved_state(task: Task) -> dict[str, Tensor]:
    """The `state` that the fit's last loop will resume from. It is empty if that loop has no checkpoint."""
    found = task.checkpoints.load("last")
    return _part(found[0], "state") if found else {}


def _part(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    return {key.partition(":")[2]: value for key, value in tensors.items() if key.startswith(f"{name}:")}


def _without(windows: Sequence[Sequence[Tensor]], batches: int) -> list[Sequence[Tensor]]:
    """The windows with the epoch's first `batches` batches removed."""
    left = []
    for window in windows:
        if batches < len(window):
            left.append(window[batches:])
        batches = max(0, batches - len(window))
    return left
