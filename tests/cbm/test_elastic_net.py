import numpy as np
import pytest
import torch
from planted_tasks import objective
from sklearn.linear_model import LogisticRegression

import cbm


@pytest.fixture
def data():
    """Columns of unequal mean and scale, which the solver must take as they are."""
    chance = torch.Generator().manual_seed(0)
    labels = torch.arange(200) % 4
    scores = torch.randn(4, 12, generator=chance)[labels] + 1.5 * torch.randn(200, 12, generator=chance)
    return scores * torch.linspace(0.3, 3, 12) + 1, labels


@pytest.mark.parametrize(("sparsity", "l1_ratio"), [(0.03, 0.99), (0.003, 0.5), (0.01, 1.0), (0.01, 0.0)])
def test_it_reaches_the_optimum_of_an_independent_solver(data, device, sparsity, l1_ratio):
    scores, labels = data
    ours = cbm.fit_elastic_net(scores.to(device), labels, sparsity=sparsity, l1_ratio=l1_ratio)
    theirs = LogisticRegression(C=1 / (sparsity * 200), l1_ratio=l1_ratio, solver="saga", tol=1e-8, max_iter=50_000)
    theirs.fit(scores.double().numpy(), labels.numpy())
    assert ours.converged
    assert objective(ours.weight, ours.bias, *data, sparsity, l1_ratio) == pytest.approx(
        objective(theirs.coef_, theirs.intercept_, *data, sparsity, l1_ratio), rel=2e-4
    )


def test_it_reaches_the_reference_optimum(reference, device):
    data = np.load(reference / "oracles/elastic_net.npz")
    scores, labels = torch.from_numpy(data["scores"]), torch.from_numpy(data["labels"]).long()
    layer = cbm.fit_elastic_net(scores.to(device), labels, sparsity=7e-4)
    assert layer.converged
    assert objective(layer.weight, layer.bias, scores, labels, 7e-4) == pytest.approx(0.39429, rel=1e-3)
    assert int(layer.weight.count_nonzero()) / 100 == pytest.approx(4.5, abs=0.2)


def test_a_warm_start_saves_passes_and_ends_at_the_same_optimum(data):
    cold, near = (cbm.fit_elastic_net(*data, sparsity=sparsity) for sparsity in (0.01, 0.011))
    warm = cbm.fit_elastic_net(*data, sparsity=0.01, start=(near.weight, near.bias))
    assert warm.passes < cold.passes
    assert objective(warm.weight, warm.bias, *data, 0.01) == pytest.approx(
        objective(cold.weight, cold.bias, *data, 0.01), rel=2e-4
    )


def test_a_solver_that_is_cut_short_says_so(data):
    assert not cbm.fit_elastic_net(*data, sparsity=1e-3, max_passes=2).converged


def test_a_constant_score_gets_no_weight(data):
    scores, labels = data
    scores[:, 3] = 0.7
    layer = cbm.fit_elastic_net(scores, labels, sparsity=0.01)
    assert layer.converged
    assert not layer.weight[:, 3].any()


def test_scores_that_are_not_numbers_are_refused(data):
    scores, labels = data
    scores[0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        cbm.fit_elastic_net(scores, labels, sparsity=0.01)
