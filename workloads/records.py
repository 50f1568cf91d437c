"""What a fit is given, and the record that it leaves."""

from typing import Any, Literal

from workloads.cards import Card, EncoderRef
from workloads.hashing import named
from workloads.home import Home, Value
from workloads.sampling import Sampling

Status = Literal["complete", "pruned", "failed"]
Point = tuple[int, dict[str, float]]
"""A step, and the metrics reported at it."""


class StoredBank(Value):
    """A bank as joined to a cell's classes."""

    texts: tuple[str, ...]
    owners: tuple[int, ...]
    words: tuple[str, ...] = ()


class Pool(Value):
    """Unlabelled images."""

    manifest: str
    fingerprint: str


class Setup(Value):
    """All that a fit depends on, but for its settings and seed."""

    method: str
    revision: int
    manifest: str
    sampling: Sampling
    encoder: EncoderRef
    scorer: EncoderRef | None
    fits_with_scorer: bool
    """If not, the scorer gives only the CLIP score of a confirmed model."""
    pool: Pool | None = None


class Fold(Value):
    """A seed, and the fingerprints of the images that go with it. Only a confirmation has test images."""

    seed: int
    train: str
    val: str
    test: str | None = None
    confirms: bool = False
    bank: str | None = None
    """The name of a stored bank. One that is generated from a seed's shots is that seed's own."""
    detections: Card | None = None


class Job(Value):
    setup: Setup
    fold: Fold
    settings: dict[str, Any]
    measures: tuple[str, ...] = ()
    """Dear metrics that a confirmation is asked for. They are no part of its key, and are added to its record."""

    @property
    def key(self) -> str:
        """Names the job by all that its result depends on."""
        return named(self.setup.method, context(self.setup, self.fold), self.settings)

    @property
    def record_file(self) -> str:
        return f"{'confirmations' if self.fold.confirms else 'trials'}/{self.key}.json"

    def stored(self, home: Home) -> "Record | None":
        """Its record, if that leaves nothing to do."""
        record = home.find(self.record_file, Record)
        return record if record and (record.status != "complete" or {*self.measures} <= {*record.measures}) else None


class Record(Value):
    key: str
    status: Status
    reason: str | None = None
    settings: dict[str, Any]
    seed: int
    metrics: dict[str, float] = {}
    """The compared figures. Only a complete fit has any."""
    measures: tuple[str, ...] = ()
    facts: dict[str, float] = {}
    caveat: str | None = None
    curve: list[Point] = []
    corrections: list[tuple[int, float]] = []
    """A confirmed bottleneck's test accuracy, by the number of concepts corrected to the true class's."""
    model: str | None = None
    """A confirmed model's folder, within the home."""
    started: float
    ended: float
    device: str
    node: str
    version: str


def context(setup: Setup, fold: Fold) -> list[Any]:
    """What results depend on besides the settings. The manifest is left out: its name covers test images."""
    scorer = setup.scorer.card.id if setup.scorer and (setup.fits_with_scorer or fold.confirms) else None
    pool = setup.pool and setup.pool.fingerprint
    return [setup.method, setup.revision, setup.encoder.card.id, scorer, pool, fold.model_dump()]


def bank_file(name: str) -> str:
    return f"banks/{name}.json"
