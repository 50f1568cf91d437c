"""Copying the home of the fixture `sound`, and comparing another with it."""

import shutil

import torch

from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from workloads.storage.home import Home

MIXED = {
    "ps-cbm": {"steps": 150, "confidence_threshold": 1.0},
    "lm4cv": {"epochs": 12, "batch_size": 24, "whitening": None}
    | {"distance_power": [1, 2, 3, 4, 5], "learning_rate": [0.05, 0.06, 0.07, 1e-300]},
}
"""Every trial of the first fails. The second has one rate too small to leave the head's zeros, which is pruned."""


def copied(sound, folder, *without):
    return Home(shutil.copytree(sound[1].root, folder / "home", ignore=shutil.ignore_patterns("mlflow*", *without)))


def assert_same(home, sound, name="s"):
    def features(home):
        kinds = [kind for kind in home.names(*home.names("features")) if not kind.endswith("text")]
        return {file: home.read_tensors(file, "features")[0]["features"] for kind in kinds for file in home.names(kind)}

    def fits(home, name):
        found = read_histories(home, stored_study(home, name))
        records = [record for h in found for record in (*(t.record for t in h.trials), *h.confirmations())]
        return sorted((r.key, r.curve, r.metrics["val/accuracy"], r.metrics.get("test/accuracy")) for r in records)

    torch.testing.assert_close(features(home), features(sound[1]), atol=0, rtol=0)
    assert fits(home, name) == fits(sound[1], "s")
    assert len(fits(home, name)) == 6
