"""CoAt-CBM's concept-wise attention (Equations 1 and 2).

The scores are the paper's, but the products are taken in cheaper orders. Tokens are never projected to
keys, so the query width costs nothing per image. G counts the queries: one for each concept, unless
groups of concepts share them.
"""

import math

import torch
from torch import Tensor, nn

_TINY = 1e-12


class ConceptAttention(nn.Module):
    """Each concept's query pools the tokens; its score is the cosine of the result with its text."""

    text_ME: Tensor
    """Rows of unit length."""
    group_M: Tensor | None
    """Each concept's query, where there are fewer queries than concepts."""

    def __init__(self, width: int, query_dim: int, concepts: int, text_width: int, queries: int | None = None) -> None:
        super().__init__()
        queries = queries or concepts
        self.queries_GK = nn.Parameter(torch.randn(queries, query_dim))
        self.key_DK = nn.Parameter(torch.randn(width, query_dim) / math.sqrt(width))
        self.value_DE = nn.Parameter(torch.randn(width, text_width) / math.sqrt(width))
        self.register_buffer("text_ME", torch.zeros(concepts, text_width))
        self.register_buffer("group_M", torch.zeros(concepts, dtype=torch.long) if queries < concepts else None)

    def probes_DG(self) -> Tensor:
        """W_K·Qᵀ/√d_k, whose product with the tokens gives the attention logits."""
        return self.key_DK @ self.queries_GK.T / math.sqrt(self.key_DK.shape[1])

    def forward(self, tokens_BTD: Tensor, probes_DG: Tensor | None = None) -> Tensor:
        """`probes_DG` saves forming them again while the weights stand still."""
        attention_BTG = (tokens_BTD @ (self.probes_DG() if probes_DG is None else probes_DG)).softmax(1)
        (_, tokens, width), (concepts, text_width) = tokens_BTD.shape, self.text_ME.shape
        queries = len(self.queries_GK)
        pooling = queries * width * (tokens + text_width)
        gram = tokens * text_width * (width + concepts + tokens) + queries * tokens**2
        order = scores_by_pooling if pooling <= gram else scores_by_gram
        return order(tokens_BTD, attention_BTG, self.value_DE, self.text_ME, self.group_M)


def scores_by_pooling(
    tokens_BTD: Tensor, attention_BTG: Tensor, value_DE: Tensor, text_ME: Tensor, group_M: Tensor | None
) -> Tensor:
    """For few queries: pool the tokens first, and apply W_V to the result."""
    embeddings_BGE = (attention_BTG.mT @ tokens_BTD) @ value_DE
    dots_BM = (_by_concept(embeddings_BGE, 1, group_M) * text_ME).sum(2)
    return dots_BM * _by_concept(embeddings_BGE.square().sum(2).clamp_min(_TINY).rsqrt(), 1, group_M)


def scores_by_gram(
    tokens_BTD: Tensor, attention_BTG: Tensor, value_DE: Tensor, text_ME: Tensor, group_M: Tensor | None
) -> Tensor:
    """For many queries: e·t = αᵀ(V·t) and ‖e‖² = αᵀ(V·Vᵀ)α, so no embedding e is ever built."""
    values_BTE = tokens_BTD @ value_DE
    dots_BM = (_by_concept(attention_BTG, 2, group_M) * (values_BTE @ text_ME.T)).sum(1)
    squares_BG = (attention_BTG * ((values_BTE @ values_BTE.mT) @ attention_BTG)).sum(1)
    return dots_BM * _by_concept(squares_BG.clamp_min(_TINY).rsqrt(), 1, group_M)


def _by_concept(by_query: Tensor, dim: int, group_M: Tensor | None) -> Tensor:
    # Indexing has a repeatable gradient on a GPU, which index_select's lacks.
    return by_query if group_M is None else by_query[(slice(None),) * dim + (group_M,)]


def group_concepts(text_ME: Tensor, groups: int, seed: int) -> Tensor:
    """Each concept's group, by k-means on the text vectors."""
    from sklearn.cluster import KMeans  # It takes a second to import, and few fits need it.

    return torch.from_numpy(KMeans(groups, n_init=1, random_state=seed).fit_predict(text_ME.double().numpy())).long()
