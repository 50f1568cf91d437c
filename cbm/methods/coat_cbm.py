"""CoAt-CBM: concept-wise attention over the tokens, trained with concept contrastive optimisation."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from cbm.banks import Bank
from cbm.batches import batch_count
from cbm.concept_adapter import ConceptAdapter
from cbm.concept_attention import ConceptAttention, group_concepts
from cbm.concept_losses import ConceptLoss, LossName
from cbm.heads import StandardisingHead
from cbm.interface import PIXELS, Config, Method, Model, Needs, Task, seeded, stacked, tokens
from cbm.lora import Lora
from cbm.metrics import accuracy
from cbm.rows import Feed, map_rows
from cbm.training import Batch, Training

_EPOCHS = 20
_FEWEST_STEPS = 400
_FIRST_LOGIT_SPREAD = 0.7
_LEAST_CHUNK_VALUES = 2**12

T = TypeVar("T")


class CoatCbmConfig(Config):
    """The defaults of the temperature and of the training budget are ours. The rest are the paper's."""

    query_dim: int = Field(default=2048, ge=1)
    """d_k of Equation 1."""
    cco_weight: float = Field(default=0.5, ge=0)
    """λ, the weight of Equation 3 beside the classification loss."""
    temperature: float = Field(default=0.1, gt=0)
    """τ of Equation 3."""
    concept_loss: LossName = "contrastive"
    module: Literal["attention", "adapter", "lora"] = "attention"
    lora_rank: int = Field(default=8, ge=1)
    lora_layers: int | None = Field(default=None, ge=1)
    """How many of the encoder's last layers `lora` adapts. None is all."""
    query_ratio: float = Field(default=1.0, gt=0, le=1)
    """Queries for each concept. Below 1, concepts with similar texts share one."""
    patch_grid: int | None = Field(default=None, ge=1, le=64)
    """Average the patches down to a grid of this side before they are stored. None keeps them all."""
    batch_size: int = Field(default=64, ge=2)
    learning_rate: float = Field(default=1e-3, gt=0)
    head_learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    epochs: int | None = Field(default=None, ge=1)
    """None is 20, or more where that would come to fewer than 400 steps."""
    patience: int | None = Field(default=8, ge=1)
    """Stop after this many checks of validation accuracy without a new best. None never stops early."""

    def idle(self) -> set[str]:
        idle = {"query_dim", "query_ratio", "patch_grid"} if self.module != "attention" else set()
        if self.concept_loss == "none":
            return idle | {"cco_weight", "temperature"}
        return idle | {"temperature", "concept_loss"} if self.cco_weight == 0 else idle


class CoatCbm(Model):
    bottleneck = True

    def __init__(
        self,
        width: int,
        classes: int,
        concepts: Sequence[str],
        text_width: int,
        query_dim: int,
        queries: int | None,
        lora: dict[str, Any] | None = None,
    ) -> None:
        """Without `queries`, the scores are the cosines of one vector: the adapter's, or with `lora` the encoder's."""
        super().__init__(len(concepts), classes, concepts)
        self.arguments |= {"width": width, "text_width": text_width, "query_dim": query_dim, "queries": queries}
        self.arguments["lora"] = lora
        self.module = (
            ConceptAttention(width, query_dim, len(concepts), text_width, queries)
            if queries
            else ConceptAdapter(len(concepts), text_width, Lora(**lora) if lora else None)
        )

    def attach(self, tower: nn.Module) -> None:
        assert isinstance(self.module.layers, Lora)
        self.module.layers.attach(tower)

    def scores(self, features: Tensor) -> Tensor:
        return self.module(features)

    def attention(self, features: Tensor, concepts: Tensor) -> Tensor | None:
        if not isinstance(self.module, ConceptAttention):
            return None
        queries = concepts if self.module.group_M is None else self.module.group_M[concepts]
        return (features @ self.module.probes_DG()[:, queries]).softmax(1)

    @torch.no_grad()
    def still_scores(self) -> Callable[[Tensor], Tensor]:
        """`scores`, but cheaper for as long as the weights stand still."""
        if isinstance(self.module, ConceptAttention):
            return partial(self.module, probes_DG=self.module.probes_DG())
        return self.module


def needs(config: CoatCbmConfig, classes: Sequence[str], bank: Bank | None) -> Needs:
    assert bank is not None
    inputs = {"attention": tokens(config.patch_grid), "adapter": "embedding", "lora": PIXELS}
    return Needs(inputs[config.module], texts=bank.concepts)


