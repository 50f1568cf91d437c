"""A small study with OpenAI's RN50, against open_clip's own use of the same weights."""

import tarfile
from collections import Counter

import open_clip
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

import orchestration
import workloads

IMAGES_OF_A_CLASS = {"train": 4, "val": 1, "test": 5}


@pytest.fixture
def rn50():
    try:
        open_clip.pretrained.download_pretrained(open_clip.get_pretrained_cfg("RN50", "openai"))
    except OSError as error:
        pytest.skip(f"the hub refuses RN50/openai: {error}")
    return open_clip.create_model_from_pretrained("RN50-quickgelu", "openai")


@pytest.fixture
def cifar10(reference, tmp_path):
    taken = Counter()
    with tarfile.open(reference / "data/cifar10.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            *_, split, name, _ = member.name.split("/")
            taken[split, name] += 1
            if taken[split, name] <= IMAGES_OF_A_CLASS[split]:
                archive.extract(member, tmp_path, filter="data")
    return tmp_path / "cifar10"


@pytest.mark.slow
def test_rn50_gives_open_clips_zero_shot_answers_and_features_to_learn_from(rn50, cifar10, home):
    names = sorted(folder.name for folder in (cifar10 / "test").iterdir())
    methods = {"zero-shot": {}, "linear-probe": {}}
    study = {"name": "s", "encoder": "RN50/openai", "datasets": {"d": {"source": str(cifar10)}}, "methods": methods}
    rows = orchestration.run(study | {"trials": 1, "seeds": 1}, home=home.root).set_index("row")

    (model, transform), files = rn50, sorted((cifar10 / "test").glob("*/*"))
    with torch.no_grad():
        images = model.eval().encode_image(torch.stack([transform(Image.open(file)) for file in files]))
        texts = model.encode_text(open_clip.get_tokenizer("RN50")([f"a photo of a {name}." for name in names]))
    theirs = (100 * normalize(images) @ normalize(texts).T).softmax(1)
    truth = torch.tensor([names.index(file.parent.name) for file in files])
    assert rows.accuracy["zero-shot"] == pytest.approx(float((theirs.argmax(1) == truth).float().mean()))
    ours = workloads.load_model(rows.model["zero-shot"]).predict(files)
    assert [answer["class"] for answer in ours] == [names[label] for label in theirs.argmax(1)]
    assert [answer["probability"] for answer in ours] == pytest.approx(theirs.amax(1).tolist(), abs=0.01)
    assert min(rows.accuracy) > 0.4  # Chance is 0.1.
