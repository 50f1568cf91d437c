"""The sparse final layer: multinomial logistic regression with an elastic-net penalty.

The problem is convex, so this solver and the papers' GLM-SAGA share one optimum. It is accelerated
proximal gradient, with a step that follows the local curvature and restarts when momentum misleads.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_CHECK_EVERY = 10
_STEP_GROWTH = 1.05


@dataclass(frozen=True)
class SparseLayer:
    weight: Tensor
    """Classes × concepts."""
    bias: Tensor
    converged: bool
    passes: int


@torch.no_grad()
def fit_elastic_net(
    scores: Tensor,
    labels: Tensor,
    *,
    sparsity: float,
    l1_ratio: float = 0.99,
    tolerance: float = 0.01,
    max_passes: int = 10_000,
    start: tuple[Tensor, Tensor] | None = None,
) -> SparseLayer:
    """Minimise mean cross-entropy + λ(α‖W‖₁ + ½(1−α)‖W‖²), with the bias unpenalised.

    `scores` is images × concepts and is used as given. λ is `sparsity` and α is `l1_ratio`. The result
    has converged when no weight or bias breaks its optimality condition by more than `tolerance` × λ.
    `start` is a weight and a bias to begin from.
    """
    scores_NM = torch.as_tensor(scores)
    scores_NM = scores_NM.to(torch.promote_types(scores_NM.dtype, torch.float32))
    labels_N = torch.as_tensor(labels).to(scores_NM.device, torch.long)
    if scores_NM.ndim != 2 or labels_N.shape != scores_NM.shape[:1] or not scores_NM.numel():
        raise ValueError(
            f"expected scores (N, M) and labels (N,), not {tuple(scores_NM.shape)} and {tuple(labels_N.shape)}"
        )
    if not (sparsity > 0 and 0 <= l1_ratio <= 1):
        raise ValueError(f"expected sparsity > 0 and l1_ratio from 0 to 1, not {sparsity} and {l1_ratio}")
    if not scores_NM.isfinite().all():
        raise ValueError("the scores hold NaN or infinity")

    problem = _Problem(scores_NM, labels_N, sparsity, l1_ratio)
    point = problem.to_point(start)
    logits = problem.logits(point)
    ahead, logits_ahead = point, logits
    step, momentum, passes = 1.0, 1.0, 0
    while passes < max_passes:
        if passes % _CHECK_EVERY == 0 and problem.violation(point, logits) <= tolerance * sparsity:
            break
        passes += 1
        probabilities, gradient = problem.gradient(logits_ahead)
        step *= _STEP_GROWTH
        while True:
            new = problem.shrink(ahead - step * gradient, step)
            new_logits = problem.logits(new)
            move = new - ahead
            allowed = float(move.square().sum()) / (2 * step)
            if allowed == 0 or _excess_loss(probabilities, new_logits - logits_ahead) <= allowed:
                break
            step /= 2
        if float((move * (new - point)).sum()) < 0:
            momentum = 1.0
        following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        reach = 1 + (momentum - 1) / following
        # Logits are linear in the point, so those of the look-ahead cost no product.
        ahead, logits_ahead = point.lerp(new, reach), logits.lerp(new_logits, reach)
        point, logits, momentum = new, new_logits, following
    converged = problem.violation(point, logits) <= tolerance * sparsity
    return SparseLayer(*problem.to_layer(point), converged, passes)


def _excess_loss(probabilities_CN: Tensor, change_CN: Tensor) -> float:
    """How far the loss rises above its tangent, in a form that stays accurate for tiny changes."""
    change_CN = change_CN - (probabilities_CN * change_CN).sum(0)
    return float(torch.log1p((change_CN.expm1().sub_(change_CN).mul_(probabilities_CN)).sum(0)).mean())


class _Problem:
    """The same problem on centred, unit-variance columns, where one step size suits them all.

    A point is classes × (concepts + 1), with the bias last.
    """

    def __init__(self, scores_NM: Tensor, labels_N: Tensor, sparsity: float, l1_ratio: float) -> None:
        deviation_M, self._mean_M = torch.std_mean(scores_NM, dim=0, correction=0)
        self._scale_M = torch.where(deviation_M > 1e-12, deviation_M, 1)
        self._design = scores_NM.new_ones(len(scores_NM), scores_NM.shape[1] + 1)
        self._design[:, :-1].copy_(scores_NM).sub_(self._mean_M).div_(self._scale_M)
        self._truth = (labels_N, torch.arange(len(labels_N), device=labels_N.device))
        self._classes = int(labels_N.max()) + 1
        free = scores_NM.new_zeros(1)
        self._l1 = torch.cat([sparsity * l1_ratio / self._scale_M, free])
        self._l2 = torch.cat([sparsity * (1 - l1_ratio) / self._scale_M**2, free])
        self._units = torch.cat([self._scale_M, free + 1])

    def to_point(self, layer: tuple[Tensor, Tensor] | None) -> Tensor:
        if layer is None:
            return self._design.new_zeros(self._classes, self._design.shape[1])
        weight_CM, bias_C = (part.to(self._design) for part in layer)
        return torch.column_stack([weight_CM * self._scale_M, bias_C + weight_CM @ self._mean_M])

    def to_layer(self, point: Tensor) -> tuple[Tensor, Tensor]:
        weight_CM = point[:, :-1] / self._scale_M
        return weight_CM, point[:, -1] - weight_CM @ self._mean_M

    def logits(self, point: Tensor) -> Tensor:
        return point @ self._design.T

    def gradient(self, logits_CN: Tensor) -> tuple[Tensor, Tensor]:
        # The floor keeps out denormal numbers, on which a CPU's products crawl.
        probabilities_CN = logits_CN.softmax(0).clamp_min_(1e-20)
        residuals_CN = probabilities_CN.clone()
        residuals_CN[self._truth] -= 1
        return probabilities_CN, (residuals_CN @ self._design).div_(len(self._design))

    def shrink(self, point: Tensor, step: float) -> Tensor:
        return (point - point.clamp(-step * self._l1, step * self._l1)) / (1 + step * self._l2)

    def violation(self, point: Tensor, logits_CN: Tensor) -> float:
        """The largest entry of the shortest subgradient, in the units of the scores as given."""
        slope = self.gradient(logits_CN)[1] + self._l2 * point
        at_zero = slope - slope.clamp(-self._l1, self._l1)
        return float((torch.where(point == 0, at_zero, slope + self._l1 * point.sign()) * self._units).abs().max())
