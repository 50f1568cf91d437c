"""CoAt-CBM's concept-wise attention (Equations 1 and 2).

The scores are the paper's, but the products are taken in cheaper orders. Tokens are never projected to
keys, so the query width costs nothing per image. G counts the queries: one for each concept, unless
groups of concepts share them.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_TINY, _RIDGE = 1e-12, 0.01
_CHUNK_VALUES = 2**25

Scorer = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""Computes a batch's scores for some concepts from their queries' attention, their texts and their groups."""


class ConceptAttention(nn.Module):
    """Each concept's query pools the tokens; its score is the cosine of the result with its text."""

    text_ME: Tensor
    """The concepts' text vectors, of unit length."""
    group_M: Tensor | None
    """The index of each concept's query, where there are fewer queries than concepts."""

    def __init__(self, width: int, query_dim: int, concepts: int, text_width: int, queries: int | None = None) -> None:
        super().__init__()
        queries = queries or concepts
        self.queries_GK = nn.Parameter(torch.randn(queries, query_dim))
        self.key_DK = nn.Parameter(torch.randn(width, query_dim) / math.sqrt(width))
        self.value_DE = nn.Parameter(torch.randn(width, text_width) / math.sqrt(width))
        self.chunk_values = _CHUNK_VALUES
        """The size of the largest tensors for one chunk of concepts. It changes no result beyond rounding."""
        self.register_buffer("text_ME", torch.zeros(concepts, text_width))
        self.register_buffer("group_M", torch.zeros(concepts, dtype=torch.long) if queries < concepts else None)

    def probes_DG(self) -> Tensor:
        """W_K·Qᵀ/√d_k, whose product with the tokens gives the attention logits."""
        return self.key_DK @ self.queries_GK.T / math.sqrt(self.key_DK.shape[1])

    @torch.no_grad()
    def favour_class_token(self, tokens_BTD: Tensor, share: float) -> None:
        """Shift the queries so that each gives about `share` of its attention to the first (class) token.

        CLIP ties only that token to text, and a few images are too few to learn to look there. Nothing changes if
        it does not stand apart from the patches of these images, as when it is their mean.
        """
        first_BD, patches_XD = tokens_BTD[:, 0].double(), tokens_BTD[:, 1:].flatten(0, 1).double()
        key_DK = self.key_DK.double() / math.sqrt(self.key_DK.shape[1])
        # Fisher's discriminant of the two, among the probes that the keys can form.
        gap_K = (first_BD.mean(0) - patches_XD.mean(0)) @ key_DK
        noise_KK = key_DK.T @ (first_BD.T.cov(correction=0) + patches_XD.T.cov(correction=0)) @ key_DK
        noise_KK.diagonal().add_(_RIDGE * noise_KK.diagonal().mean() + _TINY)
        query_K = torch.linalg.solve(noise_KK, gap_K)
        lead = math.log(share / (1 - share) * (tokens_BTD.shape[1] - 1))
        if query_K @ gap_K > max(1, lead**2):  # Otherwise it would scatter the other logits by more than 1.
            self.queries_GK.add_((lead - self.queries_GK.double() @ gap_K).outer(query_K) / (query_K @ gap_K))

    def forward(self, tokens_BTD: Tensor, probes_DG: Tensor | None = None) -> Tensor:
        """The concept scores, batch × concepts. Pass `probes_DG` to reuse it while the weights do not change."""
        probes = self.probes_DG() if probes_DG is None else probes_DG
        (images, tokens, width), (concepts, text_width) = tokens_BTD.shape, self.text_ME.shape
        queries = len(self.queries_GK)
        pooling = queries * width * (tokens + text_width)
        gram = tokens * text_width * (width + concepts + tokens) + queries * tokens**2
        order, depth = (by_pooling, max(tokens, width)) if pooling <= gram else (by_gram, tokens)
        scorer = order(tokens_BTD, self.value_DE)

        def scores(probes_DG: Tensor, text_ME: Tensor, group_M: Tensor | None) -> Tensor:
            return scorer((tokens_BTD @ probes_DG).softmax(1), text_ME, group_M)

        size = max(1, self.chunk_values // (images * depth))
        if size >= concepts:
            return scores(probes, self.text_ME, self.group_M)
        parts = []
        for index in torch.arange(concepts, device=probes.device).tensor_split(math.ceil(concepts / size)):
            used, group = (index, None) if self.group_M is None else self.group_M[index].unique(return_inverse=True)
            # Each chunk is worked out again for its gradient, so only one chunk's attention is ever held.
            parts.append(checkpoint(scores, probes[:, used], self.text_ME[index], group, use_reentrant=False))
        return torch.cat(parts, dim=1)


def by_pooling(tokens_BTD: Tensor, value_DE: Tensor) -> Scorer:
    """A scorer that pools the tokens first and then applies W_V, which is cheaper for few queries."""

    def scores(attention_BTG: Tensor, text_ME: Tensor, group_M: Tensor | None) -> Tensor:
        embeddings_BGE = (attention_BTG.mT @ tokens_BTD) @ value_DE
        dots_BM = (_by_concept(embeddings_BGE, 1, group_M) * text_ME).sum(2)
        return dots_BM * _by_concept(embeddings_BGE.square().sum(2).clamp_min(_TINY).rsqrt(), 1, group_M)

    return scores


def by_gram(tokens_BTD: Tensor, value_DE: Tensor) -> Scorer:
    """A scorer for many queries that builds no embedding e, by using e·t = αᵀ(V·t) and ‖e‖² = αᵀ(V·Vᵀ)α."""
    values_BTE = tokens_BTD @ value_DE
    gram_BTT = values_BTE @ values_BTE.mT

    def scores(attention_BTG: Tensor, text_ME: Tensor, group_M: Tensor | None) -> Tensor:
        dots_BM = (_by_concept(attention_BTG, 2, group_M) * (values_BTE @ text_ME.T)).sum(1)
        squares_BG = (attention_BTG * (gram_BTT @ attention_BTG)).sum(1)
        return dots_BM * _by_concept(squares_BG.clamp_min(_TINY).rsqrt(), 1, group_M)

    return scores


def _by_concept(by_query: Tensor, dim: int, group_M: Tensor | None) -> Tensor:
    # Indexing has a repeatable gradient on a GPU, which index_select's lacks.
    return by_query if group_M is None else by_query[(slice(None),) * dim + (group_M,)]


def group_concepts(text_ME: Tensor, groups: int, seed: int) -> Tensor:
    """Each concept's group, by k-means on the text vectors."""
    from sklearn.cluster import KMeans  # It takes a second to import, and few fits need it.

    return torch.from_numpy(KMeans(groups, n_init=1, random_state=seed).fit_predict(text_ME.double().numpy())).long()
