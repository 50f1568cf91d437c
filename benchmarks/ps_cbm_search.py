"""A 30-trial PS-CBM search of Flowers-102 on stored features, beside one run of the authors' code on the same ones.

    python benchmarks/ps_cbm_search.py --authors AUTHORS [--flowers FLOWERS] [--home HOME]

AUTHORS is a checkout of github.com/7494zdl/PS-CBM, whose script runs unchanged with its published command. FLOWERS is
the dataset's `source`, if it is not to be downloaded. Both sides are timed from the start of Python, on all the cores.
The search has its default settings. It is then extended to 180 trials, whose time is that of both commands.
"""

import argparse
import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from measuring import real_home, report, scratch_home, skip, timed
from searching import cbmlab, only_cell, only_features

from cbm.interface import stacked
from orchestration.results.leaderboard import leaderboard
from workloads.trials.job_data import JobData

DATASET = "Flower102"
TARGETS = {30: 0.5, 180: 1.0}
"""For each number of trials, the share of the authors' time that they may take."""
WITHOUT_ENCODERS = """
import runpy, sys, unittest.mock
for unused in ("clip", "pytorchcv", "pytorchcv.model_provider"):
    sys.modules[unused] = unittest.mock.NonCallableMock(spec=["get_model"])
sys.path.insert(0, sys.argv.pop(1))
runpy.run_path(sys.path[0] + "/run_train.py", run_name="__main__")
"""
"""Runs the script without the libraries that it needs only to encode images."""


def published_options(authors: Path) -> list[str]:
    lines = (authors / "run_commands.txt").read_text(encoding="utf-8").splitlines()
    (command,) = (line for line in lines if f"--dataset {DATASET} " in line and "clip_RN50" in line)
    return shlex.split(command)[2:]


def lay_out(data: JobData, folder: Path, bank: Path) -> None:
    """Write our features, labels and bank where the authors' script looks for those that it has stored."""

    def write(name: str | Path, text: str = "") -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")

    write(bank, json.dumps({"concepts": data.bank.texts, "concepts_to_class": data.bank.owners}))
    write(f"data/classes_name/{DATASET}_classes.txt", "\n".join(data.classes))
    torch.save(stacked(data.scorer_texts(), data.bank.texts), folder / f"{bank.stem}_ViT-B16.pt")
    for name in ("train", "val", "test"):
        split = data.split(name)
        labels_N, order_N = split.labels_N.sort(stable=True)
        for number, label in enumerate(labels_N.tolist()):  # It reads the labels from the images' folders.
            write(f"dataset/{DATASET}/{DATASET}_{name}/{label:03}/{number:05}.jpg")
        torch.save(split.features[order_N], folder / f"{DATASET}_{name}_RN50.pt")
        torch.save(split.scorer_NE[order_N], folder / f"{DATASET}_{name}_clip_ViT-B16.pt")


def run_authors(authors: Path, data: JobData) -> tuple[float, float]:
    """The seconds and the test accuracy of their run."""
    with scratch_home() as scratch:
        folder, options = Path(str(scratch.root)), published_options(authors)
        lay_out(data, folder, Path(options[options.index("--concept_set") + 1]))
        command = [sys.executable, "-c", WITHOUT_ENCODERS, authors, *options, "--device=cpu", "--activation_dir=."]
        seconds, _ = timed(partial(subprocess.run, command, cwd=folder, check=True, stdout=sys.stderr))
        (metrics,) = folder.rglob("metrics.json")
        return seconds, json.loads(metrics.read_text(encoding="utf-8"))["test_acc"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--authors", type=lambda given: Path(given).resolve())
    parser.add_argument("--flowers", type=lambda given: str(Path(given).resolve()))
    with real_home(parser) as kept:
        given = parser.parse_args()
        if not given.authors:
            skip("no folder of the authors' code is given")
        study = {"name": "flowers", "encoder": "RN50/openai", "scorer": "ViT-B-16/openai", "methods": {"ps-cbm": {}}}
        study |= {"datasets": {"flowers102": {"source": given.flowers} if given.flowers else {}}}
        study |= {"resources": {"device": "cpu"}}
        seconds, searches = 0.0, []
        with only_features(study, kept) as home:
            for trials in TARGETS:
                seconds += cbmlab("run", study | {"trials": trials}, home)
                (row,) = leaderboard([history := only_cell(study, home)])
                searches.append((seconds, row))
                print(f"{trials} trials took {seconds:.0f} s, and got {row['accuracy']:.2%} with {row.params}.")
            baseline, theirs = run_authors(given.authors, JobData(home, history.confirmation_jobs()[0]))
    for seconds, row in searches:
        report(
            f"{row.trials} trials and {row.seeds} confirmations",
            f"{seconds:.0f} s against {baseline:.0f} s for the authors' one run, {seconds / baseline:.2f} times as "
            f"long. Test accuracy is {row['accuracy']:.2%} ± {100 * row.accuracy_std:.2f}, against {theirs:.2%}",
            f"{TARGETS[row.trials]} at most, within 0.2 points",
            seconds <= TARGETS[row.trials] * baseline and row["accuracy"] >= theirs - 0.002,
        )
