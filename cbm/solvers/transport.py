"""Entropic optimal transport, by Sinkhorn's iterations. Gradients pass through the last one alone."""

import math

import torch
from torch import Tensor


def plan(cost_BTM: Tensor, rows_BT: Tensor, columns_M: Tensor, epsilon: float, iterations: int) -> Tensor:
    """The plan Π with these row and column sums that minimises ⟨Π, cost⟩ − εH(Π). Costs must span under about 80 ε."""
    kernel_BTM = (-(cost_BTM - cost_BTM.detach().amin(1, keepdim=True)) / epsilon).exp()

    def scale(right_B1M: Tensor) -> tuple[Tensor, Tensor]:
        left_BT1 = rows_BT[..., None] / (kernel_BTM @ right_B1M.mT)
        return left_BT1, columns_M / (left_BT1.mT @ kernel_BTM)

    right_B1M = torch.ones_like(kernel_BTM[:, :1])
    with torch.no_grad():
        for _ in range(iterations - 1):
            right_B1M = scale(right_B1M)[1]
    left_BT1, right_B1M = scale(right_B1M)
    return left_BT1 * kernel_BTM * right_B1M


def divergence(ours_ME: Tensor, theirs_WE: Tensor, blur: float, iterations: int = 10) -> Tensor:
    """The Sinkhorn divergence between two uniformly weighted point sets, for the cost ½‖x − y‖² and ε = blur²."""

    def transport(one_ME: Tensor, other_WE: Tensor) -> Tensor:
        cost_MW = (one_ME.square().sum(1)[:, None] + other_WE.square().sum(1)) / 2 - one_ME @ other_WE.T
        # ε falls from the largest cost, since a small one alone would take thousands of iterations.
        first = max(float(cost_MW.detach().max()), blur**2)
        left_M, right_W = cost_MW.new_zeros(len(one_ME)), cost_MW.new_zeros(len(other_WE))
        with torch.no_grad():
            for step in range(1, iterations + 1):
                epsilon = first * (blur**2 / first) ** min(1, 1.25 * step / iterations)
                left_M = _soft_minimum(cost_MW - right_W, epsilon)
                right_W = _soft_minimum(cost_MW.T - left_M, epsilon)
        return _soft_minimum(cost_MW - right_W, blur**2).mean() + right_W.mean()

    return transport(ours_ME, theirs_WE) - (transport(ours_ME, ours_ME) + transport(theirs_WE, theirs_WE)) / 2


def _soft_minimum(cost_MW: Tensor, epsilon: float) -> Tensor:
    return -epsilon * ((-cost_MW / epsilon).logsumexp(1) - math.log(cost_MW.shape[1]))
