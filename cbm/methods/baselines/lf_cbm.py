"""LF-CBM, from "Label-free Concept Bottleneck Models": a linear map that imitates the scorer, and a sparse head."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from cbm.config import Config, Quantile, Threshold, log_range
from cbm.errors import FitError
from cbm.fitting.concept_maps import Projecting
from cbm.fitting.heads import fit_sparse_head, moments, scores_of
from cbm.fitting.training import Batch, Training, adam
from cbm.interface import Method, Model, Task, needs_scorer, seeded, stacked
from cbm.rows.batches import batch_count
from cbm.rows.reading import Feed, chunks

_TOP_IMAGES, _STEPS_BETWEEN_CHECKS = 5, 50
_CHUNK_VALUES = 2**19


class LfCbmConfig(Config):
    """The defaults of `sparsity`, `batch_size` and `activation_threshold` are ours. The authors' 0.25 for the last
    suits only their scorer.
    """

    activation_threshold: Threshold = Quantile(quantile=0.1)
    """A concept is kept only if the mean of its five highest cosines with training images reaches this."""
    interpretability_threshold: float = Field(default=0.45, ge=-1, le=1)
    """A concept is kept only if its cubed cosine with the scorer exceeds this on validation."""
    sparsity: float = Field(default=1e-4, gt=0)
    l1_ratio: float = Field(default=0.99, ge=0, le=1)
    features: Literal["pooled", "embedding"] = "pooled"
    learning_rate: float = Field(default=1e-3, gt=0)
    batch_size: int = Field(default=512, ge=2)
    steps: int = Field(default=1000, ge=1)
    max_passes: int = Field(default=10_000, ge=1)


class LfCbm(Projecting):
    """A projection with standardised scores. The loss ignores their mean and scale, so raw ones cannot be ranked."""

    mean_M: Tensor

    def __init__(self, width: int, classes: int, concepts: Sequence[str], **more: Any) -> None:
        super().__init__(width, classes, concepts, **more)
        self.register_buffer("mean_M", torch.zeros(len(concepts)))

    def scores(self, features: Tensor) -> Tensor:
        return super().scores(features) - self.mean_M


def cubed_cosines(ours_BM: Tensor, theirs_BM: Tensor) -> Tensor:
    """Each concept's cosine between two centred, cubed score columns. Cubing stresses the most extreme images."""
    # Scaled before the cube too, which would otherwise underflow on cosines that crowd together.
    ours_BM, theirs_BM = (normalize(part - part.mean(0), dim=0) for part in (ours_BM, theirs_BM))
    return (normalize(ours_BM**3, dim=0) * normalize(theirs_BM**3, dim=0)).sum(0)


def fit(config: LfCbmConfig, task: Task) -> Model:
    assert task.bank is not None and task.train.scorer_NE is not None
    text_ME = normalize(stacked(task.scorer_text_vectors, task.bank.concepts), dim=1).to(task.device)
    scorer = Feed(task.train.scorer_NE, task.device)
    top_KM = text_ME.new_zeros(0, len(text_ME))
    for index in chunks(scorer):
        top_KM = torch.cat([top_KM, normalize(scorer[index], dim=1) @ text_ME.T])
        top_KM = top_KM.topk(min(_TOP_IMAGES, len(top_KM)), dim=0).values
    given, top_M = config.activation_threshold, top_KM.mean(0)
    threshold = float(top_M.quantile(given.quantile)) if isinstance(given, Quantile) else given
    kept = (top_M >= threshold).nonzero()[:, 0]
    if not len(kept):
        raise FitError(
            f"no concept is kept: activation_threshold is {threshold:.4g}, and the best has {top_M.max():.4g}. Lower it"
        )

    stage = config.model_dump(exclude={"interpretability_threshold", "sparsity", "l1_ratio", "max_passes"})
    found = task.shared("projection", stage, lambda: _imitate(config, task, scorer, text_ME[kept]))
    weight_MD, agreement_M = found["weight"].to(task.device), found["agreement"].to(task.device)
    faithful_M = agreement_M > config.interpretability_threshold
    if not faithful_M.any():
        raise FitError(f"no concept is kept: interpretability_threshold must be below {agreement_M.max():.3g}")
    kept, concepts = kept[faithful_M].cpu(), task.bank.concepts
    names = [concepts[index] for index in kept.tolist()]
    model = LfCbm(weight_MD.shape[1], len(task.classes), names, learned=len(names)).to(task.device)
    model.set_vectors(weight_MD[faithful_M])
    mean_M, deviation_M = moments(scores_of(task, task.train, model.scores))
    model.set_vectors(weight_MD[faithful_M] / deviation_M[:, None])
    model.mean_M.copy_(mean_M / deviation_M)
    model.membership_CM.copy_(task.bank.membership_CM(len(task.classes), names))
    model.facts = {"activation_threshold": threshold}
    fit_sparse_head(model, task, lambda net: net.solve(config.sparsity, config.l1_ratio, max_passes=config.max_passes))
    return model


def _imitate(config: LfCbmConfig, task: Task, scorer: Feed, text_ME: Tensor) -> dict[str, Tensor]:
    """Train a linear map to imitate the scorer. Returns its weights and each concept's validation cubed cosine."""
    assert task.val.scorer_NE is not None
    with seeded(task.seed):
        layer = nn.Linear(task.train.features.shape[1], len(text_ME), bias=False).to(task.device)
    optimizer = adam(layer, config.learning_rate)
    val_ND, val_NE = (
        rows[torch.arange(rows.shape[0])].to(task.device) for rows in (task.val.features, task.val.scorer_NE)
    )

    def sweep(features_BD: Tensor, images_BE: Tensor, each: Callable[[Tensor], object] = len) -> Tensor:
        """Each concept's cubed cosine, in chunks given to `each`. Concepts are independent, so gradients add up."""
        unit_BE, size, parts = normalize(images_BE, dim=1), max(16, _CHUNK_VALUES // len(images_BE)), []
        for start in range(0, len(text_ME), size):
            some = slice(start, start + size)
            cosines_M = cubed_cosines(features_BD @ layer.weight[some].T, unit_BE @ text_ME[some].T)
            each(cosines_M)
            parts.append(cosines_M.detach())
        return torch.cat(parts)

    def step(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        cosines_M = sweep(batch.features, scorer[batch.index_B], lambda part: (-part.sum() / len(text_ME)).backward())
        optimizer.step()
        return -cosines_M.mean()

    @torch.no_grad()
    def agreement() -> Tensor:
        return sweep(val_ND.float(), val_NE.float())

    per_epoch = batch_count(len(task.train.labels_N), config.batch_size)
    Training(
        task=task,
        state=layer,
        optimizers=[optimizer],
        step=step,
        validate=lambda: float(agreement().mean()),
        measure="val/cubed_cosine",
        length=max(1, config.steps // per_epoch),
        batch_size=config.batch_size,
        patience=1,
        least_stalled_steps=0,  # Its checks are already spaced by steps.
        check_every=max(1, _STEPS_BETWEEN_CHECKS // per_epoch),
    ).run()
    return {"weight": layer.weight.detach(), "agreement": agreement()}


_SPACE = {"sparsity": log_range(1e-5, 1e-2)}
METHOD = Method(LfCbmConfig, LfCbm, needs_scorer, fit, needs_follow=("features",), uses_bank=True, space=_SPACE)
