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
from cbm.config import Config, Ridge, log_range
from cbm.evaluation.metrics import accuracy
from cbm.fitting.lora import Lora
from cbm.fitting.standardising import StandardisingHead
from cbm.fitting.training import Batch, Training, cosine
from cbm.inputs import PIXELS, tokens, values
from cbm.interface import Method, Model, Needs, Task, seeded, stacked
from cbm.methods.coat_cbm.adapter import ConceptAdapter
from cbm.methods.coat_cbm.attention import ConceptAttention, group_concepts
from cbm.methods.coat_cbm.losses import ConceptLoss, LossName
from cbm.rows.batches import batch_count
from cbm.rows.reading import Feed, map_rows

_EPOCHS, _FEWEST_STEPS, _STEPS_BETWEEN_CHECKS = 40, 800, 20
_IMAGES_FOR_RANDOM_START = 8
"""The mean training images of a class from which a random start is as accurate as the encoder's, or more."""
_RANDOM_LOGIT_SPREAD, _OWN_WEIGHT = 0.4, 0.1
_LEAST_CHUNK_VALUES = 2**12
_OF_ENCODER_START = {"global_share", "logit_spread", "attention_warmup"}
_OF_ATTENTION = {"features", "query_dim", "query_ratio", "patch_grid", "start", "bfloat16", *_OF_ENCODER_START}

T = TypeVar("T")


class CoatCbmConfig(Config):
    """`query_dim`, `cco_weight` and the kinds of loss and module are the paper's. The other defaults are ours."""

    query_dim: int = Field(default=2048, ge=1)
    """d_k of Equation 1."""
    cco_weight: float = Field(default=0.5, ge=0)
    """λ, the weight of Equation 3 beside the classification loss."""
    temperature: float = Field(default=0.25, gt=0)
    """τ of Equation 3. With a small one, a single high concept of the class satisfies the loss."""
    concept_loss: LossName = "contrastive"
    """`contrastive` is Equation 3. `per-positive` is ours, and asks for every concept of the class to score high."""
    module: Literal["attention", "adapter", "lora"] = "attention"
    """The paper's attention, or one of the two rivals that it is compared with."""
    features: Literal["tokens", "values"] = "tokens"
    """What attention reads: the encoder's last tokens, as in the paper, or its patches by the value path."""
    lora_rank: int = Field(default=8, ge=1)
    lora_layers: int | None = Field(default=None, ge=1)
    """How many of the encoder's last layers `lora` adapts. None is all."""
    query_ratio: float = Field(default=1.0, gt=0, le=1)
    """The ratio of queries to concepts. Below 1, concepts with similar texts share a query."""
    patch_grid: int | None = Field(default=None, ge=1, le=64)
    """Average the patches down to a grid of this side before they are stored. None keeps them all."""
    start: Literal["random", "encoder"] | None = None
    """`random` is the paper's model: random weights, and a plain head. `encoder` starts from the encoder's own cosines,
    which suits a few images, and is the only one that reads the next four settings. None chooses by the images.
    """
    global_share: float = Field(default=0.9, ge=0, lt=1)
    """About how much of each concept's attention starts on the class token, if there is one. 0 favours none."""
    logit_spread: float = Field(default=0.02, gt=0)
    """The deviation of each concept's attention logits over an image's patches, at the start."""
    attention_warmup: int = Field(default=1000, ge=0)
    """The attention's rate rises from 0 over this many steps ÷ the mean images of a class.

    At its full rate it overfits a few images within a few steps.
    """
    whitening: Ridge = 0.1
    """The ridge with which the head's scores are whitened in training."""
    batch_size: int = Field(default=64, ge=2)
    learning_rate: float = Field(default=1e-3, gt=0)
    head_learning_rate: float = Field(default=2e-3, gt=0)
    weight_decay: float = Field(default=0.3, ge=0)
    epochs: int | None = Field(default=None, ge=1)
    """The most epochs to train. None is 40, or more where that would come to fewer than 800 steps."""
    patience: int | None = Field(default=8, ge=1)
    """Stop after this many checks of validation accuracy without a new best. None never stops early."""
    bfloat16: bool = False
    """Take the attention's products in bfloat16 while training. It is slow on a processor that lacks that type."""

    def idle(self) -> set[str]:
        of_start = {*_OF_ENCODER_START, "whitening"} if self.start == "random" else set()
        idle = of_start if self.module == "attention" else set(_OF_ATTENTION)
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
        """Without `queries`, scores are cosines with one image vector: the adapter's, or with `lora` the encoder's."""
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
        """A cheaper `scores` function, which is valid only until the weights change."""
        if isinstance(self.module, ConceptAttention):
            return partial(self.module, probes_DG=self.module.probes_DG())
        return self.module


def needs(config: CoatCbmConfig, classes: Sequence[str], bank: Bank) -> Needs:
    attended = (tokens if config.features == "tokens" else values)(config.patch_grid)
    inputs = {"attention": attended, "adapter": "embedding", "lora": PIXELS}
    return Needs(inputs[config.module], texts=bank.concepts)


