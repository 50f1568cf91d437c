"""Whitening the scores of concepts whose texts are similar, so that a linear head on them is well conditioned."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class Whitening(nn.Module):
    """Multiplies scores by (TTᵀ + ridge·I)^(-1/2), where the rows of T are the concepts' unit vectors.

    CLIP's text vectors are nearly parallel, so a few directions hold most of their scores' variance, and gradient
    descent all but ignores the rest. The map is linear and symmetric: applied to a head's weights, it gives the
    head that reads the raw scores. No concepts × concepts matrix is built.
    """

    basis_MR: Tensor
    gains_R: Tensor

    def __init__(self, vectors_ME: Tensor, ridge: float) -> None:
        super().__init__()
        basis_MR, singular_R, _ = torch.linalg.svd(normalize(vectors_ME.detach().cpu().double(), dim=1), False)
        self._floor = ridge**-0.5
        self.register_buffer("basis_MR", basis_MR.float(), persistent=False)
        self.register_buffer("gains_R", ((singular_R**2 + ridge).rsqrt() - self._floor).float(), persistent=False)

    def forward(self, scores_BM: Tensor) -> Tensor:
        return self._floor * scores_BM + (scores_BM @ self.basis_MR * self.gains_R) @ self.basis_MR.T
