"""Multinomial logistic regression with a ridge, by L-BFGS."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cbm.rows.reading import Rows, chunks


@dataclass(frozen=True)
class Logistic:
    weight_CD: Tensor
    bias_C: Tensor
    converged: bool
    passes: int


def fit_logistic(
    features: Rows,
    labels_N: Tensor,
    classes: int,
    inverse_penalty: float,
    max_iterations: int,
    on_pass: Callable[[int, float], None] = lambda number, loss: None,
) -> Logistic:
    """Minimise ½‖W‖² + C·Σ CE, where C is `inverse_penalty`. The rows are float32, on the labels' device."""
    count, width = features.shape
    # The bias is unpenalised, so centring leaves the optimum where it is and only speeds up L-BFGS.
    mean_D = torch.stack([features[index].sum(0) for index in chunks(features)]).sum(0) / count
    weight_CD = torch.zeros(classes, width, device=labels_N.device, requires_grad=True)
    bias_C = torch.zeros(classes, device=labels_N.device, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight_CD, bias_C],
        max_iter=max_iterations,
        history_size=10,
        tolerance_grad=1e-6,
        tolerance_change=1e-10,
        line_search_fn="strong_wolfe",
    )
    passes = 0

    def objective() -> Tensor:
        nonlocal passes
        optimizer.zero_grad()
        penalty = weight_CD.double().square().sum() / (2 * inverse_penalty * count)
        penalty.backward()
        total = penalty.detach()
        for index in chunks(features):
            logits_BC = (features[index] - mean_D) @ weight_CD.T + bias_C
            loss = cross_entropy(logits_BC.double(), labels_N[index], reduction="sum") / count
            loss.backward()
            total += loss.detach()
        on_pass(passes, float(total))
        passes += 1
        return total

    optimizer.step(objective)
    capped = optimizer.state[weight_CD]["n_iter"] >= max_iterations or passes >= optimizer.defaults["max_eval"]
    return Logistic(weight_CD.detach(), (bias_C - weight_CD @ mean_D).detach(), not capped, passes)