def fit(config: CoatCbmConfig, task: Task) -> Model:
    assert task.bank is not None
    model = _initial_model(config, task, task.bank).to(task.device)
    at_random = _starts_at_random(config, task)
    # A random start learns through its plain head, which can only be sure of a class once the cosines lie far apart.
    # The encoder's cosines lie close together, and a standardising head lets them stay so.
    head = model.head if at_random else StandardisingHead(task, model.module.text_ME, config.whitening)
    if isinstance(head, StandardisingHead) and config.module != "attention":
        head.start(model.scores)
    concept_loss = ConceptLoss(config.concept_loss, config.temperature, model.membership_CM)
    val = Feed(task.val.features, task.device)

    per_epoch = batch_count(len(task.train.labels_N), config.batch_size)
    epochs = config.epochs or max(_EPOCHS, math.ceil(_FEWEST_STEPS / per_epoch))
    warms_up = config.module == "attention" and not at_random
    warmup = warms_up * config.attention_warmup * len(task.classes) / len(task.train.labels_N)
    groups: list[dict[str, Any]] = [
        {"params": list(model.module.parameters())},
        {"params": [*head.parameters(), concept_loss.bias], "lr": config.head_learning_rate},
    ]
    optimizer = torch.optim.AdamW(groups, lr=config.learning_rate, weight_decay=config.weight_decay, fused=True)

    def differentiate(features: Tensor, labels_B: Tensor) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(task.device.type, torch.bfloat16, enabled=config.bfloat16 and config.module == "attention"):
            scores_BM = model.scores(features).float()
        loss = cross_entropy(head(scores_BM), labels_B) + config.cco_weight * concept_loss(scores_BM, labels_B)
        loss.backward()
        return loss.detach()

    def step(batch: Batch) -> Tensor:
        loss = _within_memory(model, partial(differentiate, batch.features, batch.labels_B))
        # Training sets each group's rate afresh before every step.
        optimizer.param_groups[0]["lr"] *= (batch.number / max(batch.number, warmup)) ** 2
        optimizer.step()
        return loss

    def validate() -> float:
        scores = model.still_scores()
        if isinstance(head, StandardisingHead):
            head.fold_into(model, scores)
        return accuracy(map_rows(lambda rows: model.head(scores(rows)).argmax(1), val, task.device), task.val.labels_N)

    model.facts["random_start"] = at_random
    model.facts["best_epoch"] = Training(
        task=task,
        state=nn.ModuleList([model, concept_loss, *([] if at_random else [head])]),
        optimizers=[optimizer],
        step=step,
        validate=partial(_within_memory, model, validate),
        length=epochs,
        batch_size=config.batch_size,
        patience=config.patience,
        latest_of_equals=True,  # Accuracy levels off before the concept loss has done its work.
        # A few-shot epoch is a step or two, which a pass over the whole validation split would dwarf.
        check_every=max(1, min(epochs // _EPOCHS, _STEPS_BETWEEN_CHECKS // per_epoch)),
        rate=cosine(epochs),
        remedy="Lower learning_rate or raise temperature",
    ).run()
    if config.module != "attention":
        model.caveat = f"the variant with {'LoRA' if config.module == 'lora' else 'an adapter'} in place of attention"
    elif config.bfloat16:
        model.caveat = "its attention was trained in bfloat16"
    return model


def _starts_at_random(config: CoatCbmConfig, task: Task) -> bool:
    enough = len(task.train.labels_N) >= _IMAGES_FOR_RANDOM_START * len(task.classes)
    return config.module == "attention" and (config.start == "random" if config.start else enough)


def _within_memory(model: CoatCbm, work: Callable[[], T]) -> T:
    """Run `work`. Whenever the GPU runs out of memory, halve the attention's chunk size for good and try again."""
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
        _start_attention(config, model.module, task)
    # A concept whose weight for its own class started below zero would often learn to score its absence.
    owned_CM = model.membership_CM.float()
    model.head.weight.copy_(_OWN_WEIGHT * (owned_CM - owned_CM.mean(1, keepdim=True)))
    model.head.bias.zero_()
    return model


def _start_attention(config: CoatCbmConfig, attention: ConceptAttention, task: Task) -> None:
    if attention.group_M is not None:
        attention.group_M.copy_(group_concepts(attention.text_ME, len(attention.queries_GK), task.seed))
    count = len(task.train.labels_N)
    tokens_BTD = task.train.features[torch.arange(0, count, math.ceil(count / 64))].float().cpu()
    at_random = _starts_at_random(config, task)
    # Encoders' tokens differ in scale, so the queries are set by theirs.
    if (spread := float(tokens_BTD.var(1).mean().sqrt())) > 0:
        attention.queries_GK.mul_((_RANDOM_LOGIT_SPREAD if at_random else config.logit_spread) / spread)
    if at_random:
        return
    if config.global_share:
        attention.favour_class_token(tokens_BTD, config.global_share)
    projection_DE = task.projection_DE if config.features == "tokens" else torch.eye(tokens_BTD.shape[2])
    if projection_DE is not None:
        # The encoder's projection grounds the scores in text from the first step. Cosines ignore its
        # scale, so it takes that of the random start, and one learning rate suits every encoder.
        value_DE = attention.value_DE
        value_DE.copy_(projection_DE * (value_DE.norm() / projection_DE.norm()))


METHOD = Method(
    CoatCbmConfig,
    CoatCbm,
    needs,
    fit,
    needs_follow=("module", "features", "patch_grid"),
    uses_bank=True,
    uses_owners=True,
    revision=3,
    # Query width and λ follow the paper's sensitivity study. It gives no τ, so that range is ours.
    space={
        "query_dim": [512, 1024, 2048, 3072],
        "cco_weight": {"low": 0, "high": 0.9},
        "temperature": log_range(0.1, 0.5),
    },
)
