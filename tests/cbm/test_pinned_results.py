"""Each method's revision is tied to the figures of one small seeded fit, on generated features."""

import json
from pathlib import Path

import pytest
from planted_tasks import fitted, planted
from torch.nn.functional import cross_entropy

from cbm.methods import METHODS

PINNED = json.loads(Path(__file__).with_name("pinned_results.json").read_text())
STEADY = {name: {"sparsity": 0.03} for name in ("ps-cbm", "pcbm", "pcbm-h", "vlg-cbm")}
"""With the default penalty, these solvers magnify the rounding that differs between processors."""
STEADY["grounded-cbm"] = {"labelled_images": 0}
STEADY["ps-cbm"] |= {"preconditioned": False}


def figures(name, **settings):
    config, task, held_out = planted(name, noise=1.5, **STEADY.get(name, {}) | settings)
    model = fitted(name, config, task).requires_grad_(False)
    logits = model.logits(held_out.features).double()
    return {
        "loss": float(cross_entropy(logits, held_out.labels_N)),
        "logit_spread": float(logits.std(1).mean()),
        "head_norm": float(model.head.weight.norm()),
        "scores": model.head.in_features,
    }


@pytest.mark.parametrize("name", METHODS)
def test_results_change_only_with_the_revision(name):
    found, revision = figures(name), str(METHODS[name].revision)
    assert revision in PINNED.get(name, {}), f"add {name}'s revision {revision} to the file: {json.dumps(found)}"
    assert found == pytest.approx(PINNED[name][revision], rel=1e-3), "raise the method's revision, and pin that"


def test_the_preconditioned_concept_layer_changes_only_with_the_revision():
    found, revision = figures("ps-cbm", preconditioned=True), METHODS["ps-cbm"].revision
    assert found == pytest.approx(PINNED["ps-cbm"].get(f"{revision}, preconditioned", {}), rel=1e-3), json.dumps(found)
