"""Encoders of timm's, which have no text tower."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import orchestration
from cbm.errors import InputError

NAME = "resnet18.a1_in1k"


@pytest.fixture
def study(dataset, tiny_encoder):
    return {
        "name": "s",
        "encoder": f"timm:{NAME}@64",
        "scorer": tiny_encoder,
        "datasets": {"d": dataset},
        "trials": 1,
        "seeds": 1,
    }


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"scorer": None}, "needs a `scorer`"),
        ({"scorer": f"timm:{NAME}"}, "scorer is .* no text tower"),
        ({"encoder": "timm:resnet18"}, "Did you mean 'resnet18[.]"),
        ({"methods": {"labo": {}}}, "labo compares images with texts in the encoder's own space"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_reason(study, home, keys, cause):
    with pytest.raises(InputError, match=cause):
        orchestration.run(study | {"methods": {"ps-cbm": {}}} | keys, home=home.root)


@pytest.mark.slow
def test_its_features_are_timms_own_and_methods_with_a_scorer_run_on_them(study, home, dataset):
    methods = {"ps-cbm": {"steps": 100}, "dot-cbm": {"epochs": 2}, "linear-probe": {}}
    rows = orchestration.run(study | {"methods": methods}, home=home.root)
    assert {*rows["status"]} == {"complete"}
    opened, model = orchestration.open_study("s", home.root), timm.create_model(NAME, True, num_classes=0).eval()
    file = f"{dataset['source']}/{opened.images(split='test')['path'][0]}"
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model, {"img_size": 64}))
    with torch.no_grad():
        expected = model(transform(Image.open(file))[None])[0]
    np.testing.assert_allclose(opened.features(split="test", input="pooled")[0], expected, atol=1e-2)
    (again,), stored = opened.model("dot-cbm").predict(file), opened.predictions("dot-cbm").iloc[0]
    assert (again["class"], again["probability"]) == (
        stored["predicted"],
        pytest.approx(stored["probability"], abs=0.01),
    )
