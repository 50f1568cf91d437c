"""What a method is given, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from cbm.banks import Bank
from cbm.rows import Rows, map_rows

Input = str
"""`embedding`, an image's vector after the encoder's projection; `pooled`, the one before it; `tokens(...)`; or
`pixels`, which are not stored but read from the shards, as height × width × 3 values from 0 to 255."""
PIXELS = "pixels"


def tokens(grid: int | None = None) -> Input:
    """The global token and then the patches, or those averaged down to a square grid."""
    return "tokens" if grid is None else f"tokens-{grid}"


def grid_of(kind: Input) -> int | None:
    return int(kind.removeprefix("tokens-")) if kind.startswith("tokens-") else None


class Config(BaseModel):
    """A method's settings. Strict, so that `true` or "3" never passes for a number."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def idle(self) -> set[str]:
        """The settings that the others leave without effect. A default space does not search them."""
        return set()


@dataclass(frozen=True)
class Needs:
    """What must be encoded before a setting can be fitted."""

    input: Input | None = None
    texts: tuple[str, ...] = ()
    """Embedded by the encoder."""
    scorer_texts: tuple[str, ...] = ()
    """Embedded by the scorer, which then embeds the training and validation images too."""
    region_images: int = 0
    """In how many training images of each class regions are proposed."""

    @property
    def stored(self) -> Input | None:
        return None if self.input == PIXELS else self.input


@dataclass(frozen=True)
class Split:
    labels_N: Tensor
    features: Rows
    """The input that the method asked for; rows of no width if it asked for none."""
    scorer_NE: Rows | None = None
    detections_NW: Rows | None = None
    """A detector's best score for each concept of the image's own class, in the order of `Bank.by_class`."""


class Stages(Protocol):
    """Intermediate results that fits on the same data and seed may share."""

    def get(self, name: str, inputs: Mapping[str, Any]) -> dict[str, Tensor] | None: ...

    def put(self, name: str, inputs: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None: ...


class NoStages:
    """Keeps nothing, so that a fit starts from cold."""

    def get(self, name: str, inputs: Mapping[str, Any]) -> None:
        return None

    def put(self, name: str, inputs: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        return None


class Checkpoints:
    """Where a long fit leaves its state, to go on from there after its worker is lost. This one keeps nothing."""

    def due(self) -> bool:
        return False

    def save(self, name: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        return None

    def load(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        return None


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that a fit may see. Test data is not part of it."""

    classes: tuple[str, ...]
    """As one would say them, without a folder's number or underscores."""
    train: Split
    val: Split
    bank: Bank | None = None
    text_vectors: Mapping[str, Tensor] = field(default_factory=dict)
    scorer_text_vectors: Mapping[str, Tensor] = field(default_factory=dict)
    projection_DE: Tensor | None = None
    """The encoder's map from tokens to the image-text space, if it has a linear one."""
    pool_NE: Rows | None = None
    """Embeddings of unlabelled images, if the user gave any."""
    regions_NRE: Rows | None = None
    """Embeddings of the regions of some training images. One with fewer regions ends in zeros."""
    tower: Callable[[], nn.Module] | None = None
    """Loads a copy of the image tower, which takes pixels and gives every other input by name."""
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    report: Callable[[int, dict[str, float]], None] = lambda step, metrics: None
    """Takes a point of the training curves. A fit that reports `val/accuracy` can be pruned."""
    stages: Stages = field(default_factory=NoStages)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    scratch: Path | None = None
    """A folder for tables that are too large for memory."""


class Model(nn.Module):
    """A fitted classifier: scores from features, then logits from those scores alone.

    The scores of a bottleneck are its concepts'. A black box's are simply what its head reads, though it
    may describe images by concepts on the side. `type(model)(**model.arguments)` rebuilds the module for
    its weights.
    """

    NEAR: ClassVar[str] = "≈ "
    """Starts the name of a concept that is a vector, and only has a nearest text."""
    bottleneck: ClassVar[bool] = False
    membership_CM: Tensor
    """Which classes own each concept. A fit fills it in."""

    def __init__(self, width: int, classes: int, concepts: Sequence[str] | None = None) -> None:
        super().__init__()
        self.head = nn.Linear(width, classes)
        self.concepts = None if concepts is None else tuple(concepts)
        self.register_buffer("membership_CM", torch.zeros(classes, len(concepts or ()), dtype=torch.bool))
        self.arguments: dict[str, Any] = {"width": width, "classes": classes}
        if concepts is not None:
            self.arguments["concepts"] = list(concepts)
        self.facts: dict[str, float] = {}
        """What the fit came to, such as a threshold's raw value. Logged, but never compared."""
        self.caveat: str | None = None
        """What the leaderboard must say beside its result."""

    def attach(self, tower: nn.Module) -> None:
        """A model that reads pixels is saved without the image tower, and takes a fresh one once it is loaded."""
        raise NotImplementedError

    def trained_weights(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def scores(self, features: Tensor) -> Tensor:
        return features

    def concept_scores(self, scores_BM: Tensor) -> Tensor:
        """How strongly each of `concepts` shows, given the result of `scores`."""
        return scores_BM

    def attention(self, features: Tensor, concepts: Tensor) -> Tensor | None:
        """For a model that looks at tokens: images × tokens × those concepts."""
        return None

    @property
    def tells_owners_apart(self) -> bool:
        """False with no owners, and where every class owns every concept."""
        return bool(self.membership_CM.any() and not self.membership_CM.all())

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.scores(features))

    def logits(self, rows: Rows) -> Tensor:
        return map_rows(self, rows, self.head.bias.device)

    @torch.no_grad()
    def set_head(self, weight_CM: Tensor, bias_C: Tensor, mean_M: Tensor, deviation_M: Tensor) -> None:
        """Adopt a classifier of standardised scores, folded so that it reads the raw ones."""
        self.head.weight.copy_(weight_CM / deviation_M)
        self.head.bias.copy_(bias_C - self.head.weight @ mean_M)


@dataclass(frozen=True, kw_only=True)
class Method:
    config: type[Config]
    model: type[Model]
    needs: Callable[[Any, Sequence[str], Bank | None], Needs]
    """Takes the config, the class names and the bank."""
    needs_follow: tuple[str, ...] = ()
    """The settings that `needs` reads. None may be a real number, since each combination is asked about."""
    check: Callable[[Any, Bank], None] = lambda config, bank: None
    """Refuses a setting that the bank is too small for."""
    fit: Callable[[Any, Task], Model]
    uses_bank: bool = False
    """Whether it cannot be fitted without a bank."""
    accepts_bank: bool = False
    """Whether it does without one, but takes the dataset's if there is one."""
    uses_owners: bool = False
    """Whether a flat bank will not do."""
    uses_words: bool = False
    """Whether it needs the bank's `words`."""
    uses_phrases: bool = False
    """Whether words that are taken from the bank include its whole concepts."""
    uses_pool: bool = False
    detects: Literal["concepts", "regions"] | None = None
    """What a second model must find in the images first."""
    revision: int = 1
    """Raise it with any change to the results, so that earlier trials stop counting."""


def stacked(vectors: Mapping[str, Tensor], texts: Sequence[str]) -> Tensor:
    return torch.stack([vectors[text] for text in texts])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initial weights of modules built on the CPU, and leave the caller's stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
