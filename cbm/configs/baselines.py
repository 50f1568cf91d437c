"""The baselines' settings."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from cbm.config import Config, Quantile, Ridge, Threshold
from cbm.late import Late

AUTHORS_REGION_IMAGES = 50


class LinearProbeConfig(Config):
    inverse_penalty: float = Field(default=0.316, gt=0)
    """C in ½‖W‖² + C·Σ CE, as in scikit-learn. The default is that of CLIP's own example."""
    features: Literal["pooled", "embedding"] = "pooled"
    max_iterations: int = Field(default=1000, ge=1)


class ZeroShotConfig(Config):
    templates: list[str] = Field(default=["a photo of a {}."], min_length=1)
    """A class's vector is the mean over these prompts, with its name in place of `{}`."""

    @field_validator("templates")
    @classmethod
    def _name_the_class(cls, templates: list[str]) -> list[str]:
        if not all("{}" in template for template in templates):
            raise ValueError("every template needs {} where the class name goes")
        return templates


class MajorityConfig(Config):
    """There is nothing to set."""


class PcbmConfig(Config):
    sparsity: float = Field(default=1e-5, gt=0)
    """λ of the elastic net."""
    l1_ratio: float = Field(default=0.99, ge=0, le=1)
    max_passes: int = Field(default=10_000, ge=1)


class PcbmHConfig(PcbmConfig):
    residual_penalty: float = Field(default=1e-3, ge=0)
    """The strength of the penalty on the mean square of the residual's weights."""
    learning_rate: float = Field(default=0.01, gt=0)
    batch_size: int = Field(default=64, ge=1)
    epochs: int = Field(default=20, ge=1)
    patience: ClassVar[None] = None  # Not a setting: it never stops early.


class LfCbmConfig(Config):
    """Our defaults are `sparsity`, `batch_size` and `activation_threshold`, whose original 0.25 suits one scorer."""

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


class MixtureConfig(Config):
    """The learning rate and the patience are ours. The authors take 1e-5 to 5e-4, for 5,000 epochs or more."""

    per_class: int = Field(default=50, ge=1)
    """k: the most concepts that a class keeps."""
    learning_rate: float = Field(default=1e-2, gt=0)
    batch_size: int = Field(default=512, ge=1)
    epochs: int = Field(default=5000, ge=1)
    patience: int | None = Field(default=10, ge=1)
    """Stop after this many validation checks without a new best. Checks are ten epochs apart."""


class LaboConfig(MixtureConfig):
    discriminability_weight: float = Field(default=1e7, ge=0)
    coverage_weight: float = Field(default=1.0, ge=0)


class Lm4cvConfig(Config):
    """The whitening and the batch size are ours."""

    attributes: int | None = Field(default=None, ge=1, le=100_000)
    """K, the number of attributes to select. None is five for each class, or all that the bank has if fewer."""
    distance_power: int | None = Field(default=3, ge=0)
    """p of the Mahalanobis term. None leaves the term out."""
    whitening: Ridge = 0.01
    """The ridge for whitening the chosen attributes' scores for a new head. None keeps training the first head."""
    learning_rate: float = Field(default=0.01, gt=0)
    batch_size: int = Field(default=512, ge=2)
    epochs: int = Field(default=5000, ge=1)
    patience: int | None = Field(default=10, ge=1)


class ResCbmConfig(Config):
    residuals: int = Field(default=10, ge=0)
    """D: how many words are added to the bank."""
    sparsity: float = Field(default=1e-5, ge=0)
    similarity_weight: float = Field(default=0.1, ge=0)
    learning_rate: float = Field(default=0.01, gt=0)
    batch_size: int = Field(default=256, ge=1)
    epochs: int = Field(default=50, ge=1)
    discovery_epochs: int = Field(default=20, ge=1)


class HybridCbmConfig(Config):
    """The defaults of `sample`, `learning_rate` and `patience` are ours."""

    static_per_class: int = Field(default=10, ge=1)
    dynamic_per_class: int = Field(default=10, ge=1)
    match_query_dim: int | None = Field(default=None, ge=1)
    """If set, use as many dynamic vectors as best match the parameter count of a CoAt-CBM with this query width."""
    name_weight: float = Field(default=0.5, ge=0)
    """α, the weight of the loss terms that tie a class's vectors to its name."""
    push_weight: float = Field(default=0.5, ge=0)
    """β, the weight of the loss terms that push a class's vectors away from other classes."""
    sparsity: float = Field(default=1e-3, ge=0)
    orthogonality_weight: float = Field(default=0.1, ge=0)
    alignment_weight: float = Field(default=0.01, ge=0)
    sample: int = Field(default=256, ge=2)
    """The most static vectors, and the most dynamic ones, that a step samples to compare the two sets."""
    learning_rate: float = Field(default=1e-2, gt=0)
    batch_size: int = Field(default=256, ge=1)
    epochs: int = Field(default=1000, ge=1)
    patience: int | None = Field(default=50, ge=1)


