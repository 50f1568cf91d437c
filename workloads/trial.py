"""Re-exports `run_trial` under its released import path. It is defined in `workloads.trials.trial`."""

from workloads.trials.trial import run_trial

__all__ = ["run_trial"]
