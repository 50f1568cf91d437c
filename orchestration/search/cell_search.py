"""One cell's search: an Optuna study that is rebuilt from the records, and never proposes a setting twice."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from orchestration.search.history import History
from orchestration.search.pruning import Pruner
from search_spaces.dimensions import Choice, Dimension, Settings, points, searched
from workloads.storage import derive_seed
from workloads.trials.records import Job, Record

_RANDOM_TRIALS = 5
MOST_IN_FLIGHT = 4
"""The most trials of one cell that run at once. With more, TPE would have too little to learn from."""
_TPE_TRIES, _TRIES = 3, 20


class CellSearch:
    def __init__(self, history: History) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.history = history
        self.pruner = Pruner(history.pruning, history.counted)
        self._space = history.cell.space
        self._distributions = {name: _distribution(self._space[name]) for name in searched(self._space)}
        self.study = optuna.create_study(directions=["maximize"] * len(history.goals))
        self._asked: dict[str, optuna.Trial] = {}
        self._taken = {record.key for record in history.counted}
        # A stopped run may have finished later trials but not the first, which has the authors' or default settings.
        first = self._params(history.cell.first).items()
        self._first_is_taken = any(first <= self._params(record.settings).items() for record in history.counted)
        for record in history.counted:
            self.study.add_trial(self._as_trial(record))

    @property
    def in_flight(self) -> int:
        return len(self._asked)

    def ask(self) -> Job | None:
        """The next trial's job, or None if the budget is used up or too many trials are running."""
        number = len(self.history.counted) + self.in_flight
        if number >= self.history.budget or self.in_flight >= MOST_IN_FLIGHT:
            return None
        if not self._first_is_taken:
            self.study.enqueue_trial(self._params(self.history.cell.first))
            self._first_is_taken = True
        for attempt in range(_TRIES + 1):
            if attempt == _TRIES:
                # Chance keeps landing on what is taken, so this is a finite space that is nearly used up.
                left = (point for point in points(self._space) if self._job(point).key not in self._taken)
                self.study.enqueue_trial(self._params(next(left)))
            # Seeded by the trial's number, so that a resumed or extended search goes on as if never stopped.
            seed = derive_seed(self.history.study.seed, "sampler", number, attempt)
            self.study.sampler = (
                optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
                if attempt < _TPE_TRIES
                else optuna.samplers.RandomSampler(seed)
            )
            trial = self.study.ask(self._distributions)
            job = self._job(self._settings(trial.params))
            if job.key not in self._taken:
                break
            self.study.tell(trial, state=TrialState.FAIL)
        self._taken.add(job.key)
        self._asked[job.key] = trial
        return job

    def tell(self, record: Record) -> None:
        # The asked trial only held the place. Results enter one way, whether they are new or stored.
        self.study.tell(self._asked.pop(record.key), state=TrialState.FAIL)
        self.study.add_trial(self._as_trial(record))
        self.pruner.end(record)
        self.history.add(record)

    def _job(self, settings: Settings) -> Job:
        return self.history.cell.job(settings, self.history.cell.search)

    def _as_trial(self, record: Record) -> optuna.trial.FrozenTrial:
        outcome: dict[str, Any] = {"state": TrialState.PRUNED}
        # TPE ignores failed trials but ranks pruned ones last, and it should steer clear of both.
        if record.status == "complete":
            outcome = {"state": TrialState.COMPLETE, "values": self.history.values(record)}
        params = self._params(record.settings)
        return optuna.trial.create_trial(params=params, distributions=self._distributions, **outcome)

    def _params(self, settings: Settings) -> dict[str, Any]:
        """The settings as Optuna's parameters. A choice becomes its index, since its value may be a list or mapping."""
        params = {}
        for name in self._distributions.keys() & settings.keys():
            dimension, value = self._space[name], settings[name]
            params[name] = dimension.values.index(value) if isinstance(dimension, Choice) else dimension.number(value)
        return params

    def _settings(self, params: dict[str, Any]) -> Settings:
        return {
            name: dimension.values[params.get(name, 0)]
            if isinstance(dimension, Choice)
            else dimension.setting(min(max(params[name], dimension.low), dimension.high))
            for name, dimension in self._space.items()
        }


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(list(range(len(dimension.values))))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
