"""DOT-CBM: optimal transport assigns patches to concepts, each scored by its weighted mean cosine with them.

Unverified: it follows summaries of "Discovering Fine-Grained Visual-Concept Relations by Disentangled Optimal
Transport Concept Bottleneck Models", and no code of its authors was found.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from cbm.banks import Bank
from cbm.config import Config, Ridge, log_range
from cbm.fitting.concept_maps import unit_texts
from cbm.fitting.standardising import StandardisingHead
from cbm.fitting.training import Batch, train
from cbm.inputs import tokens
from cbm.interface import Method, Model, Needs, Task, seeded
from cbm.methods.coat_cbm.losses import ConceptLoss
from cbm.solvers.transport import plan

_TEMPERATURE = 0.1


class DotCbmConfig(Config):
    """All of these defaults are ours."""

    concept_weight: float = Field(default=1.0, ge=0)
    orthogonality_weight: float = Field(default=0.1, ge=0)
    epsilon: float = Field(default=0.1, ge=0.04)
    """The weight of the transport's entropy term. Below 0.04 its kernel would underflow."""
    iterations: int = Field(default=50, ge=1)
    """The number of Sinkhorn's iterations."""
    patch_grid: int | None = Field(default=None, ge=1, le=64)
    whitening: Ridge = 0.003
    learning_rate: float = Field(default=1e-3, gt=0)
    batch_size: int = Field(default=64, ge=2)
    epochs: int = Field(default=30, ge=1)
    patience: int | None = Field(default=8, ge=1)


class DotCbm(Model):
    bottleneck = True
    text_ME: Tensor
    shares_M: Tensor
    """Each concept's share of the training labels. It is the same for every image, whatever its class."""

    def __init__(
        self, width: int, classes: int, concepts: Sequence[str], text_width: int, epsilon: float, iterations: int
    ) -> None:
        super().__init__(len(concepts), classes, concepts)
        self.arguments |= {"width": width, "text_width": text_width, "epsilon": epsilon, "iterations": iterations}
        self.patch_adapter, self.text_adapter = nn.Linear(width, text_width), nn.Linear(text_width, text_width)
        self.register_buffer("text_ME", torch.zeros(len(concepts), text_width))
        self.register_buffer("shares_M", torch.zeros(len(concepts)))

    def sides(self, tokens_BTD: Tensor) -> tuple[Tensor, Tensor]:
        concepts_ME = self.text_ME + self.text_adapter(self.text_ME)
        return normalize(self.patch_adapter(tokens_BTD[:, 1:]), dim=2), normalize(concepts_ME, dim=1)

    def received(self, tokens_BTD: Tensor, patches_BTE: Tensor, concepts_ME: Tensor) -> tuple[Tensor, Tensor]:
        """The transport plan, with each concept's column scaled to sum to 1, and the patch-concept cosines."""
        unit_BTD, cosines_BTM = normalize(tokens_BTD, dim=2), patches_BTE @ concepts_ME.T
        saliency_BT = (unit_BTD[:, 1:] * unit_BTD[:, :1]).sum(2).softmax(1)
        epsilon, iterations = self.arguments["epsilon"], self.arguments["iterations"]
        moved_BTM = plan(1 - cosines_BTM, saliency_BT, self.shares_M, epsilon, iterations)
        return moved_BTM / self.shares_M, cosines_BTM

    def scores(self, features: Tensor) -> Tensor:
        return torch.mul(*self.received(features, *self.sides(features))).sum(1)

    def attention(self, features: Tensor, concepts: Tensor) -> Tensor:
        return nn.functional.pad(self.received(features, *self.sides(features))[0][:, :, concepts], (0, 0, 1, 0))


def overlap(unit_XE: Tensor) -> Tensor:
    """The mean squared cosine between different rows, by whichever Gram matrix is smaller."""
    count, width = unit_XE.shape[-2:]
    gram = unit_XE @ unit_XE.mT if count < width else unit_XE.mT @ unit_XE
    return ((gram.square().sum((-2, -1)) - count) / max(1, count * (count - 1))).mean()


def needs(config: DotCbmConfig, classes: Sequence[str], bank: Bank) -> Needs:
    return Needs(tokens(config.patch_grid), texts=bank.concepts)


def fit(config: DotCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    model = _initial_model(config, task, task.bank).to(task.device)
    head = StandardisingHead(task, model.text_ME, config.whitening)
    head.start(model.scores)
    concept_loss = ConceptLoss("bce", _TEMPERATURE, model.membership_CM)
    state = nn.ModuleList([model, head, concept_loss])
    optimizer = torch.optim.AdamW(state.parameters(), lr=config.learning_rate, fused=True)

    def loss(batch: Batch) -> Tensor:
        sides = model.sides(batch.features)
        scores_BM = torch.mul(*model.received(batch.features, *sides)).sum(1)
        return (
            cross_entropy(head(scores_BM), batch.labels_B)
            + config.concept_weight * concept_loss(scores_BM, batch.labels_B)
            + config.orthogonality_weight * sum(map(overlap, sides))
        )

    model.facts["best_epoch"] = train(config, task, state, optimizer, loss, validate=head.validator(model))
    model.caveat = "unverified, since it follows summaries of its paper"
    return model


@torch.no_grad()
def _initial_model(config: DotCbmConfig, task: Task, bank: Bank) -> DotCbm:
    text_ME, classes, width = unit_texts(task, bank.concepts), len(task.classes), task.train.features.shape[-1]
    with seeded(task.seed):
        model = DotCbm(width, classes, bank.concepts, text_ME.shape[1], config.epsilon, config.iterations)
    model.text_ME.copy_(text_ME)
    model.membership_CM.copy_(bank.membership_CM(classes))
    positives_M = task.train.labels_N.bincount(minlength=classes).float() @ model.membership_CM.float()
    model.shares_M.copy_(positives_M / positives_M.sum())
    for weight in (*model.text_adapter.parameters(), model.patch_adapter.bias):
        weight.zero_()
    if task.projection_DE is not None:
        weight_ED = model.patch_adapter.weight
        weight_ED.copy_(task.projection_DE.T * (weight_ED.norm() / task.projection_DE.norm()))
    return model


METHOD = Method(
    DotCbmConfig,
    DotCbm,
    needs,
    fit,
    needs_follow=("patch_grid",),
    uses_bank=True,
    uses_owners=True,
    learns_alignment=True,
    revision=2,
    space={"concept_weight": log_range(0.1, 10), "orthogonality_weight": log_range(0.01, 1)},
)
