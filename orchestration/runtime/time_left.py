"""Estimating a plan's time from the rates that its home has measured."""

import statistics
from dataclasses import dataclass, field

from cbm.errors import listed
from orchestration.planning.plan import Plan
from orchestration.planning.resolving import ready_histories
from orchestration.planning.resources import encoding_pool
from orchestration.runtime.rates import FIT, seconds_for
from orchestration.runtime.runner import Runner


@dataclass
class TimeLeft:
    seconds: dict[str, float] = field(default_factory=dict)
    """For `encoding` and for `fits`, the time of the work that has a rate."""
    unmeasured: list[str] = field(default_factory=list)
    """The models, methods and datasets that have no measured rate."""

    def add(self, stage: str, name: str, seconds: float | None) -> None:
        if seconds is not None:
            self.seconds[stage] = self.seconds.get(stage, 0) + seconds
        elif name not in self.unmeasured:
            self.unmeasured.append(name)

    def __str__(self) -> str:
        parts = " and ".join(f"{_spoken(seconds)} for {stage}" for stage, seconds in self.seconds.items())
        known = [f"Time: about {parts}, by the rates that this home has measured."] * bool(parts)
        lacking = f"This home has measured no rate for {listed(self.unmeasured)}, so there is no estimate of that time."
        return " ".join(known + [lacking] * bool(self.unmeasured)) or "Time: nothing is left to encode or fit."


def time_left(plan: Plan, runner: Runner) -> TimeLeft:
    """Estimate the work left. A fit takes as long as its cell's earlier fits, or else its method's time per image."""
    left, home, pool = TimeLeft(unmeasured=list(plan.waiting)), plan.home, runner.trial_pool()
    device = encoding_pool(plan.study.resources, runner.nodes()).device
    for use in plan.wanted:
        name, jobs = use if isinstance(use, str) else use.name, plan.jobs(use)
        images, texts = sum(job.images for job in jobs), sum(len(job.texts) for job in jobs)
        if images or texts:
            left.add(
                "encoding", name, seconds_for(home, (name, "images" if images else "texts", device), images or texts)
            )
    histories = ready_histories(plan)
    for cell in plan.listed:
        history = histories.get(cell)
        name = cell.row.plugin.spec if cell.row.plugin else cell.row.method
        by_rate = seconds_for(home, (cell.row.method, FIT, pool.device), len(cell.slice.draws[0].train))
        # A trial may be pruned, but a confirmation always runs to its end.
        models = (history.counted, history.complete) if history else ([], [])
        for fits, records in zip(history.fits_left() if history else cell.fits, models, strict=True):
            own = [record.ended - record.started for record in records if record.device == pool.device]
            each = statistics.fmean(own) if own else by_rate
            if fits:
                left.add("fits", name, each and each * fits / pool.size)
    return left


def _spoken(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
