import json

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import cbm
from cbm.config import Quantile
from cbm.methods.ps_cbm.selection import concept_labels, measure_affinities, select


def problem(seed):
    """Embeddings that crowd around one direction, as CLIP's do, with some texts listed twice."""
    chance = torch.Generator().manual_seed(seed)
    images = torch.randn(60, 8, generator=chance) + 1
    texts = (torch.randn(25, 8, generator=chance) + 1)[torch.randint(25, (40,), generator=chance)]
    return images, torch.arange(60) % 5, texts, torch.arange(40) % 5


def literal(images, labels, texts, owners, confidence, merge, most):
    affinity = normalize(images.double(), dim=1) @ normalize(texts.double(), dim=1).T
    own = [affinity[labels == owner, entry] for entry, owner in enumerate(owners)]
    left = [entry for entry in range(len(texts)) if own[entry].topk(4).values.mean() >= confidence]
    correlation = normalize(affinity, dim=0).T @ normalize(affinity, dim=0)
    classes = {}
    while left:
        groups = {j: [i for i in left if i == j or correlation[i, j] >= merge] for j in left}
        leader = max(left, key=lambda j: len(groups[j]))
        classes[leader] = sorted({int(owners[i]) for i in groups[leader]})
        left = [entry for entry in left if entry not in groups[leader]]
    kept = [entry for entry in classes if len(classes[entry]) > 1]
    for label in range(5):
        exclusive = [entry for entry in classes if classes[entry] == [label]]
        kept += sorted(exclusive, key=lambda entry: -own[entry].mean())[:most]
    return {entry: classes[entry] for entry in sorted(kept)}


def owners_by_entry(selection):
    owners = [column.nonzero()[:, 0].tolist() for column in selection.membership.T]
    return dict(zip(selection.kept.tolist(), owners, strict=True))


@pytest.mark.parametrize("seed", range(60))
def test_selection_equals_a_literal_algorithm_1(seed):
    confidence, merge, most = [0.3, 0.7, 0.8][seed % 3], [0.9, 0.96, 0.99, 0.9999][seed % 4], seed % 5
    found = cbm.select_concepts(
        *problem(seed), confidence_threshold=confidence, merge_threshold=merge, max_exclusive=most
    )
    assert list(owners_by_entry(found).items()) == list(literal(*problem(seed), confidence, merge, most).items())


@pytest.mark.parametrize("case", range(7))
def test_selection_and_labels_equal_the_authors(reference, case):
    data = {name: torch.from_numpy(array) for name, array in np.load(reference / "oracles/selection.npz").items()}
    expected = json.loads((reference / "oracles/selection.json").read_text())[case]
    settings = {name: expected[name] for name in ("confidence_threshold", "merge_threshold", "max_exclusive")}
    found = cbm.select_concepts(**data, **settings)
    assert list(owners_by_entry(found).items()) == list(zip(expected["kept"], expected["classes"], strict=True))
    labels = concept_labels(
        data["image_embeddings"],
        found.membership[data["labels"]],
        data["text_embeddings"][found.kept],
        found.confidence_threshold,
    )
    assert labels.sum() == expected["positive_labels"]


@pytest.mark.parametrize("seed", range(5))
def test_independent_and_global_sharing(seed):
    images, labels, texts, owners = problem(seed)
    settings = {"confidence_threshold": 0.7, "merge_threshold": 0.96, "max_exclusive": 2}
    partial, alone, shared = (
        cbm.select_concepts(images, labels, texts, owners, **settings, sharing=sharing)
        for sharing in ("partial", "independent", "global")
    )
    # No correlation reaches 2, so the literal algorithm merges nothing.
    assert owners_by_entry(alone) == literal(images, labels, texts, owners, 0.7, 2, 2)
    assert (partial.membership.sum(0) > 1).any()
    assert owners_by_entry(shared) == {entry: [0, 1, 2, 3, 4] for entry in partial.kept.tolist()}


def test_a_share_of_the_images_changes_the_correlations_and_not_the_filter():
    images, labels, texts, owners = problem(0)
    marked = torch.arange(60) < 20
    some, whole = (measure_affinities(images, labels, texts, owners, merging) for merging in (marked, None))
    torch.testing.assert_close(some.gram_EE, measure_affinities(images[:20], labels[:20], texts, owners).gram_EE)
    assert torch.equal(some.top_M, whole.top_M)


def test_a_merge_threshold_of_one_merges_exactly_the_repeats():
    images, labels, texts, owners = problem(0)
    found = cbm.select_concepts(
        images, labels, texts, owners, confidence_threshold=-1, merge_threshold=1, max_exclusive=40
    )
    assert len(found.kept) == len(texts.unique(dim=0))


def test_embeddings_straight_from_a_model_select_as_detached_ones_do():
    images, labels, texts, owners = problem(0)
    settings = {"confidence_threshold": 0.5, "merge_threshold": 0.9, "max_exclusive": 3}
    plain = cbm.select_concepts(images, labels, texts, owners, **settings)
    tracked = cbm.select_concepts(images.requires_grad_(), labels, texts.requires_grad_(), owners, **settings)
    assert owners_by_entry(tracked) == owners_by_entry(plain) != {}


def test_quantiles_come_to_raw_thresholds_that_select_alike():
    images, labels, texts, owners = problem(1)
    affinities = measure_affinities(images, labels, texts, owners)
    adapted = select(affinities, texts, owners, 5, Quantile(quantile=0.25), Quantile(quantile=0.5), 3)
    raw = select(affinities, texts, owners, 5, adapted.confidence_threshold, adapted.merge_threshold, 3)
    assert owners_by_entry(raw) == owners_by_entry(adapted)
    owned = labels[:, None] == owners
    assert concept_labels(images, owned, texts, adapted.confidence_threshold).sum() == 0.75 * owned.sum()
    kept = [len(select(affinities, texts, owners, 5, -1.0, Quantile(quantile=q), 40).kept) for q in (0, 0.5, 1)]
    assert kept[0] < kept[1] < kept[2]


def test_nothing_passes_an_unreachable_filter():
    found = cbm.select_concepts(*problem(0), confidence_threshold=1, merge_threshold=0.9, max_exclusive=3)
    assert found.membership.shape == (5, 0)


def test_mismatched_shapes_are_refused():
    images, labels, texts, owners = problem(0)
    with pytest.raises(ValueError, match="expected shapes"):
        cbm.select_concepts(
            images, labels[1:], texts, owners, confidence_threshold=0, merge_threshold=1, max_exclusive=1
        )


def test_labels_are_the_same_where_classes_own_few_concepts():
    torch.manual_seed(0)
    images, texts, owned = torch.randn(50, 8), torch.randn(900, 8), torch.rand(50, 900) < 0.005
    expected = owned & (normalize(images.double(), dim=1) @ normalize(texts.double(), dim=1).T >= 0.1)
    assert 0 < expected.sum() < owned.sum()
    assert torch.equal(concept_labels(images, owned, texts, 0.1), expected)
