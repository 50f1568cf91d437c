"""How busy a search keeps 64 workers whose fits only sleep, beside workers that never wait.

    python benchmarks/many_workers.py [--seconds SECONDS] [--cells CELLS]

The driver is the real one, with Tune, Optuna, the records and MLflow. Ray is told that this machine has 64 CPUs. So
many real workers would need 25 GB, so each is replaced by one that loads no torch. It sleeps, reports to the driver
between its naps, and has one real worker write the record of a trivial fit. Only its sleep counts as busy.
By default the study has as many cells, trials and seeds as `ps-cbm-table-2`.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from measuring import report, scratch_home
from overhead import trivial_study

from orchestration.planning.study_files import load_study
from orchestration.runtime.cluster import Cluster
from orchestration.stages.flow import encode_study, run_study
from workloads.storage.home import Home
from workloads.trial import run_trial
from workloads.trials.records import Job

WORKERS, TRIALS, REPORTS = 64, 20, 5
Nap = tuple[int, int, float, float]
"""A worker's process id, which of its fit's naps this is, and the times at which it began and ended."""


class Recorder:
    """Runs each fit and keeps the naps. Every worker loads this class, so it must refer to nothing that needs torch."""

    def __init__(self, fit: Callable[[str], object]) -> None:
        self._fit, self._naps = fit, list[Nap]()

    def finish(self, job: str, naps: list[Nap]) -> None:
        self._fit(job)
        self._naps += naps

    def naps(self) -> list[Nap]:
        return self._naps


def run_asleep(study: dict[str, Any], home: Home, seconds: float) -> list[Nap]:
    """Run the study with fits that sleep for `seconds` on average, and return their naps."""
    import ray
    from ray import tune

    recorder = ray.remote(num_cpus=0)(Recorder).remote(lambda job: run_trial(home, Job.model_validate_json(job)))
    tuner = tune.Tuner

    def sleep(config: dict[str, Any]) -> None:
        naps, length = [], seconds / REPORTS * (0.5 + os.urandom(1)[0] / 255)
        for number in range(REPORTS):
            began = time.time()
            time.sleep(length)
            naps.append((os.getpid(), number, began, time.time()))
            if not json.loads(config["job"])["fold"]["confirms"]:
                tune.report({"message": json.dumps({"point": [number, {"val/accuracy": 1.0}]})})
        ray.get(recorder.finish.remote(config["job"], naps))
        tune.report({"message": json.dumps({"done": True})})

    with patch.object(tune, "Tuner", lambda fit, **options: tuner(tune.with_resources(sleep, {"cpu": 1}), **options)):
        run_study(load_study(study), home)
    return ray.get(recorder.naps.remote())


def busy_share(naps: list[Nap], start: float, end: float) -> float:
    return sum(max(0, min(ended, end) - max(began, start)) for _, _, began, ended in naps) / (WORKERS * (end - start))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=15, help="The mean length of a fit.")
    parser.add_argument("--cells", type=int, default=121)
    parser.add_argument("--seeds", type=int, default=4)
    given = parser.parse_args()
    with scratch_home() as home, Cluster() as cluster, patch("joblib.cpu_count", lambda: WORKERS):
        study = trivial_study(home, TRIALS) | {"seeds": given.seeds, "pruning": "none"}
        study["methods"] = {"linear-probe": {"max_iterations": {"each": list(range(1, given.cells + 1))}}}
        encode_study(load_study(study | {"resources": {"runner": "in-process", "encode_cpus": 1}}), home)
        cluster.connect()
        naps = run_asleep(study, home, given.seconds)
    starts = sorted((began, worker) for worker, number, began, _ in naps if number == 0)
    arrivals = sorted({worker: began for began, worker in reversed(starts)}.values())
    first, full, last, end = arrivals[0], arrivals[:WORKERS][-1], starts[-1][0], max(nap[3] for nap in naps)
    steady = busy_share(naps, full, last)
    report(
        f"{len(starts)} fits of {given.seconds:g} s in {given.cells} cells",
        f"{steady:.1%} busy for the {last - full:.0f} s from the last worker's arrival to the last fit's start, at "
        f"{sum(began >= full for began, _ in starts) / (last - full):.1f} fits a second. {len(arrivals)} workers were "
        f"started, which took {full - first:.0f} s. With that and the last fits, {busy_share(naps, first, end):.1%}",
        "90%",
        steady >= 0.9,
    )
