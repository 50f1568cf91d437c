"""One line of the leaderboard."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from search_spaces.dimensions import Settings
from search_spaces.study_file.sections import Control

Role = Literal["bottleneck", "black box", "control"]


class PluginName(str):
    """The name of a plug-in's metric. In a stored study, it may be one that a built-in metric has taken since."""


class Lead(TypedDict):
    """How far a row's test accuracy is above another's, with the 95% interval of that difference."""

    over: str
    by: float
    low: float
    high: float
    significant: bool | None
    """None if the difference passes the test but a row has only one seed, so it could be the luck of training."""


class Comparison(Lead):
    """A lead that a user asked for. `significant` goes by `p_holm`, the p-value corrected for all such pairs."""

    p: float
    p_holm: float
    across_datasets: dict[str, float] | None


def pair_name(pair: dict[str, Any]) -> str:
    return f"{pair['class']} in {pair['group']}"


@dataclass(kw_only=True)
class Row:
    """A leaderboard row, with the fields of its JSON in order. The manual's page on JSON defines them."""

    study: str
    dataset: str
    row: str
    method: str
    encoder: str
    encoder_fingerprint: str
    scorer: str | None = None
    bank: str | None = None
    detector: str | None = None
    role: Role
    control: Control | None = None
    split: str | None
    skipped_images: list[str]
    shots: int | Literal["all"]
    classes: int
    class_count: int | None
    rank: int | None = None
    lead: Lead | None = None
    published: dict[str, Any] | None = None
    means: dict[str, float | None]
    """Each metric of the table, as a mean over the confirmation seeds. In JSON these are fields of the row."""
    judged: dict[str, dict[str, Any]] | None = None
    accuracy_std: float | None
    val_accuracy: float | None = None
    seeds: int
    trials: int = 0
    budget: int
    status: str
    note: str | None
    fingerprint: str
    params: Settings | None = None
    searched: list[str] = field(default_factory=list)
    metrics: list[str]
    model: str | None = None
    runs: list[dict[str, Any]]
    front: list[dict[str, Any]] | None = None
    objective: list[str] = field(default_factory=list)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    extra_tests: dict[str, float] = field(default_factory=dict)
    over_control: Lead | None = None
    data_notes: list[str]
    comparisons: list[Comparison] = field(default_factory=list)
    traceback: str | None = None
    images: dict[str, int] | None
    repeats: dict[str, int] | None
    accuracy_without_repeats: float | None = None
    given_concept_labels: bool = False
    groups: list[dict[str, Any]] = field(default_factory=list)
    """Each `class` and `group`, with its test `images` and its mean `accuracy`, which is None for an absent pair."""
    review: dict[str, Any] | None = None
    """What people's answers say of its reasons, as `reviews.reviewed` gives it."""
    encoded_in: str | None = None

    @property
    def conditions(self) -> tuple[Any, ...]:
        """What two rows must share to be compared."""
        return self.dataset, self.fingerprint, self.shots, self.encoder, self.encoder_fingerprint

    @property
    def worst_groups(self) -> list[dict[str, Any]]:
        """Its pairs of class and group that have images, from the lowest accuracy up."""
        return sorted((pair for pair in self.groups if pair["images"]), key=lambda pair: pair["accuracy"])

    def __getitem__(self, name: str) -> Any:
        """A metric or a field, by its name in JSON."""
        return self.means[name] if name in self.means else getattr(self, name, None)

    def as_dict(self) -> dict[str, Any]:
        return {name: self[name] for own in vars(self) for name in (self.means if own == "means" else [own])}
