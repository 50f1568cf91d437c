import json
import os
import shutil
import tarfile

import numpy as np
import pytest
import webdataset
from generated import write_images

from cbm.errors import InputError
from workloads.datasets.manifests import find_manifest, pack
from workloads.datasets.sampling import Sampling, draw
from workloads.datasets.shards import read_shard, shard_file
from workloads.sources.image_folders import list_images


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(path.encode())
    return root


def test_shards_keep_names_and_bytes_and_open_in_webdataset(tmp_path, home):
    paths = ["train/a.b/x.v1.JPG", "train/a.b/x.v2.jpg", f"train/猫 1/{'é' * 110}.png", "valid/猫 1/y.webp"]
    manifest = pack(home, list_images(touch(tmp_path / "in", *paths, "train/a.b/.DS_Store", "README.txt")))
    found = {}
    for sample in webdataset.WebDataset([str(home.path(shard_file(s))) for s in manifest.shards], shardshuffle=False):
        path = json.loads(sample["json"])["path"]
        found[path] = sample[path.rpartition(".")[2].lower()]
    assert found == {path: path.encode() for path in paths}
    assert manifest.classes == ("a.b", "猫 1")
    assert manifest.splits.tolist() == ["train", "train", "train", "val"]


def test_a_class_may_be_called_train(tmp_path):
    assert list_images(touch(tmp_path, "train/1.jpg", "truck/1.jpg")).classes == ("train", "truck")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["train/a/1.jpg", "train/b/1.jpg", "dev/a/1.jpg"], "'dev' beside its splits"),
        (["train/cat/1.jpg", "train/dog/1.jpg", "test/cats/1.jpg"], "Did you mean 'cat'"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg", "valid/a/2.jpg"], "one split twice"),
        (["train/a/1.jpg", "train/b/1.jpg", "test/1.jpg"], "in no class's folder"),
        (["Learn/a/1.jpg", "Exam/a/1.jpg"], "a folder where only images should be"),
        (["train/1.jpg", "test/1.jpg"], "no class folders"),
        (["test/a/1.jpg", "test/b/1.jpg"], "no train folder"),
        (["only/1.jpg"], "two or more classes"),
    ],
)
def test_an_ambiguous_layout_is_refused(tmp_path, paths, message):
    with pytest.raises(InputError, match=message):
        list_images(touch(tmp_path, *paths))


def test_a_copied_dataset_has_the_same_shards_and_an_edited_one_does_not(tmp_path, home):
    source = write_images(tmp_path / "a")
    first = pack(home, list_images(source))
    assert pack(home, list_images(shutil.copytree(source, tmp_path / "b"))).shards == first.shards
    image = source / "val/red/000.png"
    before = image.stat()
    image.write_bytes(image.read_bytes()[::-1])
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert find_manifest(home, list_images(source)) is None
    changed = pack(home, list_images(source))
    assert [old == new for old, new in zip(first.shards, changed.shards, strict=True)] == [True, False, True]


def test_adding_an_image_keeps_most_shards(tmp_path, home):
    source = touch(tmp_path / "in", *(f"{name}/{n:04d}.jpg" for name in "ab" for n in range(2000)))
    before = pack(home, list_images(source)).shards
    after = pack(home, list_images(touch(source, "a/0000b.jpg"))).shards
    assert len(before) >= 6
    assert len(set(after) - set(before)) == 1


@pytest.mark.parametrize("damage", ["cut at a header", "cut within", "flipped"])
def test_a_damaged_shard_is_never_read_as_whole(tmp_path, home, damage):
    shard = pack(home, list_images(write_images(tmp_path / "in"))).shards[0]
    path = home.path(shard_file(shard))
    with tarfile.open(path) as tar:
        members = tar.getmembers()
    data, inside = path.read_bytes(), members[11].offset_data + 50
    flipped = data[:inside] + bytes([data[inside] ^ 1]) + data[inside + 1 :]
    path.write_bytes({"cut at a header": data[: members[10].offset], "cut within": data[:inside]}.get(damage, flipped))
    with pytest.raises(InputError, match=f"{shard}.tar is damaged"):
        list(read_shard(home, shard))


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    sizes = {"a": 50, "b": 100, "c": 25, "d": 50}
    paths = [f"{name}/{n}.jpg" for name, size in sizes.items() for n in range(size)]
    return list_images(touch(tmp_path_factory.mktemp("unsplit"), *paths))


def test_seeded_splits_are_stratified_disjoint_and_repeatable(unsplit):
    drawn = draw(unsplit, Sampling(seed=0), 1)
    assert np.bincount(unsplit.labels[drawn.test]).tolist() == [10, 20, 5, 10]
    assert np.bincount(unsplit.labels[drawn.val]).tolist() == [4, 8, 2, 4]
    assert sorted([*drawn.train, *drawn.val, *drawn.test]) == list(range(225))
    assert draw(unsplit, Sampling(seed=0), 2).test.tolist() == drawn.test.tolist()
    assert draw(unsplit, Sampling(seed=1), 1).test.tolist() != drawn.test.tolist()


def test_shots_and_class_subsets_are_nested(unsplit):
    whole = draw(unsplit, Sampling(seed=0), 1)
    few, more = (draw(unsplit, Sampling(seed=0, shots=shots), 1) for shots in (2, 8))
    assert np.bincount(unsplit.labels[few.train]).tolist() == [2] * 4
    assert set(few.train) < set(more.train) < set(whole.train)
    assert few.val.tolist() == whole.val.tolist()
    assert set(draw(unsplit, Sampling(seed=0, shots=2), 2).train) != set(few.train)
    two, three = (draw(unsplit, Sampling(seed=0, class_count=count), 1) for count in (2, 3))
    assert set(two.classes) < set(three.classes)
    assert set(two.test) < set(three.test) < set(whole.test)


def test_missing_splits_come_from_train_or_stay_missing(tmp_path):
    listing = list_images(write_images(tmp_path / "a", {"train": 20, "test": 3}))
    drawn = draw(listing, Sampling(seed=0), 1)
    assert (len(drawn.train), len(drawn.val), len(drawn.test)) == (72, 8, 12)
    assert set(listing.splits[drawn.val]) == {"train"}
    assert len(draw(list_images(write_images(tmp_path / "b", {"train": 20})), Sampling(seed=0), 1).test) == 0
