"""What a cell's records say: which trials count, which is best, and how it was confirmed."""

from orchestration.cells import Cell, Snapshot
from search_spaces.dimensions import contains, size
from workloads.home import Home, Value
from workloads.records import Job, Record


class Trial(Value):
    """A record as one cell's own. Numbers give the order in which its trials ended."""

    number: int
    record: Record


class History:
    def __init__(self, home: Home, study: Snapshot, cell: Cell) -> None:
        self.home, self.study, self.cell = home, study, cell
        self._folder = f"{study.folder}/{cell.id}"
        self.trials = sorted((home.read(name, Trial) for name in home.names(self._folder)), key=lambda t: t.number)
        """All of them, also those of an earlier space or a larger budget."""
        self.budget = int(min(study.trials, size(cell.space)))
        in_space = [trial.record for trial in self.trials if contains(cell.space, trial.record.settings)]
        self.counted = in_space[: self.budget]

    def add(self, record: Record) -> None:
        trial = Trial(number=self.trials[-1].number + 1 if self.trials else 1, record=record)
        self.home.write(f"{self._folder}/{record.key}.json", trial)
        self.trials.append(trial)
        self.counted.append(record)

    @property
    def searched(self) -> bool:
        return len(self.counted) == self.budget

    @property
    def complete(self) -> list[Record]:
        return [record for record in self.counted if record.status == "complete"]

    def goal(self, record: Record) -> float:
        """What the search maximises. A method without concepts has no CEA, and is judged by accuracy."""
        by_cea = self.study.objective == "cea" and "val/cea" in record.metrics
        return record.metrics["val/cea" if by_cea else "val/accuracy"]

    def best(self) -> Record | None:
        """On a Pareto front, the most accurate point. Ties go to fewer concepts, then to the earlier trial."""
        return max(self.complete, key=lambda r: (self.goal(r), -r.metrics.get("concepts", 0)), default=None)

    def front(self) -> list[Record]:
        """The trials that none matches in accuracy with fewer concepts, or beats with as many."""
        front: list[Record] = []
        for record in sorted(self.complete, key=lambda r: (r.metrics.get("concepts", 0), -r.metrics["val/accuracy"])):
            if not front or record.metrics["val/accuracy"] > front[-1].metrics["val/accuracy"]:
                front.append(record)
        return front

    def confirmation_jobs(self) -> list[Job]:
        """None until the search is over, so that test data is met only once the choice is made."""
        best = self.best() if self.searched else None
        return [self.cell.job(best.settings, fold) for fold in self.cell.confirmations] if best else []

    def confirmations(self) -> list[Record]:
        found = (self.home.find(job.record_file, Record) for job in self.confirmation_jobs())
        return [record for record in found if record]

    def fits_left(self) -> tuple[int, int]:
        """Trials, and confirmations. While trials are left the best may change, so all of those count."""
        if not self.searched:
            return self.budget - len(self.counted), len(self.cell.confirmations)
        return 0, sum(not self.home.exists(job.record_file) for job in self.confirmation_jobs())
