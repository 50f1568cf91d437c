"""PS-CBM's settings."""

from typing import Annotated, Literal

from pydantic import Field

from cbm.config import Config, Quantile, Threshold
from cbm.late import Late

Sharing = Literal["partial", "independent", "global"]
AMPLE_PASSES = 10_000


class PsCbmConfig(Config):
    """The thresholds' defaults and the concept layer's budget are ours; the rest are the authors'."""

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
    merge_share: float = Field(default=1.0, gt=0, le=1)
    """The share of each class's training images over which correlations are taken."""
    features: Literal["pooled", "embedding"] = "pooled"
    layers: int = Field(default=2, ge=1)
    """The number of linear maps in the concept layer, with a ReLU between each two."""
    batch_size: int = Field(default=256, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    steps: int | None = Field(default=None, ge=1)
    epochs: int | None = Field(default=None, ge=1)
    """The concept layer stops at `steps` or `epochs`, the sooner. With neither: 3,000 steps or 30 epochs, the later."""
    patience: int | None = Field(default=10, ge=1)
    """Stop after this many checks of the validation loss without a new best. None never stops early."""
    keep: Annotated[Literal["best", "last"], Late("best")] = "best"
    """The concept layer's weights: those of the best validation loss, or as in the authors' code the last."""
    max_passes: int = Field(default=AMPLE_PASSES, ge=1)

    def idle(self) -> set[str]:
        return {"merge_threshold", "merge_share"} if self.sharing == "independent" else set()
