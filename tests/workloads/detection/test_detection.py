import json
import shutil

import numpy as np
import pytest
import torch
from generated import BANK, write_detector, write_images
from PIL import Image, ImageDraw

from cbm.errors import InputError
from workloads.datasets.manifests import pack
from workloads.detection import annotations
from workloads.detection.detectors import Grounder, Proposer
from workloads.detection.info import KIND, Detection, model_folder
from workloads.features.encoding import EncodeJob
from workloads.features.stored_rows import StoredRows
from workloads.sources.image_folders import list_images
from workloads.storage import digest

IMAGE = Image.fromarray(np.random.RandomState(0).randint(256, size=(40, 50, 3), dtype=np.uint8))


def test_a_concepts_score_is_its_best_boxs_geometric_mean_over_its_tokens(tmp_path):
    grounder = Grounder(model_folder(write_detector(tmp_path, "grounding-dino")), "cpu")
    with torch.no_grad():
        # A caption holds 12 tokens, so the third concept needs a second one.
        first, second = (
            grounder._logits(IMAGE, caption).double().sigmoid()
            for caption in ("red . a warm tint . like brick .", "red . a strong colour .")
        )
    expected = [part.prod(1).max() ** (1 / part.shape[1]) for part in (first[:, 3:6], first[:, 7:9], second[:, 3:6])]
    found = grounder.scores(IMAGE, "Red", ["A warm tint.", "like brick", "a strong colour"])
    assert found.tolist() == pytest.approx(list(map(float, expected)), rel=1e-4)
    with pytest.raises(InputError, match="too long for the detector"):
        grounder.scores(IMAGE, "red", ["a " * 12])


def test_a_detector_of_owls_kind_scores_each_concept_by_itself(tmp_path):
    grounder = Grounder(model_folder(write_detector(tmp_path, "owl")), "cpu")
    each = [float(grounder.scores(IMAGE, "red", [text])) for text in BANK["red"]]
    assert grounder.scores(IMAGE, "red", BANK["red"]).tolist() == pytest.approx(each, abs=1e-4)


@pytest.mark.slow
def test_the_real_proposer_boxes_a_drawn_shape():
    image = Image.new("RGB", (320, 320), "white")
    ImageDraw.Draw(image).ellipse((40, 150, 140, 250), "orange")
    boxes = Proposer(model_folder("facebook/detr-resnet-50"), "cpu").boxes(image)
    assert len(boxes) <= 8 and np.abs(np.array(boxes) - [40, 150, 140, 250]).max(1).min() < 10


def test_the_authors_annotations_are_joined_by_name_and_never_by_a_bare_number(tmp_path, home):
    listing = list_images(write_images(tmp_path / "in", {"train": 1}))
    manifest, folder = pack(home, listing), tmp_path / "boxes"
    folder.mkdir()
    boxes = [("warm tint", 0.25), ("warm tint", 0.5), ("strong colour", 0.75), ("red", 1), ("like a leaf", 0.125)]
    for number in range(4):
        content = [{"img_path": None}, *({"label": label, "logit": score / (1 + number % 2)} for label, score in boxes)]
        (folder / f"{number}.json").write_text(json.dumps(content))

    def stored():
        prompts = {name: (name, *texts) for name, texts in BANK.items()}
        detection = Detection(detector=annotations.annotation_folder(home, f"annotations:{folder}"), prompts=prompts)
        annotations.store_annotations(
            home, detection, listing, manifest, [EncodeJob(shard=manifest.shards[0], images=4)]
        )
        return StoredRows(home, detection.info, KIND, manifest, np.arange(4))[torch.arange(4)].tolist()

    with pytest.raises(InputError, match=r"0\.json has only a number"):
        stored()
    (folder / "images.txt").write_text("red/000.png\ngreen/000.png\nblue/000.png\ngrey/000.png\n")
    assert stored() == [[0, 0, 0.75], [0.0625, 0.375, 0], [0, 0, 0], [0.5, 0, 0.75]]
    write_images(tmp_path / "in", {"val": 1})
    listing = list_images(tmp_path / "in")
    with pytest.raises(InputError, match="no annotation that names 'train/blue/000"):
        stored()


@pytest.mark.parametrize("named_by_times", [False, True])
def test_annotations_keep_their_name_until_their_contents_change(tmp_path, home, named_by_times):
    listing, folder = list_images(write_images(tmp_path / "in", {"train": 1})), tmp_path / "boxes"
    folder.mkdir()
    for number, path in enumerate(listing.paths):
        (folder / f"{number}.json").write_text(json.dumps([{"img_path": path}, {"label": "red", "logit": 0.5}]))

    def found(where):
        return annotations.annotation_folder(home, f"annotations:{where}")

    detector = found(folder)
    assert not home.root.exists()
    if named_by_times:
        stats = {file.name: file.stat() for file in sorted(folder.iterdir())}
        times = [(name, (one.st_size, f"{one.st_mtime_ns} {one.st_ctime_ns}")) for name, one in stats.items()]
        detector = detector.model_copy(update={"fingerprint": digest(times)})
    detection = Detection(detector=detector, prompts={name: (name, *texts) for name, texts in BANK.items()})
    manifest = pack(home, listing)
    annotations.store_annotations(home, detection, listing, manifest, [EncodeJob(shard=manifest.shards[0], images=4)])
    if named_by_times:
        home.at("encoders").remove()  # The release kept no record of its annotations.
    assert found(folder) == detector
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    assert found(copy).fingerprint == detector.fingerprint
    (copy / "0.json").write_text((copy / "0.json").read_text().replace("0.5", "0.7"))
    assert found(copy).fingerprint != detector.fingerprint
