"""CoAt-CBM's settings."""

from typing import Annotated, Literal

from pydantic import Field

from cbm.config import Config, Ridge
from cbm.late import Late

LossName = Literal["contrastive", "per-positive", "bce", "none"]
_OF_ENCODER_START = {"global_share", "logit_spread", "attention_warmup"}
_OF_ATTENTION = {"features", "query_dim", "query_ratio", "patch_grid", "start", *_OF_ENCODER_START}


class CoatCbmConfig(Config):
    """`query_dim`, `cco_weight` and the kinds of loss and module are the paper's. The other defaults are ours."""

    query_dim: int = Field(default=2048, ge=1)
    """d_k of Equation 1."""
    cco_weight: float = Field(default=0.5, ge=0)
    """λ, the weight of Equation 3 beside the classification loss."""
    temperature: float = Field(default=0.25, gt=0)
    """τ of Equation 3. With a small one, a single high concept of the class satisfies the loss."""
    concept_loss: LossName = "contrastive"
    module: Literal["attention", "adapter", "lora"] = "attention"
    features: Annotated[Literal["tokens", "values"], Late("tokens")] = "tokens"
    """What attention reads: the encoder's last tokens, as in the paper, or its patches by the value path."""
    lora_rank: int = Field(default=8, ge=1)
    lora_layers: int | None = Field(default=None, ge=1)
    """How many of the encoder's last layers `lora` adapts. None is all."""
    query_ratio: float = Field(default=1.0, gt=0, le=1)
    """The ratio of queries to concepts. Below 1, concepts with similar texts share a query."""
    patch_grid: int | None = Field(default=None, ge=1, le=64)
    """Average the patches down to a grid of this side before they are stored. None keeps them all."""
    start: Annotated[Literal["random", "encoder"] | None, Late("encoder")] = None
    """`random` is the paper's model: random weights, and a plain head. `encoder` starts from the encoder's own cosines,
    which suits a few images, and is the only one that reads the next four settings. None chooses by the images.
    """
    global_share: Annotated[float, Late(0.0)] = Field(default=0.6, ge=0, lt=1)
    """About how much of each concept's attention starts on the class token, if there is one. 0 favours none."""
    logit_spread: Annotated[float, Late(0.7)] = Field(default=0.02, gt=0)
    """The deviation of each concept's attention logits over an image's patches, at the start."""
    attention_warmup: Annotated[int, Late(0)] = Field(default=1000, ge=0)
    """Warm-up for the queries and keys: their rate rises from 0 over this many steps ÷ the mean images of a class.

    At their full rate they overfit a few images within a few steps.
    """
    whitening: Ridge = 0.003
    """The ridge with which the head's scores are whitened in training."""
    batch_size: int = Field(default=64, ge=2)
    learning_rate: float = Field(default=1e-3, gt=0)
    head_learning_rate: float = Field(default=2e-3, gt=0)
    weight_decay: float = Field(default=0.3, ge=0)
    epochs: int | None = Field(default=None, ge=1)
    """The most epochs to train. None is 40, or more where that would come to fewer than 800 steps."""
    patience: int | None = Field(default=8, ge=1)
    """Stop after this many checks of validation accuracy without a new best. None never stops early."""

    def idle(self) -> set[str]:
        of_start = {*_OF_ENCODER_START, "whitening"} if self.start == "random" else set()
        idle = of_start if self.module == "attention" else set(_OF_ATTENTION)
        if self.concept_loss == "none":
            return idle | {"cco_weight", "temperature"}
        return idle | {"temperature", "concept_loss"} if self.cco_weight == 0 else idle