class DnCbmConfig(Config):
    """The expansion and the autoencoder's sparsity are the authors'. Their other settings suit millions of images."""

    expansion: int = Field(default=8, ge=1)
    """The number of autoencoder units for each dimension of the embedding."""
    autoencoder_sparsity: float = Field(default=3e-5, ge=0)
    autoencoder_learning_rate: float = Field(default=1e-3, gt=0)
    autoencoder_batch_size: int = Field(default=512, ge=1)
    autoencoder_epochs: int = Field(default=20, ge=1)
    sparsity: float = Field(default=0.01, ge=0)
    """The strength of the L1 penalty on the mean of the head's absolute weights."""
    learning_rate: float = Field(default=0.1, gt=0)
    batch_size: int = Field(default=512, ge=1)
    epochs: int = Field(default=200, ge=1)
    patience: int | None = Field(default=20, ge=1)


class V2cCbmConfig(MixtureConfig):
    guide: Literal["images", "names"] = "images"
    """What the pool is ranked by: a class's training images, or its name."""
    voters: int = Field(default=500, ge=1)
    """How many of the pool's images vote for a class, capped at the pool's size divided by the classes."""
    votes: int = Field(default=5, ge=1)


class DotCbmConfig(Config):
    """All of these defaults are ours."""

    concept_weight: float = Field(default=1.0, ge=0)
    orthogonality_weight: float = Field(default=0.1, ge=0)
    epsilon: float = Field(default=0.1, ge=0.04)
    """The weight of the transport's entropy term. Below 0.04 its kernel would underflow."""
    iterations: int = Field(default=50, ge=1)
    patch_grid: int | None = Field(default=None, ge=1, le=64)
    whitening: Ridge = 0.003
    learning_rate: float = Field(default=1e-3, gt=0)
    batch_size: int = Field(default=64, ge=2)
    epochs: int = Field(default=30, ge=1)
    patience: int | None = Field(default=8, ge=1)


class LoraLpConfig(Config):
    """The paper gives no settings for LoRA-LP, so all of these defaults are ours."""

    lora_rank: int = Field(default=8, ge=1)
    lora_layers: int | None = Field(default=None, ge=1)
    """How many of the last layers are adapted. None is all."""
    inverse_penalty: float = Field(default=0.316, gt=0)
    """C, the inverse ridge penalty of the linear probe that the head starts from."""
    learning_rate: float = Field(default=1e-4, gt=0)
    head_learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    batch_size: int = Field(default=32, ge=1)
    epochs: int = Field(default=10, ge=1)
    patience: int | None = Field(default=3, ge=1)


class VlgCbmConfig(Config):
    """The defaults are the authors' for CIFAR, except those of `patience` and `box_threshold`, which are ours."""

    box_threshold: Annotated[float, Field(ge=0, le=1)] | Quantile = Quantile(quantile=0.25)
    """The detector score that labels a concept present. The authors' 0.15 suits Grounding DINO, far above OWL-ViT's."""
    positive_weight: float = Field(default=0.2, gt=0)
    """The loss weights a positive label by this times its concept's ratio of negatives to positives."""
    sparsity: float = Field(default=7e-4, gt=0)
    l1_ratio: float = Field(default=0.99, ge=0, le=1)
    features: Literal["pooled", "embedding"] = "pooled"
    layers: int = Field(default=2, ge=1)
    learning_rate: float = Field(default=5e-4, gt=0)
    weight_decay: float = Field(default=1e-5, ge=0)
    batch_size: int = Field(default=32, ge=1)
    epochs: int = Field(default=40, ge=1)
    patience: int | None = Field(default=5, ge=1)
    max_passes: int = Field(default=10_000, ge=1)


class DcbmConfig(Config):
    """The numbers of images and clusters are the authors'. The head's defaults are ours."""

    region_images: Annotated[int, Late(50)] = Field(default=AUTHORS_REGION_IMAGES, ge=1, le=1000)
    """The number of each class's training images in which regions are proposed."""
    clusters: int = Field(default=2048, ge=2)
    """k of k-means, capped at the number of distinct regions."""
    sparsity: float = Field(default=1e-5, ge=0)
    """The strength of the L1 penalty on the sum of the head's absolute weights."""
    whitening: Ridge = 0.01
    """The ridge with which the head's scores are whitened in training, by the regions' Gram matrix."""
    learning_rate: float = Field(default=1e-3, gt=0)
    batch_size: int = Field(default=256, ge=1)
    epochs: int = Field(default=200, ge=1)
    patience: int | None = Field(default=20, ge=1)


class SupervisedCbmConfig(Config):
    """The forms are the paper's, and the defaults ours."""

    form: Literal["independent", "sequential", "joint"] = "sequential"
    """What the head learns from: the labels, the fitted layer's logits, or the layer's while both are trained."""
    concept_weight: float = Field(default=0.1, ge=0)
    """The joint form's λ, on the sum of the concepts' losses."""
    inverse_penalty: float = Field(default=1.0, gt=0)
    """C of the head's logistic regression."""
    features: Literal["pooled", "embedding"] = "pooled"
    learning_rate: float = Field(default=3e-4, gt=0)
    batch_size: int = Field(default=64, ge=1)
    epochs: int = Field(default=200, ge=1)
    patience: int | None = Field(default=10, ge=1)

    def idle(self) -> set[str]:
        return set() if self.form == "joint" else {"concept_weight"}