def fit(config: CoatCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    model = _initial_model(config, task, task.bank).to(task.device)
    head = StandardisingHead(len(task.bank.concepts), len(task.classes)).to(task.device)
    concept_loss = ConceptLoss(config.concept_loss, config.temperature, model.membership_CM)
    val = Feed(task.val.features, task.device)

    per_epoch = batch_count(len(task.train.labels_N), config.batch_size)
    epochs = config.epochs or max(_EPOCHS, math.ceil(_FEWEST_STEPS / per_epoch))
    optimizer = torch.optim.AdamW(
        model.module.parameters(), lr=config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    optimizer.add_param_group({"params": [*head.parameters(), concept_loss.bias], "lr": config.head_learning_rate})

    def differentiate(features: Tensor, labels_B: Tensor) -> tuple[Tensor, Tensor]:
        optimizer.zero_grad()
        scores_BM = model.scores(features)
        loss = cross_entropy(head(scores_BM), labels_B) + config.cco_weight * concept_loss(scores_BM, labels_B)
        loss.backward()
        return scores_BM.detach(), loss.detach()

    def step(batch: Batch) -> Tensor:
        scores_BM, loss = _within_memory(model, partial(differentiate, batch.features, batch.labels_B))
        head.track(scores_BM, batch.number)
        optimizer.step()
        return loss

    def validate() -> float:
        head.fold_into(model)
        scores = model.still_scores()
        return accuracy(map_rows(lambda rows: model.head(scores(rows)).argmax(1), val, task.device), task.val.labels_N)

    model.facts["best_epoch"] = Training(
        task=task,
        state=nn.ModuleList([model, head, concept_loss]),
        optimizers=[optimizer],
        step=step,
        validate=partial(_within_memory, model, validate),
        epochs=epochs,
        batch_size=config.batch_size,
        patience=config.patience,
        # A few-shot epoch is a step or two, which a pass over the whole validation split would dwarf.
        check_every=1 if config.epochs else epochs // _EPOCHS,
        rate=lambda done: (1 + math.cos(math.pi * done / epochs)) / 2,
        remedy="Lower learning_rate or raise temperature",
    ).run()
    if config.module != "attention":
        model.caveat = f"the variant with {'LoRA' if config.module == 'lora' else 'an adapter'} in place of attention"
    return model


def _within_memory(model: CoatCbm, work: Callable[[], T]) -> T:
    """Each time that a GPU runs out of memory, halve the chunk of concepts for good and try again."""
    while isinstance(model.module, ConceptAttention) and model.module.chunk_values > _LEAST_CHUNK_VALUES:
        try:
            return work()
        except torch.OutOfMemoryError:
            model.module.chunk_values //= 2
    return work()


@torch.no_grad()
def _initial_model(config: CoatCbmConfig, task: Task, bank: Bank) -> CoatCbm:
    text_ME = normalize(stacked(task.text_vectors, bank.concepts), dim=1)
    queries = max(1, round(config.query_ratio * len(text_ME))) if config.module == "attention" else None
    tower = task.tower() if config.module == "lora" and task.tower else None
    with seeded(task.seed):
        lora = Lora.started(tower, config.lora_rank, config.lora_layers) if tower else None
        shape = (task.train.features.shape[-1], len(task.classes), bank.concepts, text_ME.shape[1])
        model = CoatCbm(*shape, config.query_dim, queries, lora.arguments if lora else None)
    if lora:
        model.module.layers = lora
    model.membership_CM.copy_(bank.membership_CM(len(task.classes)))
    model.module.text_ME.copy_(text_ME)
    if isinstance(model.module, ConceptAttention):
        _start_attention(model.module, task)
    return model


def _start_attention(attention: ConceptAttention, task: Task) -> None:
    if attention.group_M is not None:
        attention.group_M.copy_(group_concepts(attention.text_ME, len(attention.queries_GK), task.seed))
    # Concepts must start out looking at different places, but not each at a single patch: much smaller or
    # larger queries both cost accuracy. Encoders' tokens differ in scale, so the queries are set by theirs.
    count = len(task.train.labels_N)
    spread = float(task.train.features[torch.arange(0, count, math.ceil(count / 64))].float().var(1).mean().sqrt())
    if spread > 0:
        attention.queries_GK.mul_(_FIRST_LOGIT_SPREAD / spread)
    if task.projection_DE is not None:
        # The encoder's projection grounds the scores in text from the first step. Cosines ignore its
        # scale, so it takes that of the random start, and one learning rate suits every encoder.
        value_DE = attention.value_DE
        value_DE.copy_(task.projection_DE * (value_DE.norm() / task.projection_DE.norm()))


METHOD = Method(
    config=CoatCbmConfig,
    model=CoatCbm,
    needs=needs,
    fit=fit,
    needs_follow=("module", "patch_grid"),
    uses_bank=True,
    uses_owners=True,
)
