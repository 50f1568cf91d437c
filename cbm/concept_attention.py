"""CoAt-CBM's concept-wise attention (Equations 1 and 2) and its contrastive loss (Equation 3).

The scores are the paper's, but the products are taken in cheaper orders. Tokens are never projected to
keys, so the query width costs nothing per image.
"""

import math

import torch
from torch import Tensor, nn

_TINY = 1e-12


class ConceptAttention(nn.Module):
    """Each concept's query pools the tokens; its score is the cosine of the result with its text."""

    text_ME: Tensor

    def __init__(self, width: int, query_dim: int, concepts: int, text_width: int) -> None:
        super().__init__()
        self.queries_MK = nn.Parameter(torch.randn(concepts, query_dim))
        self.key_DK = nn.Parameter(torch.randn(width, query_dim) / math.sqrt(width))
        self.value_DE = nn.Parameter(torch.randn(width, text_width) / math.sqrt(width))
        self.register_buffer("text_ME", torch.zeros(concepts, text_width))  # Rows of unit length.

    def probes_DM(self) -> Tensor:
        """W_K·Qᵀ/√d_k, whose product with the tokens gives the attention logits."""
        return self.key_DK @ self.queries_MK.T / math.sqrt(self.key_DK.shape[1])

    def forward(self, tokens_BTD: Tensor, probes_DM: Tensor | None = None) -> Tensor:
        """`probes_DM` saves forming them again while the weights stand still."""
        attention_BTM = (tokens_BTD @ (self.probes_DM() if probes_DM is None else probes_DM)).softmax(1)
        (_, tokens, width), (concepts, text_width) = tokens_BTD.shape, self.text_ME.shape
        pooling = concepts * width * (tokens + text_width)
        gram = tokens * text_width * (width + concepts + tokens) + concepts * tokens**2
        order = scores_by_pooling if pooling <= gram else scores_by_gram
        return order(tokens_BTD, attention_BTM, self.value_DE, self.text_ME)


def scores_by_pooling(tokens_BTD: Tensor, attention_BTM: Tensor, value_DE: Tensor, text_ME: Tensor) -> Tensor:
    """For few concepts: pool the tokens first, and apply W_V to the result."""
    embeddings_BME = (attention_BTM.mT @ tokens_BTD) @ value_DE
    return (embeddings_BME * text_ME).sum(2) * embeddings_BME.square().sum(2).clamp_min(_TINY).rsqrt()


def scores_by_gram(tokens_BTD: Tensor, attention_BTM: Tensor, value_DE: Tensor, text_ME: Tensor) -> Tensor:
    """For many concepts: e·t = αᵀ(V·t) and ‖e‖² = αᵀ(V·Vᵀ)α, so no embedding e is ever built."""
    values_BTE = tokens_BTD @ value_DE
    dots_BM = (attention_BTM * (values_BTE @ text_ME.T)).sum(1)
    squares_BM = (attention_BTM * ((values_BTE @ values_BTE.mT) @ attention_BTM)).sum(1)
    return dots_BM * squares_BM.clamp_min(_TINY).rsqrt()


def contrastive_loss(scores_BM: Tensor, positive_BM: Tensor, temperature: float) -> Tensor:
    """Equation 3, averaged over the batch. Every image needs a positive concept."""
    scaled_BM = scores_BM / temperature
    return (scaled_BM.logsumexp(1) - scaled_BM.masked_fill(~positive_BM, -torch.inf).logsumexp(1)).mean()
