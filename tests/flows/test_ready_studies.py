"""Every ready study, pointed at small generated data."""

import json

import pytest
from generated import write_dataset

from orchestration.cluster import Cluster
from orchestration.flow import run_study
from orchestration.study_files import load_study
from search_spaces.ready import ready_studies
from workloads.home import Home

QUICK = {"ps-cbm": "steps=30", "coat-cbm": "epochs=2"}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ready")
    with Cluster() as cluster:
        cluster.connect()
        yield Home(folder / "home"), write_dataset(folder, {"train": 17, "val": 4, "test": 4})


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(ready_studies()) - {"demo"}))
def test_it_runs_on_local_data_with_lite(place, name):
    (home, dataset), ready = place, load_study(name)
    overrides = [f"datasets={json.dumps({'tints': dataset})}", "encoder=lite", "scorer=lite", "trials=1", "seeds=1"]
    overrides += ["class_counts=[2, 4]"] if len(ready.class_counts) > 1 else []
    for label, given in ready.methods.items():
        if quick := QUICK.get(given.get("method", label)):
            overrides.append(f"methods.{label}.{quick}")
    study = load_study(name, overrides)
    rows = run_study(study, home)
    assert len(rows) == len(study.rows("tints")) * len(study.shots) * len(study.class_counts)
    # Table 5's thresholds are CLIP's cosines, and its highest may be beyond lite's.
    failed = [row for row in rows if row["accuracy"] is None]
    assert all(name == "ps-cbm-table-5" and "no concept is kept" in row["note"] for row in failed)
    assert len(failed) < len(rows)
