"""The released name of `workloads.trials.trial`."""

from workloads.trials.trial import run_trial

__all__ = ["run_trial"]
