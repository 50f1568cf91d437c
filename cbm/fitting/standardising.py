"""A head that is trained on standardised or whitened scores, and then folded so that it reads the raw ones."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cbm.fitting.heads import validator, zeroed
from cbm.fitting.whitening import Whitening
from cbm.interface import Model, Task
from cbm.rows.batches import few_of_each
from cbm.rows.reading import Mapped
from cbm.solvers.logistic import fit_logistic

_EPSILON = 1e-5
_IMAGES_OF_A_CLASS, _MEASURED_IMAGES = 16, 256
_FIRST_INVERSE_PENALTY, _FIRST_ITERATIONS = 0.1, 100

Scores = Callable[[Tensor], Tensor]


class StandardisingHead(nn.Module):
    """A linear classifier of scores that are standardised by the batch: raw cosines span too narrow a range.

    With a `ridge` they are first whitened by the Gram matrix of `vectors_ME`, and then share one scale.
    """

    def __init__(self, task: Task, vectors_ME: Tensor, ridge: float | None) -> None:
        super().__init__()
        self._task, self._sample = task, few_of_each(task.train.labels_N, _IMAGES_OF_A_CLASS, task.seed)
        self.whiten = nn.Identity() if ridge is None else Whitening(vectors_ME, ridge)
        self.linear = zeroed(nn.Linear(len(vectors_ME), len(task.classes)))
        self.to(task.device)

    def forward(self, scores_BM: Tensor) -> Tensor:
        return self.linear(self._standardised(scores_BM))

    def start(self, scores: Scores) -> None:
        """Initialise the head by logistic regression on the current scores of a few images of each class."""
        task = self._task
        inputs_BM = self._standardised(Mapped(scores, task.train.features, task.device)[self._sample])
        labels_B = task.train.labels_N[self._sample].to(task.device)
        first = fit_logistic(inputs_BM, labels_B, len(task.classes), _FIRST_INVERSE_PENALTY, _FIRST_ITERATIONS)
        self.linear.load_state_dict({"weight": first.weight_CD, "bias": first.bias_C})

    @torch.no_grad()
    def fold_into(self, model: Model, scores: Scores) -> None:
        """Copy this head into the model, folding in the current scores' statistics on some training images.

        Running statistics would lag, and one step can move a cosine's mean by more than its deviation.
        """
        some = self._sample[:: math.ceil(len(self._sample) / _MEASURED_IMAGES)]
        white_BM = self.whiten(Mapped(scores, self._task.train.features, self._task.device)[some])
        model.set_head(self.linear.weight, self.linear.bias, *self._moments(white_BM))
        model.head.weight.copy_(self.whiten(model.head.weight))

    def validator(self, model: Model) -> Callable[[], float]:
        """A function that folds this head into the model, and returns the model's validation accuracy."""
        measure = validator(self._task, model)

        def validate() -> float:
            self.fold_into(model, model.scores)
            return measure()

        return validate

    def _standardised(self, scores_BM: Tensor) -> Tensor:
        white_BM = self.whiten(scores_BM)
        mean_M, deviation_M = self._moments(white_BM)
        return (white_BM - mean_M) / deviation_M

    def _moments(self, white_BM: Tensor) -> tuple[Tensor, Tensor]:
        variance_M, mean_M = torch.var_mean(white_BM, 0, correction=0)
        # A scale for each whitened score would lift the directions that hold only noise.
        shared = isinstance(self.whiten, Whitening)
        return mean_M, ((variance_M.mean() if shared else variance_M) + _EPSILON).sqrt()
