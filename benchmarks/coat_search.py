"""A 30-trial CoAt-CBM search on stored tokens, beside the same trials each run to its end.

    python benchmarks/coat_search.py [--patch-grid SIDE] [--flowers FLOWERS] [--method METHOD] [--home HOME]

The search is `cbmlab run`, timed from its start to the end of its last trial. The trials that it pruned are then run to
their end. The baseline is all 30 whole trials' time, divided by the cores. Their curves are then replayed in shuffled
orders, to see how often the rule keeps a trial within a standard error of the best.
The data is birds50, or 12 shots of 50 classes of Flowers-102 if FLOWERS gives that dataset's `source`.
"""

import argparse
import math
import multiprocessing
import random
import statistics
import sys
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import optuna
import torch
from measuring import real_home, reference, report
from searching import cbmlab, only_cell, only_features

from orchestration.search.cell_search import MOST_IN_FLIGHT
from orchestration.search.pruning import Pruner
from search_spaces.objectives import Pruning
from workloads.storage.home import Home
from workloads.trial import run_trial
from workloads.trials.peak_memory import keep_freed_memory
from workloads.trials.records import Record

TRIALS, ORDERS = 30, 200


def as_a_worker() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    keep_freed_memory()


def told(record: Record) -> Record:
    """Print a trial's time and validation curve on standard error, and return it."""
    curve = [round(100 * metrics["val/accuracy"], 2) for _, metrics in record.curve if "val/accuracy" in metrics]
    print(record.status, f"{record.ended - record.started:.1f} s", curve, file=sys.stderr)
    return record


def best_accuracy(records: list[Record]) -> float:
    return max(record.metrics["val/accuracy"] for record in records if record.status == "complete")


def replayed(whole: list[Record], pruning: Pruning, seed: int) -> float:
    """The best accuracy that the rule keeps, if these trials run one after another in a shuffled order."""
    pruner, ended = Pruner(pruning, []), []
    for record in random.Random(seed).sample(whole, len(whole)):
        curves = (record.curve[:checks] for checks in range(1, len(record.curve) + 1))
        cut = next((curve for curve in curves if pruner.reason(record.key, curve)), None)
        ended.append(record.model_copy(update={"status": "pruned", "curve": cut}) if cut else record)
        pruner.end(ended[-1])
    return best_accuracy(ended)


def data(kept: Home, flowers: Path | None) -> dict[str, Any]:
    """The keys of the study that give its images."""
    if flowers:
        return {"datasets": {"flowers102": {"source": str(flowers.resolve())}}, "class_counts": [50], "shots": [12]}
    with tarfile.open(reference() / "data/birds50.tar.gz") as archive:
        archive.extractall(folder := kept.path("benchmark-data"), filter="data")
    return {"datasets": {"birds": {"source": str(folder / "birds50"), "concepts": str(folder / "birds50-bank.json")}}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--patch-grid", type=int, help="A coarser grid of patches, which makes every trial quicker.")
    parser.add_argument("--flowers", type=Path)
    parser.add_argument("--method", default="coat-cbm")
    with real_home(parser) as kept:
        given, cores = parser.parse_args(), min(joblib.cpu_count(), MOST_IN_FLIGHT)
        study = {"name": "coat", "encoder": "ViT-B-16/openai", "trials": TRIALS, "seeds": 1} | data(kept, given.flowers)
        study["methods"] = {given.method: {"patch_grid": given.patch_grid} if given.patch_grid else {}}
        study["resources"] = {"device": "cpu"}
        with only_features(study, kept) as home:
            started = time.time()
            cbmlab("run", study, home)
            history = only_cell(study, home)
            searched, cell = list(map(told, history.counted)), history.cell
            seconds = max(record.ended for record in searched) - started
            jobs = [cell.job(record.settings, cell.search) for record in searched if record.status == "pruned"]
            print(f"The search took {seconds:.0f} s to {best_accuracy(searched):.1%}, and pruned {len(jobs)} trials.")
            with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), as_a_worker) as pool:
                ended = {record.key: told(record) for record in pool.map(partial(run_trial, home), jobs)}
    whole = [ended.get(record.key, record) for record in searched]
    baseline = sum(record.ended - record.started for record in whole) / cores
    found, best = best_accuracy(searched), best_accuracy(whole)
    error = math.sqrt(best * (1 - best) / cell.val_images)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    replays = [replayed(whole, history.pruning, seed) for seed in range(ORDERS)]
    report(
        f"{len(searched)} trials on {cores} cores",
        f"{seconds:.0f} s against {baseline:.0f} s, {baseline / seconds:.2f} times sooner, with {len(jobs)} pruned. "
        f"The best validation accuracy is {found:.1%} against {best:.1%} ± {100 * error:.1f}. In {ORDERS} other orders "
        f"it averages {statistics.mean(replays):.1%}, and is within that error in "
        f"{statistics.mean(one >= best - error for one in replays):.0%}",
        "4, within a standard error",
        baseline >= 4 * seconds and found >= best - error,
    )
