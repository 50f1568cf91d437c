"""A dataset's 16-bit images share one scale, which its test sets and its models share too."""

import json
from pathlib import Path

import numpy as np
import pytest
from older_homes import packing_without_saying_marked
from PIL import Image

import orchestration
from cbm.errors import InputError
from orchestration.migrations.image_marks import current_manifest
from orchestration.planning.study_files import load_study
from orchestration.stages.flow import pack_study
from workloads import load_model
from workloads.datasets import manifests
from workloads.datasets.manifests import pack
from workloads.datasets.shard_rows import read_images
from workloads.datasets.shards import read_shard
from workloads.images.decoding import decode
from workloads.images.marks import CORRECTED
from workloads.sources.image_folders import list_images
from workloads.storage.checksums import checked_json


def write(root, values, kind=np.uint16):
    """An even image for each path, of the value that is given for it."""
    for path, value in values.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8), value, kind)).save(root / path)
    return root


def in_splits(root, values, kind=np.uint16):
    paths = [f"{split}/{name}/0.png" for split in ("train", "val", "test") for name in "ab"]
    return write(root, dict(zip(paths, values, strict=False)), kind)


def greys(home, manifest):
    return [image.getpixel((0, 0))[0] for image in read_images(home, manifest, range(len(manifest.labels)))]


@pytest.mark.parametrize(
    ("values", "depth", "expected"),
    [
        ((255, 256, 4095, 4096), 13, [7, 8, 127, 128]),
        ((0, 255, 256, 4095), 12, [0, 15, 16, 255]),
        ((1, 2, 100, 200), 8, [1, 2, 100, 200]),
        ((255, 4095, 4096, 65535), 16, [0, 15, 16, 255]),
    ],
)
def test_brightness_is_comparable_across_a_datasets_shards(tmp_path, home, values, depth, expected):
    listing, counted = list_images(in_splits(tmp_path / "in", values)), []
    manifest = pack(home, listing, counted.append)
    assert (greys(home, manifest), manifest.depth, sum(counted)) == (expected, depth, 4)
    assert current_manifest(home, listing) is manifest
    assert len(home.names("shards")) == 2


def test_8_bit_images_keep_their_pixels_and_their_shards_beside_16_bit_ones(tmp_path, home):
    before = pack(home, list_images(root := in_splits(tmp_path / "in", (10, 20, 30, 40), np.uint8)))
    after = pack(home, list_images(write(root, {"test/a/0.png": 1023})))
    assert (before.depth, after.shards[:2], greys(home, after)) == (None, before.shards, [10, 20, 30, 40, 255])


def test_a_brighter_image_renames_all_that_it_rescales(tmp_path, home):
    before = pack(home, list_images(root := in_splits(tmp_path / "in", (100, 200, 300, 400))))
    after = pack(home, list_images(write(root, {"test/a/0.png": 4000})))
    assert not {*before.shards, *before.hashes} & {*after.shards, *after.hashes}


def test_images_out_of_a_shard_are_packed_to_the_same_shard(tmp_path, home):
    first = pack(home, list_images(root := in_splits(tmp_path / "in", (100, 4000))))
    for _, sample in read_shard(home, first.shards[0]):
        (root / sample.path).write_bytes(sample.image)
    assert pack(home, list_images(root)).shards == first.shards


@pytest.mark.parametrize(
    ("values", "marks", "shown"),
    [((255, 256), False, [0, 1]), ((255, 256), True, [255, 16]), ((4096, 65535), False, [16, 255])],
    ids=["first release", "each by itself", "full range"],
)
def test_what_a_release_packed_of_16_bit_images_opens_and_is_not_reused(
    tmp_path, home, monkeypatch, values, marks, shown
):
    listing = list_images(in_splits(tmp_path / "in", values))
    with monkeypatch.context() as release:
        release.setattr(manifests, "highest_value", lambda image: None)
        release.setattr(manifests, "needs_ground", lambda image: marks)
        packing_without_saying_marked(release)
        old = pack(home, listing)
    if min(values) >= 4096:
        home.write_bytes(f"checked/{old.name}", b"")
    assert current_manifest(home, listing) is None
    new = pack(home, listing)
    assert current_manifest(home, listing) is new
    assert not {old.name, *old.shards, *old.hashes} & {new.name, *new.shards, *new.hashes}
    assert greys(home, old) == shown


