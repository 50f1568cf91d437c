"""What a fit is given, and the record that it leaves."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from cbm.evaluation.metric_table import METRICS, options
from cbm.late import LATE_SETTINGS, Late, for_key, key_fields
from search_spaces.plugin_code import Code
from search_spaces.plugins import Plugin
from workloads.datasets.sampling import Sampling
from workloads.encoders.info import EncoderInfo, EncoderRef
from workloads.storage import VERSIONS, Home, Value, digest, named
from workloads.trials.older_results import older_result

Status = Literal["complete", "pruned", "failed"]
Point = tuple[int, dict[str, float]]
"""A step, and the metrics reported at it."""
_RELEASED_BLACK_BOXES = ("linear-probe", "zero-shot", "majority", "pcbm-h", "lora-lp")


class StoredBank(Value):
    """A bank as joined to a cell's classes."""

    FORMAT = "bank"
    texts: tuple[str, ...]
    owners: tuple[int, ...]
    words: tuple[str, ...] = ()


class Pool(Value):
    """A packed set of unlabelled images."""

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
    """Whether the fit uses the scorer. If not, the scorer gives only the CLIP score of a confirmed model."""
    pool: Pool | None = None
    concept_labels: str | None = None
    """The name of the dataset's stored labels. As with the manifest, only a fold's part of them is in a key."""
    plugin: Plugin | None = None
    """Where the method came from. `method` holds the hash of its source."""
    bottleneck: bool
    """Whether the method's models are bottlenecks. It is stored, so that reading results need not import the method."""

    @model_validator(mode="before")
    @classmethod
    def _with_bottleneck(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in `bottleneck` for a study that was stored without it."""
        if plugin := given.get("plugin"):
            return {"bottleneck": Plugin.model_validate(plugin).bottleneck} | given
        return {"bottleneck": given.get("method") not in _RELEASED_BLACK_BOXES} | given

    @property
    def late(self) -> dict[str, Any]:
        """The settings that the method has gained since its release, each at the value that it had in effect."""
        return LATE_SETTINGS.get(self.method, {})

    def completed(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The stored settings, plus each late setting that they lack."""
        return {**settings, **{name: value for name, value in self.late.items() if name not in settings}}


class Fold(Value):
    """A seed, and the fingerprints of the images that go with it. Only a confirmation has test images."""

    seed: int
    train: str
    val: str
    test: str | None = None
    confirms: bool = False
    bank: str | None = None
    """The name of a stored bank. A bank that is generated from few-shot images differs from seed to seed."""
    detections: EncoderInfo | None = None
    concept_labels: Annotated[str | None, Late(None)] = None
    """The fingerprint of the training and validation images' concept labels, if the fit learns from them."""
    prompts: Annotated[str | None, Late(None)] = None
    """A hash of the classes' names in plain words. It is set only where version 0.1.0 worded them differently."""
    objective: Annotated[str | None, Late(None)] = None
    """The fingerprint of the labels or code that a trial's exams read, where the objective needs an exam."""


class Exam(Value):
    """Something that a model is scored on after its fit. The result is stored apart, so a new exam needs no refit."""

    kind: Literal[
        "labels", "groups", "predictions", "saved model", "judge", "extra test", "metric", "reasons", "answering"
    ]
    """What its metrics in the table read, or else an extra test set, a plug-in metric or the questions of a review.

    `answering` gives no metric. It teaches a model to weigh a person's answers.
    """
    source: str = ""
    """The name of the stored labels, groups or test set's manifest, or a hash of the judge or a plug-in's source."""
    name: str = ""
    classes: tuple[int, ...] = ()
    """For a test set, the dataset's label for each of its classes."""
    left_out: Annotated[tuple[int, ...], Late(())] = ()
    """The rows of a test set that are copies of training or validation images, and so are not scored."""

    @property
    def metric(self) -> str:
        """The name of an extra test set's accuracy among a record's metrics."""
        return f"extra/{self.name}"


def table_exams(asked: Collection[str], bottleneck: bool = True) -> list[Exam]:
    """An exam for each of these names whose metrics need only the saved model or its predictions."""
    kinds: tuple[Literal["predictions", "saved model"], ...] = ("predictions", "saved model")
    return [
        Exam(kind=kind, name=name)
        for kind in kinds
        for name, own in options(kind).items()
        if name in asked and (bottleneck or not all(METRICS[one].bottlenecks_only for one in own))
    ]


class ExamResult(Value):
    FORMAT = "exam"
    fitted: float = 0
    """When its model's fit started. The result of a model that has since been fitted again does not count."""
    metrics: dict[str, float] = {}
    resampled: dict[str, list[float]] = {}
    """Each metric's values on the same resamples of the images for every model."""
    concepts: list[dict[str, Any]] = []
    """For each `concept` and the `label` that it is checked against, each metric with its 95% interval."""
    groups: list[dict[str, Any]] = []
    """The accuracy on each pair of class and group, as `SplitGroups.pairs` gives it."""
    curves: dict[str, list[tuple[int, float]]] = {}
    """For each order, accuracy by the number of concepts that are corrected to the image's labels."""
    facts: dict[str, float] = {}
    verdicts: list[list[bool | None]] = []
    """A judge's verdict on each top concept of each sampled image. None is an answer that was neither yes nor no."""
    precisions: tuple[str, ...] = ()
    """As in a `Record`. An extra test set's features may have another than the fit's."""
    traceback: str | None = None
    """Set if the exam ended in an exception. The next run tries again."""


class Job(Value):
    setup: Setup
    fold: Fold
    settings: dict[str, Any]
    exams: tuple[Exam, ...] = ()
    """What its model is scored on. They are no part of its key."""
    code: tuple[Code, ...] = ()
    """The source of its plug-ins. It travels with the job, and is never stored."""

    @field_validator("settings")
    @classmethod
    def _completed(cls, settings: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        return info.data["setup"].completed(settings) if "setup" in info.data else settings

    @property
    def key(self) -> str:
        """The job's name, which is a hash of all that its result depends on."""
        return named(self.setup.method, context(self.setup, self.fold), for_key(self.setup.late, self.settings))

    @property
    def record_file(self) -> str:
        return f"{'confirmations' if self.fold.confirms else 'trials'}/{self.key}.json"

    def exam_file(self, exam: Exam) -> str:
        folder = "judgements" if exam.kind == "judge" else "exams"  # `gc` leaves alone what a paid judge said.
        return f"{folder}/{self.key}-{digest(VERSIONS['exam'], key_fields(exam))}.json"

    def store_result(self, home: Home, record: "Record", exam: Exam, result: ExamResult) -> None:
        home.write(self.exam_file(exam), result.model_copy(update={"fitted": record.started}))

    def find_result(self, home: Home, record: "Record", exam: Exam) -> ExamResult | None:
        result = home.find(self.exam_file(exam), ExamResult)
        if result and result.fitted == record.started:
            return result
        older = older_result(home, dict(exam), dict(record))
        return ExamResult(**older) if older else None

    def find_record(self, home: Home) -> "Record | None":
        """The job's stored record, with the results of those of its exams that have been sat."""
        if (record := home.find(self.record_file, Record)) is None:
            return None
        results = {exam: one for exam in self.lacking(record) if (one := self.find_result(home, record, exam))}
        metrics = record.metrics | {name: value for one in results.values() for name, value in one.metrics.items()}
        return record.model_copy(update={"metrics": metrics, "exams": results}).completed(self.setup)

    def lacking(self, record: "Record") -> list[Exam]:
        """The exams that a record's saved model has yet to sit."""
        return [exam for exam in self.exams if record.model and exam not in record.exams]

    def stored(self, home: Home) -> "Record | None":
        """The job's record, or None while a worker has a fit or an exam to do. The driver asks a judge later."""
        record = self.find_record(home)
        return record if record and all(exam.kind == "judge" for exam in self.lacking(record)) else None


class Record(Value):
    FORMAT = "record"
    key: str
    status: Status
    reason: str | None = None
    traceback: str | None = None
    """Set if the fit ended in an exception. The next run tries again."""
    settings: dict[str, Any]
    seed: int
    metrics: dict[str, float] = {}
    """The metrics by which fits are compared. Only a complete fit has any."""
    measures: tuple[str, ...] = ()
    """Only earlier releases filled this in. `older_results` reads it."""
    facts: dict[str, float] = {}
    caveat: str | None = None
    curve: list[Point] = []
    corrections: list[tuple[int, float]] = []
    """A confirmed bottleneck's test accuracy, by the number of concepts corrected to the true class's."""
    model: str | None = None
    """A confirmed model's folder, within the home."""
    exams: dict[Exam, ExamResult] = Field(default={}, exclude=True)
    """The results of its exams. They are stored apart, and `Job.find_record` adds them."""
    started: float
    ended: float
    device: str
    hardware: str | None = None
    precisions: tuple[str, ...] = ()
    """The kinds of number in which its features were computed. Earlier releases did not record them."""
    node: str
    version: str

    @property
    def truth(self) -> ExamResult | None:
        """How a confirmed model did against the concept labels."""
        return next((result for exam, result in self.exams.items() if exam.kind == "labels"), None)

    def completed(self, setup: Setup) -> "Record":
        """A copy of the record that includes the settings that its method has gained since."""
        return self.model_copy(update={"settings": setup.completed(self.settings)})


_NOT_IN_KEYS = {
    # A fold has the fingerprints of the images and labels that these lead to. Their names cover test images too.
    "manifest",
    "concept_labels",
    "sampling.seed",
    "sampling.class_count",
    "sampling.shots",
    "pool.manifest",
    # `method` has the hash of its source.
    "plugin",
    # It follows from the method.
    "bottleneck",
    # It decides whether the scorer is in the key.
    "fits_with_scorer",
}


def context(setup: Setup, fold: Fold) -> list[Any]:
    """What results depend on besides the settings: the fold, and each field of the setup but `_NOT_IN_KEYS`."""
    scorer = setup.scorer.info.id if setup.scorer and (setup.fits_with_scorer or fold.confirms) else None
    fields: dict[str, Any] = key_fields(setup) | {"encoder": setup.encoder.info.id, "scorer": scorer}
    for part in ("sampling", "pool"):
        fields |= {f"{part}.{name}": value for name, value in (fields.pop(part) or {}).items()}
    listed = [fields.pop(name, None) for name in ("method", "revision", "encoder", "scorer", "pool.fingerprint")]
    others = {name: value for name, value in fields.items() if name not in _NOT_IN_KEYS}
    return [*listed, key_fields(fold), *([others] if others else [])]


def bank_file(name: str) -> str:
    return f"banks/{name}.json"
