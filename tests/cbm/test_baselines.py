"""For each baseline, what makes it that method."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from planted_tasks import fitted, planted
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import mahalanobis
from sklearn.linear_model import SGDClassifier
from torch.nn.functional import normalize

from cbm.banks import Bank
from cbm.errors import FitError
from cbm.evaluation.metrics import accuracy
from cbm.interface import Split, stacked
from cbm.methods.baselines import dcbm, dn_cbm, dot_cbm, hybrid_cbm, lf_cbm, lm4cv, pcbm, v2c_cbm
from cbm.planted import BANK, CLASSES, OWNED, WORDS
from cbm.rows.reading import Feed
from cbm.solvers import submodular, transport


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("classes", [4, 2])
def test_pcbm_is_scikit_learns_classifier_on_products_with_unit_texts(classes):
    config, task, held_out = planted("pcbm", noise=3.0, sparsity=0.01)
    train = Split(task.train.labels_N % classes, task.train.features)
    task = replace(task, classes=CLASSES[:classes], train=train, bank=Bank(BANK.concepts, ()))
    texts = normalize(stacked(task.text_vectors, BANK.concepts), dim=1)
    theirs = SGDClassifier("log_loss", penalty="elasticnet", alpha=0.01, l1_ratio=0.99, random_state=task.seed)
    scores = train.features.float() @ texts.T
    mean, scale = scores.mean(0), scores.var(0, correction=0).mean().sqrt()
    theirs.fit(((scores - mean) / scale).numpy(), train.labels_N)
    ours = fitted("pcbm", config, task).logits(held_out.features).argmax(1)
    assert ours.tolist() == theirs.predict(((held_out.features.float() @ texts.T - mean) / scale).numpy()).tolist()


@pytest.mark.parametrize("scale", [1 / 64, 64])
def test_pcbm_is_the_same_at_any_length_of_the_encoders_vectors(scale):
    config, task, held_out = planted("pcbm", noise=3.0, sparsity=0.01)
    scaled = replace(task, train=Split(task.train.labels_N, scale * task.train.features.float()))
    torch.testing.assert_close(
        fitted("pcbm", config, scaled).logits(scale * held_out.features.float()),
        fitted("pcbm", config, task).logits(held_out.features),
    )


def test_pcbm_learns_from_scores_that_are_too_many_for_memory(monkeypatch):
    monkeypatch.setattr(pcbm, "_MOST_SCORES", 200)
    config, task, held_out = planted("pcbm")
    model = fitted("pcbm", config, task)
    assert accuracy(model.logits(held_out.features).argmax(1), held_out.labels_N) > 0.95
    assert model.facts["converged"]
    assert not fitted("pcbm", config.model_copy(update={"max_passes": 2}), task).facts["converged"]


def test_pcbm_h_is_pcbm_but_for_a_residual_that_sees_what_the_concepts_miss():
    config, task, held_out = planted("pcbm-h", sparsity=0.025)
    task = replace(task, bank=Bank(("concept 4",), ()))
    base, hybrid = fitted("pcbm", config, task), fitted("pcbm-h", config, task)
    assert torch.equal(hybrid.head.weight[:, :1], base.head.weight)
    assert hybrid.facts["val_accuracy_without_residual"] < 0.8 and not hybrid.bottleneck
    assert accuracy(hybrid.logits(held_out.features).argmax(1), held_out.labels_N) > 0.9
    still = fitted("pcbm-h", config.model_copy(update={"learning_rate": 1e-30}), task)
    torch.testing.assert_close(still.logits(held_out.features), base.logits(held_out.features))


def test_lf_cbms_cubed_cosine_is_the_papers_and_it_drops_what_it_cannot_imitate():
    ours, theirs = random(30, 3), 0.2 + 1e-3 * random(30, 3, seed=1)
    for concept, found in enumerate(lf_cbm.cubed_cosines(ours, theirs)):
        one, other = (((column - column.mean()) ** 3).numpy() for column in (ours[:, concept], theirs[:, concept]))
        assert found == pytest.approx(one @ other / np.linalg.norm(one) / np.linalg.norm(other))
    config, task, _ = planted("lf-cbm", activation_threshold=-1.0)
    noise = random(100, 1).half()

    def widened(split):
        return replace(split, scorer_NE=torch.cat([split.scorer_NE, noise[: len(split.labels_N)]], 1))

    vectors = {text: torch.cat([vector, torch.zeros(1)]) for text, vector in task.scorer_text_vectors.items()}
    vectors["concept 7"] = torch.eye(17)[-1]
    task = replace(task, train=widened(task.train), val=widened(task.val), scorer_text_vectors=vectors)
    assert set(BANK.concepts) - set(fitted("lf-cbm", config, task).concepts) == {"concept 7"}
    with pytest.raises(FitError, match="no concept is kept: activation_threshold is 1"):
        fitted("lf-cbm", config.model_copy(update={"activation_threshold": 1.0}), task)


@pytest.mark.parametrize("seed", range(5))
def test_labos_greedy_choice_is_the_brute_force_one(seed):
    worth, texts = 0.3 * random(9, seed=seed).abs(), normalize(random(9, 4, seed=seed + 9).abs(), dim=1)
    similarity = texts @ texts.T

    def value(chosen):
        return sum(worth[j] for j in chosen) + sum(max(similarity[i, j] for j in chosen) for i in range(9))

    expected = []
    for _ in range(4):
        expected.append(max(set(range(9)) - set(expected), key=lambda j: value([*expected, j])))
    assert submodular.greedy(worth, similarity, 4) == expected
    assert value(expected) >= (1 - 1 / math.e) * max(map(value, itertools.combinations(range(9), 4)))


def test_labo_prefers_concepts_of_one_class_and_mixes_them_with_positive_weights():
    similarity = random(5, 3).abs()
    joint = [[similarity[j, c] / (3 * similarity[:, c].sum()) for c in range(3)] for j in range(5)]
    expected = [sum(n * math.log(3 * n / sum(row)) for n in row) for row in np.array(joint)]
    assert submodular.discriminability(similarity, torch.eye(3).double()).tolist() == pytest.approx(expected)
    assert submodular.discriminability(-similarity, torch.eye(3).double()).isfinite().all()
    config, task, _ = planted("labo")
    model = fitted("labo", config, task)
    assert submodular.choose(task, 50, 1e7, 1)[1].bincount().tolist() == [3, 2, 2, 1]
    assert model.head.weight.min() > 0 and not model.head.bias.any()
    assert model.head.weight.sum(1).tolist() == pytest.approx([100] * 4)
    assert len(fitted("labo", config.model_copy(update={"per_class": 1}), task).concepts) == 4


@pytest.mark.parametrize("name", ["labo", "hybrid-cbm"])
def test_a_text_that_one_class_chose_belongs_to_all_that_list_it(name):
    model = fitted(name, *planted(name, epochs=10)[:2])
    owned = [{int(model.concepts[n][-1]) for n in range(8) if row[n]} for row in model.membership_CM]
    assert owned == [set(OWNED[label]) for label in range(4)]


def test_every_copy_of_a_word_that_v2c_cbm_repeats_has_the_same_owners():
    model = fitted("v2c-cbm", *planted("v2c-cbm", epochs=10)[:2])
    first = [model.concepts.index(word) for word in model.concepts]
    assert len(set(first)) < len(first)
    assert torch.equal(model.membership_CM, model.membership_CM[:, first])
    assert model.membership_CM.sum(0).tolist() == list(map(model.concepts.count, model.concepts))


def test_lf_cbms_scores_are_standardised():
    config, task, _ = planted("lf-cbm")
    deviations, means = torch.std_mean(fitted("lf-cbm", config, task).scores(task.train.features.float()), 0, False)
    assert means.abs().max() < 1e-4 and (deviations - 1).abs().max() < 1e-4


def test_lm4cv_ends_on_distinct_attributes_of_the_pool():
    pool, vectors = random(200, 3), random(4, 3, seed=1)
    precision = np.linalg.inv(np.cov(pool.T.numpy()))
    expected = [mahalanobis(vector, pool.mean(0), precision) ** 2 for vector in vectors]
    assert lm4cv.mahalanobis(pool)(vectors).tolist() == pytest.approx(expected, rel=5e-3)
    assert lm4cv.mahalanobis(normalize(random(10, 512)))(normalize(random(4, 512, seed=1))).max() < 1000
    assert lm4cv.assign(torch.tensor([[1.0, 0.2, 0.1], [1, 0.1, 0.2], [1, 0, 0]]), torch.eye(3)) == [0, 2, 1]
    config, task, _ = planted("lm4cv", attributes=6)
    model = fitted("lm4cv", config, task)
    assert len(set(model.concepts)) == 6
    torch.testing.assert_close(normalize(model.fixed_ME), normalize(stacked(task.text_vectors, model.concepts)))


def test_res_cbm_adds_words_to_the_bank_and_keeps_no_free_vector():
    config, task, held_out = planted("res-cbm")
    model = fitted("res-cbm", config, task)
    assert model.concepts[:8] == BANK.concepts
    assert len(set(model.concepts[8:]) & set(WORDS)) == len(model.concepts[8:]) == 2
    torch.testing.assert_close(model.fixed_ME, normalize(stacked(task.text_vectors, model.concepts)))
    deviations, means = torch.std_mean(model.scores(held_out.features.float()), dim=1, correction=0)
    assert means.abs().max() < 1e-5 and (deviations - 1).abs().max() < 1e-4


def test_hybrid_cbms_discrimination_is_the_papers_sum():
    drawn, names, images, labels = random(3, 5), random(3, 5, seed=1), random(4, 5, seed=2), torch.tensor([0, 2, 2, 1])
    pull = -np.mean([v @ drawn[y] for v, y in zip(images, labels, strict=True)])
    pull += 2 * np.mean([abs(0.85 - names[c] @ drawn[c]) for c in range(3)])
    push = np.mean([v @ drawn[c] for v, y in zip(images, labels, strict=True) for c in range(3) if c != y])
    push += 2 * np.mean([names[c] @ drawn[d] for c, d in itertools.permutations(range(3), 2)])
    config = hybrid_cbm.HybridCbmConfig(name_weight=2, push_weight=0.1)
    assert hybrid_cbm.discrimination(config, drawn, names, images, labels) == pytest.approx(pull + 0.1 * push)


def test_hybrid_cbm_marks_its_learned_vectors_and_can_match_coat_cbms_size():
    config, task, _ = planted("hybrid-cbm", dynamic_per_class=1)
    model = fitted("hybrid-cbm", config, task)
    assert [name.startswith("≈ ") for name in model.concepts] == [False] * 8 + [True] * 4
    assert model.caveat.startswith("33% of its concepts are learned")
    matched = fitted("hybrid-cbm", config.model_copy(update={"match_query_dim": 16, "epochs": 1}), task)
    ours, theirs = (
        sum(weight.numel() for weight in one.parameters())
        for one in (matched, fitted("coat-cbm", *planted("coat-cbm", epochs=1)[:2]))
    )
    assert matched.facts["coat_parameters"] == theirs
    assert abs(ours - theirs) <= 4 * (16 + 4) / 2


def test_transport_meets_its_marginals_and_nears_the_exact_cost():
    cost, rows, columns = random(2, 5, 3).sigmoid(), random(2, 5, seed=1).softmax(1), random(3, seed=2).softmax(0)
    moved = transport.plan(cost, rows, columns, 0.1, 300)
    torch.testing.assert_close((moved.sum(2), moved.sum(1)), (rows, columns.expand(2, 3)))
    logs = moved.log() + cost / 0.1  # The optimum is a product of a row's and a column's factor.
    torch.testing.assert_close(logs - logs[:, :1], (logs[:, :, :1] - logs[:, :1, :1]).expand(-1, -1, 3))
    one, other = random(20, 8), 1 + random(20, 8, seed=1)
    costs = torch.cdist(one, other).square() / 2
    assert float(transport.divergence(one, other, 0.1)) == pytest.approx(
        float(costs[linear_sum_assignment(costs)].mean()), rel=0.05
    )
    assert transport.divergence(one, one, 0.1) == 0


def test_dn_cbm_finds_sparse_units_in_the_pool_and_names_each_by_its_decoder():
    config, task, _ = planted(
        "dn-cbm", autoencoder_sparsity=0.03, autoencoder_learning_rate=0.02, autoencoder_epochs=60
    )
    task = replace(task, pool_NE=task.regions_NRE.flatten(0, 1))
    coder, model = dn_cbm._autoencoder(config, task, task.pool_NE), fitted("dn-cbm", config, task)
    units, errors = coder(task.pool_NE)
    assert (units > 0).float().mean() < 0.3 and errors.square().mean() < 0.1 * task.pool_NE.var(0).mean()
    torch.testing.assert_close(model.scores(task.pool_NE), units, atol=1e-4, rtol=1e-4)
    nearest = (coder.directions_ME @ normalize(stacked(task.text_vectors, WORDS)).T).argmax(1)
    assert model.concepts == tuple(f"≈ {WORDS[index]}" for index in nearest)
    assert model.caveat is None
    assert "a variant" in fitted("dn-cbm", config, replace(task, pool_NE=None)).caveat
    coder.encoder.bias.data[0], coder.fired_M[:] = -100, torch.arange(32) > 0
    coder.revive(task.pool_NE, 0)
    assert coder(task.pool_NE)[0][:, 0].any()


def test_v2c_cbms_concepts_are_the_words_that_each_classs_nearest_images_vote_for():
    pool, guides, words = random(40, 6).float(), random(3, 6, seed=1).float(), random(15, 6, seed=2).float()
    config = v2c_cbm.V2cCbmConfig(voters=7, votes=2, per_class=4)
    for guide, found in zip(guides, v2c_cbm.tally(config, Feed(pool, pool.device), guides, words), strict=True):
        voters = sorted(pool, key=lambda image: -(image @ guide) / image.norm())[:7]
        votes = [word for image in voters for word in (words @ image).argsort()[-2:].tolist()]
        assert found.tolist() == sorted(set(votes), key=lambda word: (-votes.count(word), word))[:4]


def test_dot_cbm_sends_each_concept_the_patch_that_shows_it():
    rows = normalize(random(2, 7, 4), dim=2)
    expected = np.mean([(image[i] @ image[j]) ** 2 for image in rows for i, j in itertools.permutations(range(7), 2)])
    assert dot_cbm.overlap(rows) == pytest.approx(expected)
    config, task, held_out = planted("dot-cbm", noise=0.1)
    model = dot_cbm._initial_model(config, task, BANK)
    assert model.shares_M.tolist() == pytest.approx([n / 300 for n in (60, 40, 20, 40, 20, 60, 20, 40)])
    tokens = held_out.features[:1].float()
    tokens[:, 0] = 0  # Every patch is then as salient as any other.
    received = model.attention(tokens, torch.tensor([BANK.concepts.index(f"concept {c}") for c in OWNED[0]]))[0]
    assert received.argmax(0).tolist() == [1, 2, 3]
    assert received.sum(0).tolist() == pytest.approx([1] * 3)


def test_vlg_cbm_learns_what_the_detector_saw_and_drops_what_it_never_did():
    config, task, held_out = planted("vlg-cbm")
    for split in (task.train, task.val):
        split.detections_NW[split.labels_N == 3, 2] = 0.1
        split.detections_NW[split.labels_N == 1, 0] = 0.1
    model = fitted("vlg-cbm", config, task)
    assert set(BANK.concepts) - set(model.concepts) == {"concept 7"}
    shown = model.scores(held_out.features.float())[:, model.concepts.index("concept 1")] > 0
    assert torch.equal(shown, held_out.labels_N == 0)


def test_vlg_cbms_threshold_follows_a_detector_whose_scores_are_low():
    config, task, _ = planted("vlg-cbm", epochs=1)
    for split in (task.train, task.val):
        split.detections_NW.copy_(torch.tensor([0.0, 0.02, 0.03]))
    task.train.detections_NW[:49, 1] = 0.01
    assert 0.0199 < fitted("vlg-cbm", config, task).facts["box_threshold"] < 0.02
    with pytest.raises(FitError, match=r"none above box_threshold, 0\.15\. Lower it"):
        fitted("vlg-cbm", config.model_copy(update={"box_threshold": 0.15}), task)


def test_v2c_cbms_head_reads_texts_at_their_own_length_as_labos_does():
    config, task, _ = planted("v2c-cbm", epochs=10)
    model = fitted("v2c-cbm", config, task)
    assert torch.equal(model.fixed_ME, stacked(task.text_vectors, model.concepts))


def test_dcbms_concepts_are_the_regions_nearest_to_their_clusters_medians():
    crops = torch.tensor([[1.0, 0], [2, 0.25], [500, 1], [100, 100], [100, 101], [100, 109], [100, 109]])
    assert sorted(dcbm.prototypes(crops, 2, seed=0).tolist()) == [[2, 0.25], [100, 101]]
    assert len(dcbm.prototypes(crops, 2048, seed=0)) == 6
    config, task, held_out = planted("dcbm", noise=0.1)
    model = fitted("dcbm", config, task)
    assert sorted(model.concepts) == [f"≈ {word}" for word in WORDS[:8]]
    regions = task.regions_NRE.flatten(0, 1)
    own = regions[(model.fixed_ME @ normalize(regions).T).argmax(1)]
    torch.testing.assert_close(model.fixed_ME, own / own.square().sum(1, keepdim=True))
    assert model.scores(held_out.features.float()).sum(1).tolist() == pytest.approx([1] * 50)
