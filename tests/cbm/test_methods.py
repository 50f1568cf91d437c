"""One contract for every method, on generated features with planted concepts."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache

import pytest
import torch
from planted_tasks import CPU, Memory, fitted, planted
from safetensors.torch import load, save
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import pad

from cbm.errors import FitError
from cbm.evaluation.explanations import concept_levels, contributions
from cbm.evaluation.metric_table import measure
from cbm.evaluation.metrics import accuracy
from cbm.evaluation.outcomes import evaluate
from cbm.interface import Checkpoints, Split
from cbm.methods import METHODS
from cbm.methods.coat_cbm import method as coat_cbm
from cbm.methods.ps_cbm import method as ps_cbm
from cbm.planted import BANK, OWNED
from cbm.rows import reading as rows
from cbm.testing import check_method

EVERY = [
    # LaBo's factor of 100 stops it at the first weights that fit the training images, with no margin for noise.
    *((name, {"noise": 0.25} if name == "labo" else {}) for name in METHODS),
    *(("ps-cbm", {"sharing": sharing}) for sharing in ("independent", "global")),
    *(("ps-cbm", {"layers": layers}) for layers in (1, 3)),
    ("ps-cbm", {"features": "embedding", "merge_share": 0.2}),
    *(("coat-cbm", {"concept_loss": loss}) for loss in ("per-positive", "bce", "none")),
    ("coat-cbm", {"query_ratio": 0.25}),
    ("coat-cbm", {"features": "values"}),
    ("grounded-cbm", {"grounding_rounds": 0, "membership_weight": 0}),
    ("coat-cbm", {"module": "adapter"}),
    ("coat-cbm", {"module": "lora"}),
    *(("supervised-cbm", {"form": form}) for form in ("independent", "joint")),
    ("v2c-cbm", {"guide": "names"}),
]


@cache
def usual_fit(name, device, **settings):
    """A planted task with its config, held-out images and fitted model. Tests share these, and change none."""
    config, task, held_out = planted(name, device, **settings)
    return config, task, held_out, fitted(name, config, task).requires_grad_(False)


@pytest.mark.parametrize(("name", "settings"), EVERY, ids=str)
def test_it_learns_the_planted_classes_repeats_under_a_seed_and_survives_saving(name, settings, device):
    config, task, held_out, model = usual_fit(name, device, **settings)
    score = accuracy(model.logits(held_out.features).argmax(1), held_out.labels_N)
    assert score == 0.4 if name == "majority" else score >= 0.95
    torch.rand(5)
    assert torch.equal(fitted(name, config, task).logits(held_out.features), model.logits(held_out.features))
    loaded = METHODS[name].model(**json.loads(json.dumps(model.arguments)))
    loaded.load_state_dict(load(save(model.state_dict())))
    if held_out.features.ndim == 4:
        loaded.attach(task.tower())
    assert loaded.concepts == model.concepts
    assert torch.equal(loaded.membership_CM, model.membership_CM.cpu())
    assert torch.equal(loaded.to(device).logits(held_out.features), model.logits(held_out.features))


@pytest.mark.parametrize("name", METHODS)
def test_it_passes_the_suite_for_plug_ins_at_its_defaults(name):
    assert check_method(METHODS[name]) is None


@pytest.mark.parametrize("name", METHODS)
def test_streamed_rows_give_the_same_model_as_resident_ones(name, monkeypatch):
    config, task, held_out, model = usual_fit(name, CPU)
    resident = model.logits(held_out.features)
    monkeypatch.setattr(rows, "_RESIDENT_BYTES_ON_CPU", 0)
    monkeypatch.setattr(ps_cbm, "_KEPT_LABELS", 0)
    assert torch.equal(fitted(name, config, task).logits(held_out.features), resident)


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.model.bottleneck])
def test_a_bottleneck_predicts_from_its_concept_scores_alone_and_explains_exactly(name):
    _, task, held_out, model = usual_fit(name, CPU)
    scores, logits = model.scores(held_out.features.float()), model.logits(held_out.features)
    assert scores.shape[1] == len(model.concepts) == model.membership_CM.shape[1]
    torch.testing.assert_close(model.scores(held_out.features[:1].float()), scores[:1], atol=1e-4, rtol=1e-4)
    levels = concept_levels(model, task.train)
    for image, label in enumerate(held_out.labels_N[:5].tolist()):
        parts, bias = contributions(model, levels, scores[image], label)
        assert float(parts.sum()) + bias == pytest.approx(float(logits[image, label]), rel=1e-4, abs=1e-3)


class Interrupting(Checkpoints):
    """Saves at every step, and loses its worker at each fortieth."""

    def __init__(self):
        self.kept, self.saves = {}, 0

    def due(self):
        return True

    def save(self, name, tensors, facts):
        self.kept[name] = save({key: tensor.clone() for key, tensor in tensors.items()}), json.dumps(facts)
        self.saves += 1
        if self.saves % 40 == 0:
            raise InterruptedError

    def load(self, name):
        return (load(self.kept[name][0]), json.loads(self.kept[name][1])) if name in self.kept else None


RESUMING = [
    *((name, {}) for name in ("coat-cbm", "hybrid-cbm", "dn-cbm", "res-cbm", "dot-cbm", "lora-lp", "lf-cbm")),
    # Its checks fall within epochs of seven batches. The first of these stops early.
    ("ps-cbm", {"batch_size": 16, "sparsity": 0.03, "patience": 2}),
    ("ps-cbm", {"batch_size": 16, "sparsity": 0.03, "steps": 130, "keep": "last"}),
]


@pytest.mark.parametrize(("name", "settings"), RESUMING, ids=str)
def test_a_fit_that_resumes_from_checkpoints_equals_one_that_never_stopped(name, settings):
    config, task, held_out = planted(name, noise=2.0, **settings)
    curve, whole_curve = [], []
    broken, model = replace(task, checkpoints=Interrupting(), report=lambda *point: curve.append(point)), None
    while model is None:
        curve.clear()
        with suppress(InterruptedError):
            model = fitted(name, config, broken)
    whole = fitted(name, config, replace(task, report=lambda *point: whole_curve.append(point)))
    assert broken.checkpoints.saves > 40
    assert torch.equal(model.logits(held_out.features), whole.logits(held_out.features))
    assert curve == whole_curve


def test_a_preconditioned_layer_resumes_on_a_machine_whose_axes_point_another_way(monkeypatch):
    config, task, held_out = planted("ps-cbm", steps=60)
    whole, broken, eigh = fitted("ps-cbm", config, task), replace(task, checkpoints=Interrupting()), torch.linalg.eigh
    with pytest.raises(InterruptedError):
        fitted("ps-cbm", config, broken)
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: (eigh(matrix)[0], -eigh(matrix)[1]))
    assert torch.equal(fitted("ps-cbm", config, broken).logits(held_out.features), whole.logits(held_out.features))


@pytest.mark.parametrize("name", ["ps-cbm", "coat-cbm"])
def test_a_bottleneck_scores_the_concepts_that_it_names(name):
    config, task, held_out = planted(name, **({"merge_threshold": 0.9999} if name == "ps-cbm" else {}))
    model = fitted(name, config, task)
    assert sorted(model.concepts) == sorted(BANK.concepts)
    scores = model.scores(held_out.features.float())
    owned = torch.tensor([[int(c[-1]) in OWNED[label] for c in model.concepts] for label in held_out.labels_N])
    assert torch.equal(model.membership_CM[held_out.labels_N], owned)
    for concept in range(8):
        assert scores[owned[:, concept], concept].mean() > scores[~owned[:, concept], concept].mean()
    torch.testing.assert_close(scores @ model.head.weight.T + model.head.bias, model.logits(held_out.features))
    other = fitted(name, config, replace(task, seed=4))
    assert not torch.equal(other.head.weight, model.head.weight)


@pytest.mark.parametrize("name", ["ps-cbm", "coat-cbm"])
def test_a_fit_that_diverges_fails(name):
    config, task, _ = planted(name, learning_rate=1e30)
    with pytest.raises(FitError, match="diverged"):
        fitted(name, config, task)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "majority"])
def test_one_image_a_class_is_enough_to_fit(name):
    config, task, held_out = planted(name, noise=0.2)
    train = Split(*(part[:4] for part in vars(task.train).values()))
    model = fitted(name, config, replace(task, train=train))
    assert accuracy(model.logits(held_out.features).argmax(1), held_out.labels_N) >= 0.9


def test_ps_cbm_fails_when_it_keeps_no_concept():
    config, task, _ = planted("ps-cbm", confidence_threshold=0.9999)
    with pytest.raises(FitError, match=r"no concept is kept: confidence_threshold is 0\.9999"):
        fitted("ps-cbm", config, task)


def test_ps_cbm_shares_its_concept_layer_only_between_trials_that_would_train_the_same(monkeypatch):
    config, task, held_out = planted("ps-cbm", noise=2.0)
    cold = fitted("ps-cbm", config, task)
    shared, trained, train = replace(task, stages=Memory()), [], ps_cbm._train_layer
    monkeypatch.setattr(ps_cbm, "_train_layer", lambda *arguments: trained.append(1) or train(*arguments))
    fitted("ps-cbm", config.model_copy(update={"sparsity": 0.01}), shared)
    warm = fitted("ps-cbm", config, shared)
    assert len(trained) == 1
    torch.testing.assert_close(
        warm.logits(held_out.features).softmax(1), cold.logits(held_out.features).softmax(1), atol=0.03, rtol=0
    )
    changes = {"max_exclusive": 0, "confidence_threshold": 0.0, "learning_rate": 0.02, "sharing": "global", "layers": 1}
    for setting, value in changes.items():
        fitted("ps-cbm", config.model_copy(update={setting: value}), shared)
    assert len(trained) == 6


@pytest.mark.parametrize(("steps", "epochs", "last"), [(None, 3, 12), (7, 3, 7), (70, 3, 12)])
def test_ps_cbm_stops_at_the_first_of_its_steps_and_epochs(steps, epochs, last):
    config, task, _ = planted("ps-cbm", steps=steps, epochs=epochs, batch_size=25)
    reported = []
    fitted("ps-cbm", config, replace(task, report=lambda step, metrics: reported.append(step)))
    assert reported == [last]


def test_ps_cbm_merges_on_a_share_of_every_class():
    labels = torch.tensor([0] * 50 + [2] * 3 + [1] * 20)
    assert labels[ps_cbm._sample(labels, 0.1, seed=0)].bincount().tolist() == [5, 2, 1]
    config, task, _ = planted("ps-cbm", steps=1)
    shared = replace(task, stages=Memory())
    whole, tenth = (fitted("ps-cbm", config.model_copy(update={"merge_share": s}), shared).facts for s in (1.0, 0.1))
    assert whole["merge_threshold"] != tenth["merge_threshold"]
    assert whole["confidence_threshold"] == tenth["confidence_threshold"]


def test_each_metric_is_given_only_where_it_applies():
    def metrics(name, **settings):
        config, task, held_out = planted(name, **settings)
        model = fitted(name, config, task)
        return measure(evaluate(model, held_out, "t"), ["split"], model.bottleneck)

    always = {"accuracy", "balanced_accuracy"}
    assert metrics("majority") == {"accuracy": 0.4, "balanced_accuracy": 0.25}
    assert metrics("zero-shot").keys() == always | {"concept_precision"}
    assert metrics("ps-cbm", sharing="global").keys() == always | {"cea"}
    assert metrics("coat-cbm", concept_loss="per-positive", temperature=0.1)["concept_precision"] > 0.95


def test_ps_cbm_keeps_the_layer_of_the_best_validation_loss():
    config, task, _ = planted("ps-cbm", noise=3.0, steps=600, patience=None, sparsity=0.03, preconditioned=False)
    losses = {}
    long = fitted("ps-cbm", config, replace(task, report=lambda step, m: losses.update({step: m["val/concept_loss"]})))
    best = min(losses, key=losses.get)
    assert best < 600
    short = fitted("ps-cbm", config.model_copy(update={"steps": best}), task)
    assert torch.equal(long.layer[2].weight, short.layer[2].weight)


def with_features(task, change):
    splits = {name: getattr(task, name) for name in ("train", "val")}
    return replace(task, **{name: replace(one, features=change(one.features.float())) for name, one in splits.items()})


def test_a_preconditioned_layer_learns_as_well_whatever_the_features_scale_and_offset():
    def loss(change, **settings):
        config, task, _ = planted("ps-cbm", steps=None, learning_rate=3e-3, sparsity=0.03, **settings)
        losses, task = [], with_features(task, change)
        fitted("ps-cbm", config, replace(task, report=lambda step, m: losses.append(m["val/concept_loss"])))
        return min(losses)

    def shifted(features):
        return 0.01 * features + 3

    assert (least := loss(shifted)) == pytest.approx(loss(lambda features: features), rel=1e-2)
    assert least < 0.7 * loss(shifted, preconditioned=False)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_preconditioned_layer_reads_raw_features_and_ignores_directions_that_training_never_showed(layers):
    config, task, held_out = planted("ps-cbm", layers=layers)
    model = fitted("ps-cbm", config, with_features(task, lambda features: pad(features, (0, 3), value=5.0)))
    scores = [model.scores(pad(held_out.features.float(), (0, 3), value=value)) for value in (5.0, -5.0)]
    torch.testing.assert_close(*scores, atol=1e-3, rtol=0)
    assert accuracy(model.head(scores[0]).argmax(1), held_out.labels_N) > 0.9


def test_ps_cbm_can_keep_the_last_step_as_its_authors_do():
    config, task, _ = planted("ps-cbm", noise=3.0, steps=600, patience=None, sparsity=0.03, keep="last")
    losses = []
    model = fitted("ps-cbm", config, replace(task, report=lambda step, m: losses.append(m["val/concept_loss"])))
    best = fitted("ps-cbm", config.model_copy(update={"keep": "best"}), task)
    assert losses[-1] > min(losses)
    assert model.layer[2].weight.norm() > best.layer[2].weight.norm()


@pytest.mark.parametrize("name", ["coat-cbm", "lm4cv", "dot-cbm", "hybrid-cbm"])
def test_patience_waits_for_enough_steps_where_an_epoch_is_one(name):
    config, task, _ = planted(name, epochs=400, patience=1)
    train, curve = Split(*(part[:4] for part in vars(task.train).values())), []
    fitted(name, config, replace(task, train=train, report=lambda *point: curve.append(point)))
    accuracies = {step: metrics["val/accuracy"] for step, metrics in curve if "val/accuracy" in metrics}
    assert max(accuracies) == max(accuracies, key=accuracies.get) + 100


@pytest.mark.parametrize("share", [0.3, 0.8])
def test_coat_cbm_starts_on_a_class_token_and_ignores_a_mean_in_its_place(share):
    config, task, _ = planted("coat-cbm", start="encoder", global_share=share)
    tokens = task.train.features.float()

    def first_tokens_share(first):
        given = torch.cat([first, tokens[:, 1:]], 1)
        model = coat_cbm._initial_model(config, replace(task, train=Split(task.train.labels_N, given)), BANK)
        return model.attention(given, torch.arange(8))[:, 0].mean(0).tolist()

    assert first_tokens_share(tokens[:, :1] + 5) == pytest.approx([share] * 8, abs=0.03)
    assert first_tokens_share(tokens[:, 1:].mean(1, keepdim=True)) == pytest.approx([1 / 6] * 8, abs=0.01)


@pytest.mark.parametrize(("images", "start"), [(31, "encoder"), (32, "random")])
def test_coat_cbm_starts_at_random_from_eight_images_of_a_class(images, start):
    config, task, _ = planted("coat-cbm", epochs=2)
    task = replace(task, train=Split(task.train.labels_N[:images], task.train.features[:images]))
    chosen = fitted("coat-cbm", config, task)
    assert chosen.facts["random_start"] == (start == "random")
    for given in ("random", "encoder"):
        model = fitted("coat-cbm", config.model_copy(update={"start": given}), task)
        assert torch.equal(model.head.weight, chosen.head.weight) == (given == start)


def test_coat_cbm_trains_in_bfloat16_to_nearly_the_same_model_in_float32():
    config, task, held_out = planted("coat-cbm", epochs=3)
    exact, quick = (fitted("coat-cbm", config.model_copy(update={"bfloat16": own}), task) for own in (False, True))
    expected, found = (model.scores(held_out.features.float()) for model in (exact, quick))
    assert (found.dtype, exact.caveat, "bfloat16" in quick.caveat) == (torch.float32, None, True)
    assert 0 < (found - expected).norm() < 0.05 * expected.norm()


def test_coat_cbm_keeps_the_epoch_of_the_best_validation_accuracy():
    config, task, _ = planted("coat-cbm", noise=4.0, epochs=30, learning_rate=0.03, patience=None)
    curve = []
    model = fitted("coat-cbm", config, replace(task, report=lambda step, m: curve.append(m["val/accuracy"])))
    assert accuracy(model.logits(task.val.features).argmax(1), task.val.labels_N) == max(curve) > curve[-1]


@pytest.mark.parametrize("scale", [0.05, 20])
@pytest.mark.parametrize("start", ["random", "encoder"])
def test_coat_cbm_starts_with_its_logit_spread_at_any_scale_of_tokens(scale, start):
    config, task, _ = planted("coat-cbm", query_dim=256, start=start, logit_spread=0.4, global_share=0.0)
    tokens = scale * task.train.features.float()
    model = coat_cbm._initial_model(config, replace(task, train=Split(task.train.labels_N, tokens)), BANK)
    assert 0.29 < (tokens @ model.module.probes_DG()).var(1).mean().sqrt() < 0.55


def test_the_probe_equals_scikit_learns(device):
    config, task, held_out = planted("linear-probe", device, noise=3.0, inverse_penalty=0.5)
    theirs = LogisticRegression(C=0.5, tol=1e-9, max_iter=5000).fit(task.train.features.double(), task.train.labels_N)
    ours = fitted("linear-probe", config, task).logits(held_out.features).softmax(1).cpu().double()
    torch.testing.assert_close(ours, torch.tensor(theirs.predict_proba(held_out.features.double())), atol=2e-3, rtol=0)


def test_the_probe_says_when_it_stopped_at_its_cap():
    for cap, converged in ((3, False), (1000, True)):
        config, task, _ = planted("linear-probe", noise=3.0, max_iterations=cap)
        assert fitted("linear-probe", config, task).facts["converged"] == converged


def test_a_solver_with_few_passes_owes_nothing_to_an_earlier_trial():
    config, task, _ = planted("ps-cbm", noise=2.0, max_passes=5)
    shared = replace(task, stages=Memory())
    assert fitted("ps-cbm", config.model_copy(update={"max_passes": 10_000}), shared).facts["converged"]
    assert torch.equal(fitted("ps-cbm", config, shared).head.weight, fitted("ps-cbm", config, task).head.weight)
