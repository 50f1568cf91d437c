import math

import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from cbm.methods.coat_cbm.adapter import ConceptAdapter
from cbm.methods.coat_cbm.attention import ConceptAttention, by_gram, by_pooling, group_concepts
from cbm.methods.coat_cbm.losses import ConceptLoss


def literal(module, tokens):
    queries = module.queries_GK if module.group_M is None else module.queries_GK[module.group_M]
    keys, values = tokens @ module.key_DK, tokens @ module.value_DE
    attention = (keys @ queries.T / math.sqrt(keys.shape[2])).softmax(1)
    return cosine_similarity(attention.mT @ values, module.text_ME[None], dim=2)


def in_order(order):
    return lambda module, tokens: order(tokens, module.value_DE)(
        (tokens @ module.probes_DG()).softmax(1), module.text_ME, module.group_M
    )


def in_chunks(module, tokens):
    module.chunk_values = 150
    return module(tokens)


def literal_loss(name, scores, positive, bias):
    powers = (scores / 0.2).exp()
    if name == "contrastive":
        return -((powers * positive).sum(1) / powers.sum(1)).log().mean()
    if name == "per-positive":
        return torch.stack([-(p[own] / p.sum()).log().mean() for p, own in zip(powers, positive, strict=True)]).mean()
    chance = (scores / 0.2 + bias).sigmoid()
    return -torch.where(positive, chance, 1 - chance).log().mean()


@pytest.mark.parametrize("name", ["contrastive", "per-positive", "bce"])
@pytest.mark.parametrize(("concepts", "queries"), [(3, 3), (90, 90), (90, 7), (90, 1)])
@pytest.mark.parametrize("fast", [in_order(by_pooling), in_order(by_gram), in_chunks, ConceptAttention.__call__])
def test_scores_losses_and_gradients_equal_equations_1_to_3(device, name, concepts, queries, fast):
    torch.manual_seed(0)
    module = ConceptAttention(width=16, query_dim=20, concepts=concepts, text_width=12, queries=queries)
    module.to(device, torch.float64)
    module.text_ME.copy_(normalize(torch.randn(concepts, 12).double(), dim=1))
    if queries < concepts:
        module.group_M.copy_(torch.randint(queries, (concepts,)))
    tokens, labels = torch.randn(4, 7, 16).to(module.key_DK), torch.tensor([0, 1, 2, 1], device=device)
    positive = (torch.eye(3, concepts) + (torch.rand(3, concepts) < 0.2)).bool().to(device)
    loss = ConceptLoss(name, 0.2, positive).double()

    def outcome(scores, value):
        return [scores, value, *torch.autograd.grad(value, list(module.parameters()))]

    ours, theirs = fast(module, tokens), literal(module, tokens)
    torch.testing.assert_close(
        outcome(ours, loss(ours, labels)),
        outcome(theirs, literal_loss(name, theirs, positive[labels], loss.bias)),
        rtol=1e-9,
        atol=1e-12,
    )


@pytest.mark.parametrize("name", ["contrastive", "per-positive", "bce"])
def test_a_tiny_temperature_overflows_no_loss(name):
    positive = torch.tensor([[True, False, True], [False, True, False]])
    assert ConceptLoss(name, 1e-4, positive)(torch.tensor([[0.9, 0.1, -0.3]]), torch.tensor([1])).isfinite()


def test_similar_texts_share_a_query():
    torch.manual_seed(0)
    texts = normalize(torch.eye(3, 8).repeat(4, 1) + 0.05 * torch.randn(12, 8), dim=1)
    groups = group_concepts(texts, 3, seed=0)
    assert sorted(groups[:3].tolist()) == [0, 1, 2]
    assert torch.equal(groups, groups[:3].repeat(4))


def test_the_adapter_scores_a_fifth_of_its_output_mixed_with_the_embedding():
    adapter, embeddings = ConceptAdapter(concepts=5, text_width=8), torch.randn(3, 8)
    adapter.text_ME.copy_(normalize(torch.randn(5, 8), dim=1))
    mixed = 0.2 * ((embeddings @ adapter.layers[0].weight.T).relu() @ adapter.layers[2].weight.T).relu()
    expected = cosine_similarity((mixed + 0.8 * embeddings)[:, None], adapter.text_ME[None], dim=2)
    torch.testing.assert_close(adapter(embeddings), expected)
