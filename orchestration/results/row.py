"""One line of the leaderboard."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from search_spaces.dimensions import Settings
from search_spaces.study_file.sections import Control

Role = Literal["bottleneck", "black box", "control"]


class Lead(TypedDict):
    """A row's margin in accuracy over another, with its 95% interval."""

    over: str
    by: float
    low: float
    high: float
    significant: bool | None


class Comparison(Lead):
    """A lead that a user asked for. It is `significant` by `p_holm`, which allows for all that were asked for."""

    p: float
    p_holm: float
    across_datasets: dict[str, float] | None


@dataclass(kw_only=True)
class Row:
    """A leaderboard row, with the fields of its JSON in order. The manual's page on the leaderboard defines them."""

    study: str
    dataset: str
    row: str
    method: str
    encoder: str
    encoder_fingerprint: str
    scorer: str | None
    bank: str | None
    detector: str | None
    role: Role
    control: Control | None
    split: str | None
    skipped_images: list[str]
    shots: int | Literal["all"]
    classes: int
    class_count: int | None
    rank: int | None = None
    lead: Lead | None = None
    published: dict[str, Any] | None
    means: dict[str, float | None]
    """Each metric of the table, as a mean over the confirmation seeds. In JSON these are fields of the row."""
    judged: dict[str, dict[str, Any]] | None
    accuracy_std: float | None
    val_accuracy: float | None
    seeds: int
    trials: int
    budget: int
    status: str
    note: str | None
    fingerprint: str
    params: Settings | None
    searched: list[str]
    metrics: list[str]
    model: str | None
    runs: list[dict[str, Any]]
    front: list[dict[str, Any]] | None
    objective: list[str]
    intervals: dict[str, tuple[float, float]]
    extra_tests: dict[str, float]
    over_control: Lead | None = None
    data_notes: list[str]
    comparisons: list[Comparison] = field(default_factory=list)
    traceback: str | None
    images: dict[str, int] | None
    repeats: dict[str, int] | None
    accuracy_without_repeats: float | None = None
    given_concept_labels: bool = False

    @property
    def conditions(self) -> tuple[Any, ...]:
        """What two rows must share to be compared."""
        return self.dataset, self.fingerprint, self.shots, self.encoder, self.encoder_fingerprint

    def __getitem__(self, name: str) -> Any:
        """A metric or a field, by its name in JSON."""
        return self.means[name] if name in self.means else getattr(self, name, None)

    def as_dict(self) -> dict[str, Any]:
        return {name: self[name] for own in vars(self) for name in (self.means if own == "means" else [own])}
