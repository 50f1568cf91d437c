"""Training a linear map on the principal axes of its inputs, and folding it back so that it reads the raw ones."""

import math

import torch
from torch import Tensor, nn

from cbm.fitting.training import saved_state
from cbm.interface import Task
from cbm.rows.reading import Rows, chunks

_MEASURED_IMAGES = 2**15
_LEAST_VARIANCE = 1e-5
"""An axis with less than this share of the mean variance holds only rounding, and is left out."""


class PrincipalAxes(nn.Module):
    """Centres features, turns them to their principal axes, and divides them all by one deviation.

    Adam sizes each weight's steps by that weight's own gradients. That evens out the directions of CLIP's features
    only once they are uncorrelated. Whitening them outright would lift the directions that hold only noise.
    """

    mean_D: Tensor
    axes_DR: Tensor
    deviation: Tensor

    def __init__(self, task: Task, kind: str) -> None:
        """Measure the task's training features. Trials that read the same `kind` of them share the result.

        Another machine may find other axes, so a loop must hold these as its state's `axes`, and resumes with them.
        """
        super().__init__()
        saved = {name.removeprefix("axes."): value for name, value in saved_state(task).items() if "axes." in name}
        found = saved or task.shared("principal-axes", {"features": kind}, lambda: _measure(task.train.features))
        for name, value in found.items():
            self.register_buffer(name, value.to(task.device))

    def forward(self, features_BD: Tensor) -> Tensor:
        return (features_BD - self.mean_D) @ self.axes_DR / self.deviation

    @torch.no_grad()
    def turn(self, linear: nn.Linear) -> None:
        """Make a new layer read the axes. Its random start then does not depend on which way each one points."""
        linear.weight = nn.Parameter(linear.weight @ self.axes_DR)

    @torch.no_grad()
    def fold_into(self, linear: nn.Linear) -> None:
        """Make a layer that reads the axes give the same outputs from the raw features."""
        linear.weight = nn.Parameter(linear.weight @ self.axes_DR.T / self.deviation)
        linear.bias.sub_(linear.weight @ self.mean_D)


def _measure(features: Rows) -> dict[str, Tensor]:
    count, width = features.shape
    some = torch.arange(0, count, math.ceil(count / _MEASURED_IMAGES))
    mean_D, moments_DD = torch.zeros(width, dtype=torch.float64), torch.zeros(width, width, dtype=torch.float64)
    for index in chunks(features, index_B=some):
        rows_BD = features[index].cpu().double()
        mean_D += rows_BD.sum(0) / len(some)
        moments_DD.addmm_(rows_BD.T, rows_BD, alpha=1 / len(some))
    variances_D, axes_DD = torch.linalg.eigh(moments_DD - mean_D.outer(mean_D))
    variance = variances_D.mean().clamp_min(1e-12)
    axes_DR = axes_DD[:, variances_D > _LEAST_VARIANCE * variance].contiguous()
    return {"mean_D": mean_D.float(), "axes_DR": axes_DR.float(), "deviation": variance.sqrt().float()}
