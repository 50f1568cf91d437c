"""Every ready study, pointed at small generated data."""

import json

import pytest
from generated import write_dataset, write_detector, write_labels

from orchestration.planning.study_files import load_study
from orchestration.stages.flow import run_study
from search_spaces.ready import ready_studies
from workloads.storage.home import Home

QUICK = {
    "ps-cbm": ["steps=30"],
    "lf-cbm": ["steps=100", "activation_threshold=-1", "interpretability_threshold=-1"],
    "res-cbm": ["epochs=2", "residuals=1", "discovery_epochs=1"],
    "dn-cbm": ["epochs=2", "autoencoder_epochs=2"],
    "vlg-cbm": ["epochs=2", "box_threshold=0"],
    **{
        name: ["epochs=2"]
        for name in ("coat-cbm", "labo", "lm4cv", "hybrid-cbm", "v2c-cbm", "dot-cbm", "dcbm", "supervised-cbm")
    },
    "lora-lp": ["epochs=1", "lora_layers=1"],
}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ready")
    detectors = {
        "detector": write_detector(folder / "g", "grounding-dino"),
        "proposer": write_detector(folder / "p", "detr"),
    }
    dataset = write_dataset(folder, {"train": 17, "val": 4, "test": 4})
    return Home(folder / "home"), dataset | write_labels(folder), detectors


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(ready_studies()) - {"demo"}))
def test_it_runs_on_local_data_with_lite(place, name):
    (home, dataset, detectors), ready = place, load_study(name)
    overrides = [f"datasets={json.dumps({'tints': dataset})}", "encoder=lite", "scorer=lite", "trials=1", "seeds=1"]
    overrides += ["class_counts=[2, 4]"] if len(ready.class_counts) > 1 else []
    for label, given in ready.methods.items():
        overrides += [f"methods.{label}.{quick}" for quick in QUICK.get(given.get("method", label), ())]
    overrides += [f"{key}={model}" for key, model in detectors.items()]
    study = load_study(name, overrides)
    rows = run_study(study, home)
    assert len(rows) == len(study.rows("tints")) * len(study.shots) * len(study.class_counts)
    # Table 5's thresholds are CLIP's cosines, and its highest may be beyond lite's.
    failed = [row for row in rows if row["accuracy"] is None]
    assert all(name == "ps-cbm-table-5" and "no concept is kept" in row["note"] for row in failed)
    assert len(failed) < len(rows)
