"""What a cell's records say: which trials count, which is best, and how it was confirmed."""

import operator

from cbm.evaluation.metric_table import stored_name
from orchestration.search.cells import Cell, StoredStudy
from orchestration.search.older_pruning import would_have_pruned
from search_spaces.dimensions import Choice, contains, size
from search_spaces.objectives import Pruning, goals_of, objective_of
from workloads.storage import Home, Value, digest
from workloads.trials.records import Exam, ExamResult, Job, Record

_LACKING = -1e9


class Trial(Value):
    """A trial's record as its cell stores it. `number` gives the order in which the cell's trials ended."""

    FORMAT = "record"
    number: int
    aim: str
    """A hash of the space and the objective that it was drawn for. It counts only in a search with that hash."""
    pruning: Pruning | None = None
    """The rule that it ran under. None where the stored trial does not say."""
    record: Record


class History:
    def __init__(self, home: Home, study: StoredStudy, cell: Cell) -> None:
        self.home, self.study, self.cell = home, study, cell
        self._folder = f"{study.folder}/{cell.id}"
        files = home.names(self._folder)
        stored = sorted(zip(files, home.read_all(files, Trial), strict=True), key=lambda pair: pair[1].number)
        self._stored = {
            file: trial.model_copy(update={"record": trial.record.completed(cell.setup)}) for file, trial in stored
        }
        self.budget = int(min(study.trials, size(cell.space)))
        own = [goal for goal in goals_of(study.objective) if cell.setup.bottleneck or not _of_concepts(study, goal)]
        self.goals = tuple(own or ["accuracy"])
        """The metrics that the search aims for. A black box skips those about concepts, or else uses accuracy."""
        self.by_groups = self.study.metric(self.goals[0]).reads == "groups"
        self.pareto = len(self.goals) > 1
        self.pruning: Pruning = study.pruning if self.goals == ("accuracy",) else "none"
        """Only a search for accuracy alone prunes, as the rules read no other goal."""
        as_before = {name: Choice(values=(value,)) for name, value in cell.setup.late.items()}
        space = {name: part.model_dump() for name, part in cell.space.items() if part != as_before.get(name)}
        self._aim = digest(objective_of(self.goals), space)
        # Stored trials may be marked with the study's whole objective, of which a black box has only a part.
        self._aims = {self._aim, digest(study.objective, space)}
        self._files = {
            trial.record.key: file
            for file, trial in self._stored.items()
            if trial.aim in self._aims or study.mixes_searches
        }
        """The file of each trial of the present search, by its key."""
        self._confirmed: dict[str, Record | None] = {}
        self.counted: list[Record] = []
        for trial in (self._stored[file] for file in self._files.values()):
            if not self.searched and contains(cell.space, trial.record.settings) and self._stands(trial):
                self.counted.append(trial.record)

    def _stands(self, trial: Trial) -> bool:
        """Whether a trial's outcome holds. A pruned one runs again under another rule, or with no rival left."""
        if trial.record.status != "pruned":
            return True
        if trial.pruning is None:
            return would_have_pruned(self.pruning, trial.record.curve, self.complete, self.cell.val_images)
        return trial.pruning == self.pruning and bool(self.complete)

    @property
    def trials(self) -> list[Trial]:
        """All of the cell's stored trials in order, also those of another space or objective, or a larger budget."""
        return list(self._stored.values())

    def add(self, record: Record) -> None:
        number = self.trials[-1].number + 1 if self._stored else 1
        trial = Trial(number=number, aim=self._aim, pruning=self.pruning, record=record)
        # Two searches may try one setting. Each has its own file, so that the earlier one stays whole.
        file = self._files.setdefault(record.key, f"{self._folder}/{record.key}-{self._aim}.json")
        self.home.write(file, trial)
        self._stored.pop(file, None)
        self._stored[file] = trial
        self.counted.append(record)

    def crashes(self) -> dict[str, list[str]]:
        """The traceback of each exception that ended a fit or an exam, with the files that record it."""
        found: dict[str, list[str]] = {}
        for record in (record for record in self.counted if record.traceback):
            found.setdefault(str(record.traceback), []).extend([self._files[record.key], f"trials/{record.key}.json"])
        jobs = {job.key: job for job in self.confirmation_jobs()}
        for record in self.confirmations():
            ends = {jobs[record.key].exam_file(exam): result.traceback for exam, result in record.exams.items()}
            for file, text in (ends | {jobs[record.key].record_file: record.traceback}).items():
                if text:
                    found.setdefault(text, []).append(file)
        return found

    def inherited(self) -> int:
        """How many counted trials were drawn for another space or objective. 0 if the whole space was tried."""
        if len(self.counted) == size(self.cell.space):
            return 0
        return sum(self._stored[self._files[record.key]].aim not in self._aims for record in self.counted)

    @property
    def searched(self) -> bool:
        return len(self.counted) == self.budget

    @property
    def complete(self) -> list[Record]:
        return [record for record in self.counted if record.status == "complete"]

    def values(self, record: Record) -> tuple[float, ...]:
        """What the search maximises. A trial that lacks a goal ranks by accuracy, below every one that has it."""
        found = {goal: record.metrics.get(stored_name(goal, "val")) for goal in self.goals}
        lacking, signs = _LACKING + record.metrics["val/accuracy"], {"higher": 1, "lower": -1}
        return tuple(
            lacking if value is None else signs[self.study.metric(goal).better] * value for goal, value in found.items()
        )

    def best(self) -> Record | None:
        """The best complete trial (of a Pareto front, by the first goal). Ties go to fewer concepts, then the first.

        A worst group has few images, so trials often tie on it. Those ties go to the more accurate trial first.
        """

        def standing(record: Record) -> tuple[tuple[float, ...], float, float]:
            accuracy = record.metrics["val/accuracy"] if self.by_groups else 0
            return self.values(record), accuracy, -record.metrics.get("concepts", 0)

        return max(self.complete, key=standing, default=None)

    def front(self) -> list[Record]:
        """The trials that no other equals or beats in every goal, in rising order of the first goal."""
        front: list[Record] = []
        for record in sorted(self.complete, key=self.values, reverse=True):
            if not any(all(map(operator.ge, self.values(other), self.values(record))) for other in front):
                front.append(record)
        return front[::-1]

    def confirmation_jobs(self) -> list[Job]:
        """The jobs that refit the best setting. Empty until the search ends, so test data never sways the choice."""
        best = self.best() if self.searched else None
        requested = self.study.requested_exams(self.cell)
        return [self.cell.job(best.settings, fold, requested) for fold in self.cell.confirmations] if best else []

    def confirmations(self) -> list[Record]:
        jobs = {job.key: job for job in self.confirmation_jobs()}
        self._confirmed = {key: self._confirmed.get(key) or job.stored(self.home) for key, job in jobs.items()}
        return [record for record in self._confirmed.values() if record]

    def model_folders(self) -> list[str]:
        """The folder of each seed's model, for a cell whose confirmations are all complete."""
        return [str(run.model) for run in self.confirmations()]

    def unjudged(self) -> list[tuple[Job, Record]]:
        """The confirmations that lack a judge's exam and still have their saved model."""
        jobs = {job.key: job for job in self.confirmation_jobs()}
        runs = (run for run in self.confirmations() if jobs[run.key].lacking(run))
        return [(jobs[run.key], run) for run in runs if self.home.exists(str(run.model))]

    def add_result(self, job: Job, exam: Exam, result: ExamResult) -> None:
        """Store a result for one of `confirmations`."""
        record = self._confirmed[job.key]
        assert record is not None
        job.store_result(self.home, record, exam, result)
        self._confirmed[job.key] = job.stored(self.home)

    def fits_left(self) -> tuple[int, int]:
        """How many trials and confirmations are left. Until the search ends, every confirmation is still to run."""
        if not self.searched:
            return self.budget - len(self.counted), len(self.cell.confirmations)
        return 0, len(self.confirmation_jobs()) - len(self.confirmations())


def _of_concepts(study: StoredStudy, name: str) -> bool:
    return study.metric(name).bottlenecks_only or study.metric(name).reads == "labels"


def read_histories(home: Home, study: StoredStudy) -> list[History]:
    return [History(home, study, cell) for cell in study.cells]
