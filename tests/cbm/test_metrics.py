import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from torch.nn.functional import cosine_similarity

from cbm import concept_efficient_accuracy, fit_elastic_net
from cbm.evaluation.anec import anec, sparse_heads
from cbm.evaluation.metrics import clip_score, concept_precisions, effective_concepts
from cbm.evaluation.predicted import Predicted
from cbm.interface import Model, Split


@pytest.mark.parametrize(
    ("accuracy", "concepts", "classes", "published"),
    [(0.898, 60, 10, 0.685), (0.721, 585, 100, 0.536), (0.875, 500, 10, 0.601), (0.731, 8192, 1000, 0.52)],
)
def test_cea_reproduces_the_papers_table_2(accuracy, concepts, classes, published):
    assert concept_efficient_accuracy(accuracy, concepts=concepts, classes=classes) == pytest.approx(
        published, abs=6e-4
    )


def test_cea_is_defined_for_two_classes_and_never_exceeds_accuracy():
    assert concept_efficient_accuracy(0.8, concepts=4, classes=2) == pytest.approx(0.8 / 2**0.25)
    assert concept_efficient_accuracy(0.8, concepts=1, classes=100) == 0.8


def test_cea_refuses_a_percentage():
    with pytest.raises(ValueError, match="fraction"):
        concept_efficient_accuracy(89.8, concepts=60, classes=10)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_balanced_accuracy_equals_scikit_learns_when_a_class_has_no_image():
    chance = np.random.RandomState(0)
    labels, predictions = chance.choice([0, 1, 3], 200, p=[0.7, 0.2, 0.1]), chance.randint(5, size=200)
    ours = Predicted(np.array(labels), np.array(predictions)).balanced_accuracy
    assert ours == pytest.approx(balanced_accuracy_score(labels, predictions))


def test_nec_counts_the_weights_of_a_class():
    assert effective_concepts(torch.tensor([[0.5, -0.1, 1e-6], [0.0, 2.0, 0.0]])) == 1.5


def test_concept_precision_by_hand(device):
    scores = torch.tensor([[4, 3, 2, 1], [1, 2, 3, 4], [5, 1, 1, 1], [1, 1, 1, 1], [1, 2, 3, 4]], device=device)
    owned = torch.tensor([[1, 0, 1, 0], [0, 1, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]], device=device)
    assert concept_precisions(scores.float(), owned.bool()).tolist() == pytest.approx(
        [1 / 2, 1, (1 + 1 / 3) / 2, 1 / 4]
    )


def test_clip_score_is_a_mean_over_classes_of_a_mean_over_pairs():
    torch.manual_seed(0)
    images, texts, labels = torch.randn(9, 6) + 1, 3 * torch.randn(4, 6) + 3, torch.tensor([0] * 5 + [1] * 2 + [2] * 2)
    owned = torch.tensor([[1, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0], [1, 0, 0, 1]]).bool()
    by_class = [cosine_similarity(images[labels == c, None], texts[None, owned[c]], dim=2).mean() for c in (0, 1)]
    assert clip_score(images, labels, texts, owned) == pytest.approx(float(sum(by_class) / 2), abs=1e-6)


def spread_evidence(count, concepts, seed):
    """Every concept says a little about the class, so each further one adds accuracy."""
    labels = torch.arange(count) % 4
    means = 0.25 * torch.randn(4, concepts, generator=torch.Generator().manual_seed(0))
    return means[labels] + torch.randn(count, concepts, generator=torch.Generator().manual_seed(seed)), labels


def test_anecs_head_is_the_first_that_is_dense_enough_cut_to_size():
    scores, labels = spread_evidence(800, 60, seed=1)
    scores = (scores - scores.mean(0)) / scores.std(0)
    heads = sparse_heads(scores, labels)
    assert [effective_concepts(weight) for weight, _ in heads] == [5, 10, 15, 20, 25, 30]
    cold = (fit_elastic_net(scores, labels, sparsity=0.1 * 2 ** (-step / 10)) for step in range(150))
    first = next(layer.weight for layer in cold if effective_concepts(layer.weight) >= 10)
    kept = heads[1][0] != 0
    torch.testing.assert_close(heads[1][0][kept], first[kept], atol=5e-3, rtol=0)
    assert first[~kept].abs().max() <= first[kept].abs().min() + 5e-3


def test_anec_rises_with_concepts_whatever_their_scale_and_copes_with_too_few(device):
    (train, labels), (test, truth) = spread_evidence(800, 60, seed=1), spread_evidence(2000, 60, seed=2)

    def measure(width, scale):
        model = Model(width, 4).to(device)
        return anec(model, Split(labels, scale * train[:, :width] + 3), Split(truth, scale * test[:, :width] + 3))

    found = measure(60, 1)
    assert 0.4 < found["anec_5"] < found["anec_30"] - 0.05
    assert found["anec_avg"] == pytest.approx(np.mean([found[f"anec_{k}"] for k in range(5, 35, 5)]))
    assert measure(60, 0.01) == pytest.approx(found, abs=0.005)
    assert len(set(measure(3, 1).values())) == 1
