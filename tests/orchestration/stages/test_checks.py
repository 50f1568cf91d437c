"""What a user hears before anything is trained."""

import json
import shutil

import pytest
from generated import BANK, write_dataset

from cbm.errors import Damaged, InputError
from orchestration.planning.study_files import load_study
from orchestration.stages.flow import described_plan, run_study
from workloads.builtin import source_folder


def test_repeats_missing_classes_too_few_shots_and_cut_texts_are_named(home, tmp_path, tiny_encoder, caplog):
    dataset, images, long = write_dataset(tmp_path), tmp_path / "images", "a " * 20 + "b"
    shutil.copy(images / "train/red/000.png", images / "test/red/copy.png")
    shutil.rmtree(images / "val/grey")
    (images / "train/blue/000.png").unlink()
    (tmp_path / "bank.json").write_text(json.dumps(BANK | {"grey": [long]}))
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": dataset}, "methods": {"pcbm": {}}, "shots": 12}
    run_study(load_study(study | {"trials": 1, "seeds": 1}), home)
    assert "1 of the test images are also in train or val, such as 'test/red/copy.png'" in caplog.text
    assert "the val split has no image of 'grey'" in caplog.text
    assert caplog.text.count("at 12 shots, 'blue' have fewer training images") == 1
    assert f"cuts 1 texts short, such as {long!r}" in caplog.text


def test_a_warning_is_printed_once_and_is_among_the_plans_values(home, dataset, tiny_encoder, caplog):
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": dataset}, "shots": 20}
    _, values = described_plan(load_study(study | {"methods": {"pcbm": {}, "majority": {}}}), home)
    (warning,) = caplog.messages
    assert warning.startswith("d: at 20 shots")
    assert values["datasets"]["d"]["warnings"] == [warning]


def test_a_built_in_dataset_that_lost_an_image_is_not_trusted(home):
    next(source_folder(home, "digits").glob("*/*.png")).unlink()
    with pytest.raises(Damaged, match="sources/digits-1 is damaged"):
        source_folder(home, "digits")


def test_two_names_for_the_same_weights_are_refused_before_anything_is_encoded(home, dataset, tmp_path, tiny_encoder):
    twin = f"local-dir:{shutil.copytree(tiny_encoder.removeprefix('local-dir:'), tmp_path / 'tiny')}"
    study = {"name": "s", "encoder": {"each": [tiny_encoder, twin]}, "datasets": {"d": dataset}}
    with pytest.raises(InputError, match="two names for the same weights"):
        run_study(load_study(study | {"methods": {"linear-probe": {}}}), home)
    assert not home.exists("features")
