"""The black-box reference: logistic regression on the encoder's features."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from cbm.banks import Bank
from cbm.interface import Config, Method, Model, Needs, Task
from cbm.rows import Feed, chunks


class LinearProbeConfig(Config):
    inverse_penalty: float = Field(default=0.316, gt=0)
    """C in ½‖W‖² + C·Σ CE, as in scikit-learn. The default is that of CLIP's own example."""
    features: Literal["pooled", "embedding"] = "pooled"
    max_iterations: int = Field(default=1000, ge=1)


def needs(config: LinearProbeConfig, classes: Sequence[str], bank: Bank | None) -> Needs:
    return Needs(config.features)


def fit(config: LinearProbeConfig, task: Task) -> Model:
    features, labels_N = Feed(task.train.features, task.device), task.train.labels_N.to(task.device)
    count, width = features.shape
    # The bias is unpenalised, so centring leaves the optimum where it is and only speeds up L-BFGS.
    mean_D = torch.stack([features[index].sum(0) for index in chunks(features)]).sum(0) / count
    weight_CD = torch.zeros(len(task.classes), width, device=task.device, requires_grad=True)
    bias_C = torch.zeros(len(task.classes), device=task.device, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight_CD, bias_C],
        max_iter=config.max_iterations,
        history_size=10,
        tolerance_grad=1e-6,
        tolerance_change=1e-10,
        line_search_fn="strong_wolfe",
    )
    losses: list[float] = []

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = weight_CD.double().square().sum() / (2 * config.inverse_penalty * count)
        penalty.backward()
        total = penalty.detach()
        for index in chunks(features):
            logits_BC = (features[index] - mean_D) @ weight_CD.T + bias_C
            loss = torch.nn.functional.cross_entropy(logits_BC.double(), labels_N[index], reduction="sum") / count
            loss.backward()
            total += loss.detach()
        if len(losses) % 10 == 0:
            task.report(len(losses), {"train/loss": float(total)})
        losses.append(float(total))
        return total

    optimizer.step(objective)
    model = Model(width, len(task.classes)).to(task.device)
    model.set_head(weight_CD, bias_C, mean_D, torch.ones_like(mean_D))
    capped = (
        optimizer.state[weight_CD]["n_iter"] >= config.max_iterations or len(losses) >= optimizer.defaults["max_eval"]
    )
    model.facts = {"passes": len(losses), "converged": not capped}
    return model


METHOD = Method(config=LinearProbeConfig, model=Model, needs=needs, fit=fit, needs_follow=("features",))
