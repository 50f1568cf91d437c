"""PS-CBM: select partially shared concepts, learn to detect them, then classify sparsely.

Where the paper and its authors' code differ, this follows the code.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import Optimizer

from cbm.config import Config, Quantile, Threshold, log_range
from cbm.errors import FitError
from cbm.fitting.concept_maps import Detecting
from cbm.fitting.heads import fit_sparse_head, on_scores
from cbm.fitting.principal_axes import PrincipalAxes
from cbm.fitting.training import adam, cosine, train
from cbm.interface import Method, Model, Split, Task, needs_scorer, seeded, stacked
from cbm.methods.ps_cbm.selection import Affinities, Selection, Sharing, concept_labels, measure_affinities, select
from cbm.rows.batches import batch_count, shuffled_classes
from cbm.rows.reading import Feed, chunks, mean_loss
from cbm.solvers.elastic_net import ElasticNet, SparseLayer

_CHECK_EVERY = 50
_FEWEST_STEPS = 200
_DECAY = 6.0
"""A preconditioned first map's weight decay times its rate and steps. It stands in for the authors' early end."""
_AMPLE_PASSES = 10_000
_KEPT_LABELS = 2**28
_SELECTING = {"merge_threshold", "max_exclusive", "sharing", "merge_share"}
"""The settings that reach the concept layer only through the concepts and owners that they select."""
_FINAL = {"sparsity", "l1_ratio", "max_passes"}


class PsCbmConfig(Config):
    """The thresholds' defaults and the concept layer's training are ours; the rest are the authors'."""

    confidence_threshold: Threshold = Quantile(quantile=0.1)
    """τ_conf: the affinity that keeps an entry, and that labels an image with it."""
    merge_threshold: Threshold = Quantile(quantile=0.8)
    """τ_merge: the correlation at which entries merge."""
    max_exclusive: int = Field(default=5, ge=0)
    """K: how many concepts a class keeps that no other class owns."""
    sparsity: float = Field(default=7e-4, gt=0)
    """λ of Equation 2."""
    l1_ratio: float = Field(default=0.99, ge=0, le=1)
    """α of Equation 2."""
    sharing: Sharing = "partial"
    """How classes share concepts, as in the paper's Figure 4."""
    merge_share: float = Field(default=1.0, gt=0, le=1)
    """The share of each class's training images over which correlations are taken."""
    features: Literal["pooled", "embedding"] = "pooled"
    layers: int = Field(default=2, ge=1)
    """The number of linear maps in the concept layer, with a ReLU between each two."""
    preconditioned: bool = True
    """Whether the concept layer trains on the features' principal axes, which takes far fewer steps.

    Without that it trains by plain Adam, and by the authors' schedule where they published one.
    """
    batch_size: int = Field(default=256, ge=1)
    learning_rate: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    """AdamW's decay, on top of the first map's own. If the layer is not preconditioned, it is Adam's L2 penalty."""
    steps: int | None = Field(default=None, ge=1)
    epochs: int | None = Field(default=None, ge=1)
    """Training ends at the sooner of `steps` and `epochs`.

    The default is the later of 12 epochs and 200 steps, or up to 1,500 with few concepts. If the layer is not
    preconditioned, it is the later of 30 epochs and 3,000 steps.
    """
    patience: int | None = Field(default=10, ge=1)
    """Stop after this many checks of the validation loss without a new best. None never stops early."""
    keep: Literal["best", "last"] = "best"
    """Which weights the concept layer keeps: those of the best validation loss, or the last, as its authors do."""
    max_passes: int = Field(default=_AMPLE_PASSES, ge=1)

    def idle(self) -> set[str]:
        return {"merge_threshold", "merge_share"} if self.sharing == "independent" else set()


