"""The baselines that need more than stored vectors, in whole studies."""

import json
import shutil
from pathlib import Path

import pytest
from generated import BANK, write_dataset, write_detector, write_images

import orchestration
from cbm.errors import InputError
from orchestration.planning.study_files import load_study
from orchestration.stages.flow import described_plan
from workloads import load_model


def study_of(dataset, encoder, methods, **keys):
    return {
        "name": "s",
        "encoder": encoder,
        "datasets": {"d": dataset},
        "methods": methods,
        "trials": 1,
        "seeds": 1,
    } | keys


@pytest.mark.slow
def test_pixels_pools_and_detections_reach_their_methods_and_the_models_predict(tmp_path, home, tiny_encoder):
    dataset = write_dataset(tmp_path) | {"pool": str(write_images(tmp_path / "pool", {"": 5}, seed=9))}
    methods = {
        "lora-lp": {"epochs": 2},
        "coat-cbm": {"module": "lora", "batch_size": 8, "epochs": 10, "head_learning_rate": 0.05},
        "vlg-cbm": {"box_threshold": 0.0, "learning_rate": 0.01},
        "dcbm": {"clusters": 16, "learning_rate": 0.03, "epochs": 20},
        "dn-cbm": {"expansion": 2, "autoencoder_epochs": 5},
        "v2c-cbm": {"epochs": 50, "learning_rate": 0.05},
        "hybrid-cbm": {"epochs": 20, "learning_rate": 0.1},
    }
    second = {
        "detector": write_detector(tmp_path / "g", "grounding-dino"),
        "proposer": write_detector(tmp_path / "p", "detr"),
    }
    study = study_of(dataset, tiny_encoder, methods, **second, metrics=["clip_score"])
    assert {f"  {second['detector']}: 72 images", f"  {second['proposer']}: 48 images"} < set(
        described_plan(load_study(study), home)[0]
    )
    rows = orchestration.run(study, home=home.root).set_index("row")
    assert f"  {second['detector']}: 0 images" in described_plan(load_study(study), home)[0]
    assert not list(home.root.glob("features/*/detections/test-*"))
    assert (rows.accuracy > 0.5).all()
    assert sorted(rows.note.dropna().index) == ["coat-cbm", "hybrid-cbm"]
    files = sorted(Path(dataset["source"]).glob("test/*/*"))
    for row in rows.itertuples():
        found = load_model(row.model).predict(files)
        assert (
            sum(one["class"] == file.parent.name for one, file in zip(found, files, strict=True)) / 24 == row.accuracy
        )
    shutil.copy(files[0], tmp_path / "pool/leak.png")
    with pytest.raises(InputError, match=r"datasets\.d\.pool holds 1 of the test images"):
        orchestration.run(study, home=home.root)


@pytest.mark.parametrize(
    ("bank", "methods", "message"),
    [
        (["fur"], {"labo": {}}, "labo on d: bank.json is a flat list. Give a bank that says which"),
        ({"red": [], "green": ["a"], "blue": ["b"], "grey": ["c"]}, {"coat-cbm": {}}, "no concept for 'red'"),
        (BANK, {"vlg-cbm": {}}, "needs an open-vocabulary detector. Set `detector`"),
        (["fur"], {"lm4cv": {"attributes": [1, 2]}}, "attributes is 2, but the bank has 1"),
        (["fur"], {"res-cbm": {}}, "only 0 words are not in the bank. Give `words`"),
        (["fur"], {"pcbm": {"control": "shuffled"}}, "shuffling changes nothing"),
        (None, {"dn-cbm": {}}, r"datasets\.d\.concepts is missing"),
    ],
)
def test_a_method_that_lacks_an_input_is_refused_at_plan(tmp_path, home, tiny_encoder, bank, methods, message):
    dataset = write_dataset(tmp_path, {"train": 2})
    (tmp_path / "bank.json").write_text(json.dumps(bank))
    with pytest.raises(InputError, match=message):
        described_plan(
            load_study(study_of(dataset if bank else {"source": dataset["source"]}, tiny_encoder, methods)), home
        )
