"""The settings of `grounded-cbm`."""

from pydantic import Field

from cbm.config import Config


class GroundedCbmConfig(Config):
    """The defaults were chosen by cross-validation on the training and validation images of 50 species of CUB."""

    membership_weight: float = Field(default=4.0, ge=0)
    local_weight: float = Field(default=1.0, ge=0)
    """The weights of the regression and of the cosine at the noun, beside 1 for the whole image's cosine."""
    shared_weight: float = Field(default=0.5, ge=0)
    """The weight of the concepts that share a modifier, as "blue wings" and "a blue back" do."""
    ridge: float = Field(default=0.002, gt=0)
    """The regression's penalty, as a share of the embeddings' total variance."""
    grounding_rounds: int = Field(default=6, ge=0)
    """How often each noun's query is learned again from the patches that it finds. 0 keeps the text's own."""
    patch_grid: int | None = Field(default=None, ge=1, le=64)
    sparsity: float = Field(default=1e-3, gt=0)
    l1_ratio: float = Field(default=0.3, ge=0, le=1)
    max_passes: int = Field(default=10_000, ge=1)