def fit(config: PsCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    selection = _select(config, task)
    with seeded(task.seed):
        names = [task.bank.texts[entry] for entry in selection.kept.tolist()]
        model = Detecting(task.train.features.shape[1], len(task.classes), names, config.layers).to(task.device)
    model.membership_CM.copy_(selection.membership)
    model.members = _members(task.bank.texts, selection)

    # Trials that differ only in the final layer, or whose thresholds select alike, share this stage.
    stage = {
        **config.model_dump(exclude=_SELECTING | _FINAL),
        "kept": selection.kept.tolist(),
        "owners": selection.membership.nonzero().tolist(),
    }
    text_ME = stacked(task.scorer_text_vectors, names)
    found = task.shared("concept-layer", stage, lambda: _train_layer(config, task, model.layer, selection, text_ME))
    model.layer.load_state_dict({name: weight for name, weight in found.items() if name != "curve"})
    for step, train_loss, val_loss in found["curve"].tolist():
        task.report(int(step), {"train/concept_loss": train_loss, "val/concept_loss": val_loss})

    model.facts = {"confidence_threshold": selection.confidence_threshold}
    fit_sparse_head(model, task, lambda problem: _final_layer(config, task, problem, stage))
    if selection.merge_threshold is not None:
        model.facts["merge_threshold"] = selection.merge_threshold
    return model


def merged_texts(config: PsCbmConfig, task: Task) -> list[list[str]]:
    """Work out a fit's `Model.members` again, for a model that was saved without them."""
    assert task.bank is not None
    return _members(task.bank.texts, _select(config, task))


def _members(texts: Sequence[str], selection: Selection) -> list[list[str]]:
    """The distinct texts that were merged into each kept concept, its own first."""
    merged = {entry: {texts[entry]: None} for entry in selection.kept.tolist()}
    for text, leader in zip(texts, selection.leaders.tolist(), strict=True):
        merged.get(leader, {})[text] = None
    return [list(own) for own in merged.values()]


def _final_layer(config: PsCbmConfig, task: Task, problem: ElasticNet, stage: dict[str, Any]) -> SparseLayer:
    """Solve Equation 2, starting from this concept layer's cached solution for the nearest λ, if there is one."""
    # Short of the optimum the start would show in the result, which must not depend on the cache.
    if config.max_passes < _AMPLE_PASSES:
        return problem.solve(config.sparsity, config.l1_ratio, max_passes=config.max_passes)
    solved = task.stages.get("final-layers", stage) or {}
    nearest = min(solved, key=lambda sparsity: abs(math.log(float(sparsity) / config.sparsity)), default=None)
    start = None if nearest is None else (solved[nearest][:, :-1], solved[nearest][:, -1])
    final = problem.solve(config.sparsity, config.l1_ratio, max_passes=config.max_passes, start=start)
    if start is not None and not final.converged:
        final = problem.solve(config.sparsity, config.l1_ratio, max_passes=config.max_passes)
    if final.converged:
        # A solution serves for all of the λ that round alike, which bounds their number.
        solved[f"{config.sparsity:.0e}"] = torch.column_stack([final.weight, final.bias])
        task.stages.put("final-layers", stage, solved)
    return final


def _select(config: PsCbmConfig, task: Task) -> Selection:
    assert task.bank is not None
    text_ME, owners_M = stacked(task.scorer_text_vectors, task.bank.texts), torch.tensor(task.bank.owners)

    def measured() -> dict[str, Tensor]:
        assert task.train.scorer_NE is not None
        merging_N = _sample(task.train.labels_N, config.merge_share, task.seed)
        return vars(measure_affinities(task.train.scorer_NE, task.train.labels_N, text_ME, owners_M, merging_N))

    affinities = Affinities(**task.shared("affinities", {"merge_share": config.merge_share}, measured))
    selection = select(
        affinities,
        text_ME,
        owners_M,
        len(task.classes),
        config.confidence_threshold,
        config.merge_threshold,
        config.max_exclusive,
        config.sharing,
    )
    if len(selection.kept):
        return selection
    best = float(affinities.top_M.max())
    if best < selection.confidence_threshold:
        raise FitError(
            f"no concept is kept: confidence_threshold is {selection.confidence_threshold:.4g} and the best "
            f"entry reaches {best:.4g}. Lower it, or give it as {{quantile: 0.1}}"
        )
    raise FitError("no concept is kept: no two classes share one, and max_exclusive is 0. Raise it")


def _sample(labels_N: Tensor, share: float, seed: int) -> Tensor:
    """A boolean mask of a seeded share of each class's images, at least one a class."""
    marked_N = torch.zeros(len(labels_N), dtype=torch.bool)
    for rows in shuffled_classes(labels_N, seed):
        marked_N[rows[: max(1, round(share * len(rows)))]] = True
    return marked_N


def _labeller(split: Split, selection: Selection, text_ME: Tensor, device: torch.device) -> Callable:
    """A function from row indices to concept labels, which are precomputed if few and else computed by the batch."""
    assert split.scorer_NE is not None
    images, labels_N = Feed(split.scorer_NE, device), split.labels_N.to(device)
    membership_CM, text_ME = selection.membership.to(device), text_ME.to(device)

    def label(index_B: Tensor) -> Tensor:
        owned_BM = membership_CM[labels_N[index_B]]
        return concept_labels(images[index_B], owned_BM, text_ME, selection.confidence_threshold)

    if len(labels_N) * len(text_ME) > _KEPT_LABELS:
        return label
    return torch.cat([label(index) for index in chunks(images)]).__getitem__


def _train_layer(
    config: PsCbmConfig, task: Task, layer: nn.Sequential, selection: Selection, text_ME: Tensor
) -> dict[str, Tensor]:
    """Train the concept layer by Equation 1. Returns its weights, and a `curve` with rows of a step and two losses."""
    labels = [_labeller(part, selection, text_ME, task.device) for part in (task.train, task.val)]
    per_epoch = batch_count(len(task.train.labels_N), config.batch_size)
    limits = [limit for limit in (config.steps, config.epochs and config.epochs * per_epoch) if limit]
    steps = min(limits, default=_default_steps(config, per_epoch, len(text_ME)))
    if not config.preconditioned:
        optimizer = adam(layer, config.learning_rate, config.weight_decay)
        curve = _descend(config, task, layer, layer, optimizer, labels, steps, lambda epochs: 1.0)
        return {**layer.state_dict(), "curve": curve}

    axes, first, last = PrincipalAxes(task, config.features), layer[0], layer[-1]
    assert isinstance(first, nn.Linear) and isinstance(last, nn.Linear)
    axes.turn(first)
    # Each bias starts at the log odds of its concept, which would take most of the steps to reach.
    positives_M = torch.stack([labels[0](index).sum(0) for index in chunks(task.train.features)]).sum(0)
    last.bias.data.copy_((positives_M / len(task.train.labels_N)).logit(1e-4))
    decay = config.weight_decay + _DECAY / (config.learning_rate * max(steps, _FEWEST_STEPS))
    groups: list[dict[str, Any]] = [
        {"params": [first.weight], "weight_decay": decay},
        {"params": [weight for weight in layer.parameters() if weight is not first.weight]},
    ]
    optimizer = torch.optim.AdamW(groups, lr=config.learning_rate, weight_decay=config.weight_decay, fused=True)
    with on_scores(task, axes) as turned:
        state = nn.ModuleDict({"layer": layer, "axes": axes})
        curve = _descend(config, turned, layer, state, optimizer, labels, steps, cosine(steps / per_epoch))
    axes.fold_into(first)
    return {**layer.state_dict(), "curve": curve}


def _default_steps(config: PsCbmConfig, per_epoch: int, concepts: int) -> int:
    if not config.preconditioned:
        return max(30 * per_epoch, 3000)
    # The fewer units a logit sums, the less a step moves it.
    return max(12 * per_epoch, _FEWEST_STEPS, min(30_000 // concepts, 1500))


def _descend(
    config: PsCbmConfig,
    task: Task,
    layer: nn.Module,
    state: nn.Module,
    optimizer: Optimizer,
    labels: Sequence[Callable],
    steps: int,
    rate: Callable[[float], float],
) -> Tensor:
    """Train on the training and validation `labels`, and return the curve. `state` and `rate` are `Training`'s."""
    (train_labels, val_labels), val = labels, Feed(task.val.features, task.device)
    curve: list[list[float]] = []

    def error(features_BD: Tensor, labels_BM: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(layer(features_BD), labels_BM.float())

    def report(step: int, metrics: dict[str, float]) -> None:
        if not math.isfinite(metrics["likelihood"]):
            raise FitError(f"training diverged by step {step}. Lower learning_rate")
        curve.append([step, metrics["train/loss"], -metrics["likelihood"]])

    train(
        config,
        replace(task, report=report),
        state,
        optimizer,
        lambda batch: error(batch.features, train_labels(batch.index_B)),
        validate=lambda: -mean_loss(lambda part: error(val[part], val_labels(part)), val),
        measure="likelihood",
        length=steps,
        unit="step",
        in_blocks=False,
        least_stalled_steps=0,  # Its checks are already spaced by steps.
        keeps_best=config.keep == "best",
        # At ImageNet's size a check costs more than 50 steps do, so checks thin out as the data grows.
        check_every=max(_CHECK_EVERY, 4 * val.shape[0] // config.batch_size),
        rate=rate,
    )
    return torch.tensor(curve, dtype=torch.float64)


METHOD = Method(
    PsCbmConfig,
    Detecting,
    needs_scorer,
    fit,
    needs_follow=("features",),
    uses_bank=True,
    uses_owners=True,
    # The paper's τ_merge of 0.9996 to 0.9999 suits OpenAI's ViT-B/16 alone, so quantiles stand in.
    # They are a short list because trials that agree on it and on K share their concept layer.
    space={
        "merge_threshold": {"quantile": [0.5, 0.7, 0.8, 0.9]},
        "max_exclusive": {"low": 0, "high": 8},
        "sparsity": log_range(1e-5, 1e-2),
    },
)
