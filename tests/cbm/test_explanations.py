import pytest
import torch
from planted_tasks import fitted, planted

from cbm.evaluation import explanations
from cbm.evaluation.explanations import concept_levels, contributions, corrected_accuracies
from cbm.evaluation.outcomes import evaluate
from cbm.interface import Model, Split
from cbm.methods import METHODS

BOTTLENECKS = [name for name, method in METHODS.items() if method.model.bottleneck]


def plain_model(owners):
    model = Model(len(owners[0]), len(owners), [f"c{n}" for n in range(len(owners[0]))])
    model.membership_CM.copy_(torch.tensor(owners))
    return model


def test_levels_are_medians_by_owner_and_percentiles_where_all_classes_own():
    scores, labels = torch.arange(101.0)[:, None].repeat(1, 2), (torch.arange(101) > 20).long()
    levels = concept_levels(plain_model([[1, 1], [0, 1]]), Split(labels, scores))
    assert (levels.on_M.tolist(), levels.off_M.tolist(), levels.mean_M.tolist()) == ([10, 95], [60.5, 5], [50, 50])


def test_levels_of_too_many_images_come_from_some_of_every_class(monkeypatch):
    monkeypatch.setattr(explanations, "_MOST_SAMPLED_SCORES", 40)
    labels = (torch.arange(1000) == 777).long()
    levels = concept_levels(plain_model([[1, 0], [0, 1]]), Split(labels, torch.eye(2)[labels] * 3))
    assert (levels.on_M.tolist(), levels.off_M.tolist()) == ([3, 3], [0, 0])


def test_corrections_start_with_the_most_wrong_concept():
    model = plain_model([[1, 0, 0], [0, 1, 1]])
    model.set_head(torch.tensor([[0.0, 0, 0], [0, 1, 0]]), torch.tensor([0.5, 0]), torch.zeros(3), torch.ones(3))
    levels = explanations.Levels(torch.zeros(3), torch.ones(3), torch.ones(3), torch.zeros(3))
    # Only the middle concept decides. It is the most wrong of the first image, and the least of the second.
    test = Split(torch.tensor([1, 1]), torch.tensor([[0.1, 0.0, 0.9], [0.9, 0.4, 0.0]]))
    assert corrected_accuracies(model, levels, test) == [(0, 0), (1, 0.5), (2, 0.5), (3, 1)]


@pytest.mark.parametrize("name", BOTTLENECKS)
def test_a_bottleneck_explains_exactly_and_heeds_corrections(name, device):
    config, task, held_out = planted(name, device, noise=1.5)
    model = fitted(name, config, task).requires_grad_(False)
    levels, scores = concept_levels(model, task.train), model.scores(held_out.features[:1].float().to(device))[0]
    for label, logit in enumerate(model.head.double()(scores.double()).tolist()):
        parts, bias = contributions(model, levels, scores, label)
        assert float(parts.sum()) + bias == pytest.approx(logit, abs=1e-10)
    curve = corrected_accuracies(model.float(), levels, held_out)
    assert curve[0] == (0, evaluate(model, held_out, "t").accuracy)
    # Only these are trained to score a concept by which classes own it.
    if name in ("ps-cbm", "coat-cbm", "dot-cbm", "vlg-cbm"):
        assert curve[0][1] < curve[-1][1] == 1
