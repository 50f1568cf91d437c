import math

import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from cbm.concept_attention import ConceptAttention, contrastive_loss, scores_by_gram, scores_by_pooling


def literal(module, tokens):
    keys, values = tokens @ module.key_DK, tokens @ module.value_DE
    attention = (keys @ module.queries_MK.T / math.sqrt(keys.shape[2])).softmax(1)
    return cosine_similarity(attention.mT @ values, module.text_ME[None], dim=2)


def in_order(order):
    return lambda module, tokens: order(
        tokens, (tokens @ module.probes_DM()).softmax(1), module.value_DE, module.text_ME
    )


@pytest.mark.parametrize("concepts", [2, 90])
@pytest.mark.parametrize("fast", [in_order(scores_by_pooling), in_order(scores_by_gram), ConceptAttention.__call__])
def test_scores_and_gradients_equal_equations_1_and_2(device, concepts, fast):
    torch.manual_seed(0)
    module = ConceptAttention(width=16, query_dim=20, concepts=concepts, text_width=12)
    module.to(device, torch.float64)
    module.text_ME.copy_(normalize(torch.randn(concepts, 12).double(), dim=1))
    tokens, weights = torch.randn(3, 7, 16).to(module.key_DK), torch.randn(3, concepts).to(module.key_DK)
    results = []
    for score in (literal, fast):
        scores = score(module, tokens)
        results.append([scores, *torch.autograd.grad((scores * weights).sum(), list(module.parameters()))])
    torch.testing.assert_close(results[1], results[0], rtol=1e-9, atol=1e-12)


def test_the_loss_equals_equation_3():
    scores = torch.tensor([[0.9, 0.1, -0.3], [0.2, 0.4, 0.0]], dtype=torch.float64)
    positive = torch.tensor([[True, False, True], [False, True, False]])
    powers = (scores / 0.2).exp()
    expected = -((powers * positive).sum(1) / powers.sum(1)).log().mean()
    torch.testing.assert_close(contrastive_loss(scores, positive, 0.2), expected)
    assert contrastive_loss(scores.float(), positive, 1e-4).isfinite()
