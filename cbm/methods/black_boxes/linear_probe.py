"""The black-box reference: logistic regression on the encoder's features."""

from typing import Literal

from pydantic import Field

from cbm.config import Config, log_range
from cbm.interface import Method, Model, Task, needs_features
from cbm.rows.reading import Feed
from cbm.solvers.logistic import fit_logistic


class LinearProbeConfig(Config):
    inverse_penalty: float = Field(default=0.316, gt=0)
    """C in ½‖W‖² + C·Σ CE, as in scikit-learn. The default is that of CLIP's own example."""
    features: Literal["pooled", "embedding"] = "pooled"
    max_iterations: int = Field(default=1000, ge=1)


def fit(config: LinearProbeConfig, task: Task) -> Model:
    features, labels_N = Feed(task.train.features, task.device), task.train.labels_N.to(task.device)

    def on_pass(number: int, loss: float) -> None:
        if number % 10 == 0:
            task.report(number, {"train/loss": loss})

    found = fit_logistic(features, labels_N, len(task.classes), config.inverse_penalty, config.max_iterations, on_pass)
    model = Model(features.shape[1], len(task.classes)).to(task.device)
    model.head.load_state_dict({"weight": found.weight_CD, "bias": found.bias_C})
    model.facts = {"passes": found.passes, "converged": found.converged}
    return model


_SPACE = {"inverse_penalty": log_range(1e-3, 1e6)}
METHOD = Method(LinearProbeConfig, Model, needs_features, fit, needs_follow=("features",), space=_SPACE)
