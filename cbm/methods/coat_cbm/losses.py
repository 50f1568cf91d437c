"""The losses that tie CoAt-CBM's concept scores to the concepts of an image's class."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

LossName = Literal["contrastive", "per-positive", "bce", "none"]


class ConceptLoss(nn.Module):
    """The batch's mean loss for scoring the concepts of each image's class high. Every class needs a concept.

    `contrastive` is Equation 3, which sums the positives inside the logarithm, so that one high positive
    satisfies it. `per-positive` averages −log softmax over each of them. `bce` adds a learned bias to s/τ.
    """

    positive_CM: Tensor

    def __init__(self, name: LossName, temperature: float, positive_CM: Tensor) -> None:
        super().__init__()
        self._name, self._temperature = name, temperature
        self.register_buffer("positive_CM", positive_CM)
        # The bias starts at the log odds of a positive, which training would take thousands of steps to reach.
        self.bias = nn.Parameter(positive_CM.float().mean().logit(1e-4))

    def forward(self, scores_BM: Tensor, labels_B: Tensor) -> Tensor:
        scaled_BM, positive_BM = scores_BM / self._temperature, self.positive_CM[labels_B]
        match self._name:
            case "contrastive":
                return (scaled_BM.logsumexp(1) - scaled_BM.masked_fill(~positive_BM, -torch.inf).logsumexp(1)).mean()
            case "per-positive":
                return (scaled_BM.logsumexp(1) - (scaled_BM * positive_BM).sum(1) / positive_BM.sum(1)).mean()
            case "bce":
                return binary_cross_entropy_with_logits(scaled_BM + self.bias, positive_BM.to(scaled_BM.dtype))
            case "none":
                return scores_BM.new_zeros(())
