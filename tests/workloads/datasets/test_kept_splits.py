"""A drawn split outlives changes to the images, and keeps a group on one side."""

import shutil
from collections import Counter

import pytest
from scripted import histories_of

from cbm.errors import InputError
from orchestration.planning.slices import dataset_slices
from orchestration.planning.study_files import load_study
from workloads.datasets import kept_splits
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
    assert "kept from an earlier run" in second.split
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


def add_copies(root, numbers, into="a"):
    for number in numbers:
        shutil.copy(root / f"a/{number:03d}.png", root / f"{into}/copy-{number}.png")
    return root


def divided_copies(part):
    pairs = {(data, side) for side in ("train", "val", "test") for data in part.listing.read(getattr(part.whole, side))}
    return len(pairs) - len({data for data, _ in pairs})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("folder", ["", "train"])
def test_copies_stay_on_one_side_whatever_their_class(tmp_path, home, folder, seed):
    add_copies(add_copies(add(tmp_path / "in" / folder, range(40)), range(30)), range(20, 40), into="b")
    part = packed(home, tmp_path / "in") if seed == 0 else planned(home, tmp_path / "in", seed)
    assert divided_copies(part) == 0
    assert len(part.whole.test) == pytest.approx(0 if folder else 26, abs=2)
    assert len(part.whole.val) == pytest.approx(13 if folder else 10, abs=2)
    again = planned(home, tmp_path / "in", seed)
    assert (again.listing.signature, again.split) == (part.listing.signature, part.split)


def test_copies_that_are_added_later_stay_together_and_with_their_originals(tmp_path, home):
    first = packed(home, root := add(tmp_path / "in", range(20)))
    second = packed(home, add_copies(add(root, range(20, 50)), range(10, 50)))
    assert sides(first).items() < sides(second).items()
    assert divided_copies(second) == 0


def test_copies_join_their_groups(tmp_path, home):
    add_copies(add(tmp_path, range(60)), range(0, 60, 3))
    rows = [f"{name}/{n:03d}.png,{name},{name}{n // 3}" for name in "ab" for n in range(60)]
    rows += [f"a/copy-{n}.png,a,b{n // 3}" for n in range(0, 60, 3)]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,patient", *rows]))
    part = packed(home, tmp_path / "t.csv", columns={"group": "patient"})
    assert divided_copies(part) == 0
    assert len({(int(data[2:5]) // 3, side) for data, side in sides(part).items()}) == 20
    assert len(part.whole.test) == 28


@pytest.mark.parametrize("recorded", [True, False])
def test_a_stored_split_stays_though_it_divides_copies(tmp_path, home, monkeypatch, recorded):
    root = add_copies(add(tmp_path / "in", range(20)), range(20))
    with monkeypatch.context() as release:
        release.setattr(kept_splits, "copies_among", lambda hashes: [])
        cell = histories_of(home, {"source": root}, {"majority": {}})[0].cell
    if not recorded:
        home.at("splits").remove()
    part = planned(home, root)
    assert divided_copies(part) > 0
    assert "an empty home would draw another" in part.split
    assert histories_of(home, {"source": root}, {"majority": {}})[0].cell.confirmations == cell.confirmations


def test_a_source_with_no_path_keeps_its_copies_together_too(tmp_path, home, monkeypatch):
    root = add_copies(add(tmp_path / "in", range(20)), range(20))
    monkeypatch.setattr("workloads.builtin.source_folder", lambda home, name: root)
    monkeypatch.setattr("orchestration.planning.dataset_locations.DatasetLocation.read_bank", lambda *_: (None, None))
    study = load_study({"name": "s", "datasets": {"digits": {}}, "methods": {"majority": {}}})
    assert divided_copies(dataset_slices(study, home, "digits")[0]) == 0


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