def test_a_test_set_and_a_pool_are_read_on_their_datasets_scale(tmp_path, home):
    extra = write(tmp_path / "extra", {"a/0.png": 160, "b/0.png": 240})
    dataset = {"source": in_splits(tmp_path / "in", (100, 4000) * 3), "extra_tests": {"dim": extra}, "pool": extra}
    (tmp_path / "words.txt").write_text("bright\ndark\n")
    study = {"name": "s", "datasets": {"d": dataset | {"words": tmp_path / "words.txt"}}, "methods": {"dn-cbm": {}}}
    pack(home, list_images(extra))  # As a dataset of its own, it has another scale.
    for _ in range(2):
        packed = pack_study(load_study(study), home).manifests
        assert [greys(home, packed[name]) for name in ("d's test set dim", "d's pool")] == [[10, 15]] * 2
    write(extra, {"b/0.png": 4096})
    with pytest.raises(InputError, match=r"b/0\.png' cannot be read: its values reach 4,096.* ends at 4,095"):
        pack_study(load_study(study), home)


def test_a_kept_split_knows_a_renamed_16_bit_image(tmp_path, home):
    root = write(tmp_path / "in", {f"{'ab'[n % 2]}/{n}.png": 100 * n for n in range(20)})

    def tested():
        plan = pack_study(
            load_study({"name": "s", "datasets": {"d": {"source": root}}, "methods": {"majority": {}}}), home
        )
        return set(plan.manifests["d"].hashes[plan.whole("d").test])

    before = tested()
    for file in list(root.glob("*/*")):
        file.rename(file.with_stem(file.stem[::-1] + "x"))
    assert tested() == before


def fitted_model(tmp_path, encoder, source):
    study = {"name": "s", "encoder": encoder, "datasets": {"d": {"source": source}}, "methods": {"linear-probe": {}}}
    return orchestration.run(study | {"trials": 1, "seeds": 1}, home=tmp_path / "home").iloc[0]


def test_a_model_reads_an_image_as_it_read_its_dataset(tmp_path, tiny_encoder):
    root = in_splits(tmp_path / "in", (250, 4000, 240, 3900, 245, 3950))
    row = fitted_model(tmp_path, tiny_encoder, root)
    model, dark = load_model(row["model"]), root / "test/a/0.png"
    assert row["accuracy"] == 1
    assert [one["class"] for one in model.predict(root / "test")] == ["a", "b"]
    answers = model.predict([dark, dark.read_bytes(), Image.open(dark), np.full((8, 8), 245 >> 4, np.uint8)])
    assert [one["probability"] for one in answers] == pytest.approx([answers[-1]["probability"]] * 4, abs=1e-3)
    with pytest.raises(InputError, match=r"its values reach 5,000.* ends at 4,095"):
        model.predict(write(tmp_path / "new", {"0.png": 5000}))

    # A model that a release saved has no depth, and judges each image by itself as it was fitted to.
    file = Path(row["model"], "model.json")
    saved = {key: value for key, value in json.loads(file.read_text()).items() if key not in ("format", "checksum")}
    assert saved.pop("depth") == 12
    file.write_text(checked_json(saved, "model"))
    assert decode(dark.read_bytes() + CORRECTED).getpixel((0, 0))[0] == 245
    assert load_model(row["model"]).predict(dark)[0]["class"] == "b"


def test_a_model_of_8_bit_images_takes_a_16_bit_one_only_if_it_has_the_full_range(tmp_path, tiny_encoder):
    model = load_model(
        fitted_model(tmp_path, tiny_encoder, in_splits(tmp_path / "in", (20, 240) * 3, np.uint8))["model"]
    )
    new = write(tmp_path / "new", {"0.png": 20 << 8, "1.png": 240 << 8})
    assert [one["class"] for one in model.predict(new)] == ["a", "b"]
    with pytest.raises(InputError, match="reach only 4,000, and the model was fitted on 8-bit images"):
        model.predict(write(new, {"2.png": 4000}))
