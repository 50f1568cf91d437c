"""A drawn split outlives changes to the images, and keeps a group on one side."""

import shutil
from collections import Counter

import pytest
from scripted import histories_of

from cbm.errors import InputError
from orchestration.planning.slices import dataset_slices
from orchestration.planning.study_files import load_study
from workloads.datasets.manifests import pack
from workloads.datasets.sampling import Sampling, draw, sides_of
from workloads.sources.image_folders import list_images


def add(root, numbers, classes="ab", salt=""):
    for path in (f"{name}/{number:03d}.png" for name in classes for number in numbers):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(path + salt)
    return root


def planned(home, source, seed=0, **keys):
    study = {"name": "s", "seed": seed, "datasets": {"d": {"source": source} | keys}, "methods": {"majority": {}}}
    return dataset_slices(load_study(study), home, "d")[0]


def sides(part):
    """Each image's side by its bytes."""
    return {data: side for side in ("train", "val", "test") for data in part.listing.read(getattr(part.whole, side))}


def packed(home, source, **keys):
    part = planned(home, source, **keys)
    manifest = pack(home, part.listing)
    part.kept_split.store(part.listing, manifest)
    for sampling in (part.sampling, Sampling(seed=0, shots=2, class_count=2)):
        by_worker, by_plan = (vars(draw(data, sampling, 1)).values() for data in (manifest, part.listing))
        assert [rows.tolist() for rows in by_worker] == [rows.tolist() for rows in by_plan]
    return part


def test_images_keep_their_sides_as_others_come_go_and_are_renamed(tmp_path, home):
    root = add(tmp_path / "in", range(20))
    first = packed(home, root)
    assert first.listing.signature == list_images(root).signature
    before = sides(first)
    (root / "a/003.png").unlink()
    for number, row in enumerate(first.whole.test[-2:]):
        (root / first.listing.files[row]).rename(root / f"a/moved-{number}.png")
    second = packed(home, add(root, range(20, 50), "abc"))
    assert before.items() - sides(second).items() == {(b"a/003.png", before[b"a/003.png"])}
    assert Counter(second.listing.labels[second.whole.test].tolist()) == {0: 10, 1: 10, 2: 6}
    assert "kept from an earlier state" in second.split
    assert planned(home, root).listing.signature == second.listing.signature
    assert sides(packed(home, add(root, [3], "a"))).items() >= (before | sides(second)).items()
    assert planned(home, root, seed=1).split == "drawn with seed 1"


def test_validation_that_is_drawn_from_train_is_kept_too(tmp_path, home):
    add(tmp_path / "in/test", range(100, 103))
    first = packed(home, add(tmp_path / "in/train", range(20)).parent)
    second = packed(home, add(tmp_path / "in/train", range(20, 30)).parent)
    assert sides(first).items() < sides(second).items()
    assert Counter(sides(second).values()) == {"train": 54, "val": 6, "test": 6}


def test_planning_stores_nothing(tmp_path, home):
    planned(home, root := add(tmp_path / "in", range(20)))
    assert not home.exists("splits")
    assert planned(home, add(root, [20])).listing.drawn is None


def test_a_stored_study_gives_the_split_where_the_home_has_no_record_of_it(tmp_path, home):
    root = add(tmp_path / "in", range(20))
    cell = histories_of(home, {"source": root}, {"majority": {}})[0].cell
    home.at("splits").remove()
    assert histories_of(home, {"source": root}, {"majority": {}})[0].cell == cell
    home.at("splits").remove()
    before, moved = sides(planned(home, root)), add(shutil.copytree(root, tmp_path / "moved"), range(20, 23))
    assert before.items() < sides(planned(home, moved)).items()
    assert (sides_of(list_images(moved), 0) != planned(home, moved).listing.drawn).any()
    assert planned(home, add(tmp_path / "other", range(23), salt="other")).listing.drawn is None


def test_a_class_that_loses_its_training_images_is_named(tmp_path, home):
    part = packed(home, root := add(tmp_path / "in", range(5)))
    for row in part.whole.train[:3]:
        (root / part.listing.files[row]).unlink()
    with pytest.raises(InputError, match=r"leaves 'a' none to train on\. Set another `seed`"):
        planned(home, root)


def test_a_group_stays_on_one_side(tmp_path, home):
    def table(count, patient=lambda number: number // 3):
        add(tmp_path, range(count))
        rows = [f"{name}/{number:03d}.png,{name},p{patient(number)}" for name in "ab" for number in range(count)]
        (tmp_path / "t.csv").write_text("\n".join(["path,label,Patient", *rows]))
        return tmp_path / "t.csv"

    keys = {"columns": {"group": "patient"}}
    histories_of(home, {"source": table(59)}, {"majority": {}})
    first, second = (sides(packed(home, table(count), **keys)) for count in (59, 90))
    assert first.items() < second.items()
    assert len({(int(data[2:5]) // 3, side) for data, side in second.items()}) == 30
    assert Counter(second.values()) == {"train": 132, "val": 12, "test": 36}
    assert "with each 'patient' on one side" in planned(home, table(90), **keys).split
    with pytest.raises(InputError, match=r"images of the group 'p.*on two sides"):
        planned(home, table(90, lambda number: number % 10), **keys)


def test_a_given_split_that_divides_a_group_stays_and_is_noted(tmp_path, home):
    add(tmp_path, range(3))
    rows = [
        f"{name}/00{n}.png,{name},{split},{name}{n % 2}"
        for name in "ab"
        for n, split in enumerate(["train", "val", "test"])
    ]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,split,lesion", *rows]))
    part = planned(home, tmp_path / "t.csv", columns={"group": "lesion"})
    assert part.notes == ("Groups that the source's own split puts on two sides: 2 ('a0', 'b0').",)
    assert part.split == "the source's own, from its split column"
