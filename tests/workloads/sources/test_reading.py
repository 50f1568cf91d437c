"""Splits, labels and files as people give them. Each is read as the clean form is, or refused with the key to set."""

import json
import random
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from given_data import THREE, read, slice_of, table, write, write_tar
from hypothesis import given, settings
from hypothesis import strategies as st

from cbm.errors import InputError
from workloads.datasets.manifests import pack
from workloads.storage import Home

NFC, NFD = (unicodedata.normalize(form, "mésange") for form in ("NFC", "NFD"))


def labelled(root, labels, names=None):
    """The keys of a table with three images of each label."""
    table(root, "path,label", [(f"{n}.png", label) for n, label in enumerate(labels * 3)])
    write(root, {"names.txt": names} if names else {})
    return {"label_names": root / "names.txt"} if names else {}


def classes_of(root, count, **keys):
    found = read(root, "t.csv", **keys)
    return [found.get(f"{n}.png", (None, None))[1] for n in range(count)]


@pytest.mark.parametrize(
    ("header", "values", "keys"),
    [
        ("phase", ("train", "dev", "test"), {"splits": {"val": "dev"}}),
        ("split", (0, 1, 2.0), {"splits": {"train": 0, "val": [1], "test": 2}}),
        (
            "is_valid",
            ("a", "b", "c"),
            {"columns": {"split": "Is_Valid"}, "splits": dict(zip(THREE, "abc", strict=True))},
        ),
        ("data_split", (0, 1, 2), {"splits": {"train": 0, "val": 1, "test": 2}}),
    ],
)
def test_a_split_column_of_any_name_is_refused_until_its_values_are_named(tmp_path, header, values, keys):
    rows = [(f"{n}{c}.png", c, value) for n, value in enumerate(values) for c in "xy"]
    table(tmp_path, f"path,label,{header}", rows, "train_test_split.csv")
    with pytest.raises(InputError, match="`splits"):
        read(tmp_path, "train_test_split.csv")
    truth = {f"{n}{c}.png": (split, c) for n, split in enumerate(THREE) for c in "xy"}
    assert read(tmp_path, "train_test_split.csv", **keys) == truth
    assert slice_of(tmp_path, "train_test_split.csv", columns={"split": False}).split == "drawn with seed 0"


@pytest.mark.parametrize("form", ["data/{s}/{c}/1.png", "{c}/{s}/1.png", "x/seg_{s}/{c}.png", "img/{s}_1{c}.png"])
def test_a_split_anywhere_in_the_paths_is_kept(tmp_path, form):
    truth = {form.format(s=split, c=c): (split, c) for split in THREE for c in "xy"}
    table(tmp_path, "path,label", [(path, c) for path, (_, c) in truth.items()])
    assert read(tmp_path, "t.csv") == truth
    assert slice_of(tmp_path, "t.csv").split.startswith("the source's own, from its images' ")


@pytest.mark.parametrize("source", ["in", "t.csv"])
def test_a_folder_of_another_name_is_a_split_once_it_is_named(tmp_path, source):
    table(tmp_path, "path,label", [(f"in/{s}/{c}/{n}.png", c) for s in ("train", "eval") for c in "xy" for n in "12"])
    with pytest.raises(InputError, match=r"'eval'.*`splits"):
        read(tmp_path, source)
    listings = [slice_of(tmp_path, source, splits={split: "eval"}).listing for split in ("val", "test")]
    assert [listing.splits[-1] for listing in listings] == ["val", "test"]
    assert listings[0].signature != listings[1].signature


def test_tables_names_win_over_paths_that_cross_them_but_not_over_those_that_divide_them(tmp_path):
    for name, folders in {"a/train": "train val", "a/test": "test", "b/train": "train val", "b/test": "val"}.items():
        rows = [(f"{folder}/{c}/{name[0]}{name[-2:]}.png", c) for folder in folders.split() for c in "xy"]
        table(tmp_path / name[0], "path,label", rows, f"{name[2:]}.csv")
    assert read(tmp_path, "a/*.csv")["val/x/ain.png"] == ("val", "x")
    assert [read(tmp_path, "b/*.csv")[f"val/x/{name}.png"][0] for name in ("bin", "bst")] == ["train", "test"]


def test_a_class_called_train_is_no_split(tmp_path):
    rows = [
        (f"{c}/{n}.png", label, c, "valid" if n else "blurred")
        for label, c in enumerate(["bus", "train"])
        for n in range(3)
    ]
    table(tmp_path, "path,label,kind,state", rows)
    assert slice_of(tmp_path, "t.csv").split == "drawn with seed 0"


@pytest.mark.parametrize("categories", [(0, 0, 1, 1), ("in", "in", "out", "out")])
def test_two_label_columns_that_disagree_are_refused(tmp_path, categories):
    table(tmp_path, "path,category,label", [(f"{n}.png", categories[n % 4], n % 2) for n in range(8)])
    with pytest.raises(InputError, match=r"'category'.*'label'.*`columns\.class`"):
        read(tmp_path, "t.csv")
    assert classes_of(tmp_path, 4, columns={"class": "label"}) == ["0", "1", "0", "1"]
    with pytest.raises(InputError, match=r"has no 'lable', which `columns\.class` names"):
        read(tmp_path, "t.csv", columns={"class": "lable"})


@pytest.mark.parametrize("mark", ["NA", "#N/A", "nan", "#REF!", -1, ""])
def test_a_missing_label_is_no_class(tmp_path, mark):
    keys = labelled(tmp_path, [0, 1, mark], "robin\nwren")
    with pytest.raises(InputError, match=r"line 4: .*`columns: \{missing"):
        read(tmp_path, "t.csv", **keys)
    keys["columns"] = {"missing": [mark]}
    assert classes_of(tmp_path, 3, **keys) == ["robin", "wren", None]
    assert "since they have no label: 3 ('2.png'" in slice_of(tmp_path, "t.csv", **keys).notes[0]


@pytest.mark.parametrize(
    ("labels", "names", "keys", "classes"),
    [
        ([0, "0.0", "1.0"], None, {}, ["0", "0", "1"]),
        (["0.0", "1.0"], None, {}, ["0.0", "1.0"]),
        ([707, "A380"], "707\nA380", {}, ["707", "A380"]),
        ([-1, 1], None, {}, ["-1", "1"]),
        ([-2, -1, 0], None, {"columns": {"missing": []}}, ["-2", "-1", "0"]),
        (["EU", "NA"], None, {"columns": {"missing": []}}, ["EU", "NA"]),
        ([1, 2], "1 robin\n2 wren", {}, ["robin", "wren"]),
        ([0, 1], "1 robin\n2 wren", {}, ["robin", "wren"]),
        ([2, 1], "robin\nwren", {}, ["wren", "robin"]),
        ([1, 2], '{"2": "wren", "1": "robin"}', {}, ["robin", "wren"]),
        ([0, 1, 2], "robin\n\nwren\n\ncrow\n", {}, ["robin", "wren", "crow"]),
    ],
)
def test_labels_become_their_classes(tmp_path, labels, names, keys, classes):
    assert classes_of(tmp_path, len(labels), **labelled(tmp_path, labels, names), **keys) == classes


@pytest.mark.parametrize("odd", ["about 1", "1E+00"])
def test_one_odd_label_does_not_switch_the_class_list_off(tmp_path, odd):
    with pytest.raises(InputError, match=r"line 4: its class is .*, where whole numbers point into"):
        read(tmp_path, "t.csv", **labelled(tmp_path, [0, 1, odd], "robin\nwren"))


def test_minus_one_on_a_scale_is_asked_about(tmp_path):
    with pytest.raises(InputError, match=r"'-1', which marks a missing label.*`missing: \[\]`"):
        read(tmp_path, "t.csv", **labelled(tmp_path, [-2, -1, 0]))


@pytest.mark.parametrize("suffix", [".png", ""])
def test_a_path_from_another_machine_goes_to_the_image_beside_its_table(tmp_path, suffix):
    for folder in ("train", "test"):
        write(tmp_path, [f"{folder}/{inner}{n}.png" for inner in ("", "small/") for n in range(4)])
        write(tmp_path, {f"{folder}/t.csv": "path,label" + "".join(f"\n/data/{n}{suffix},{n % 2}" for n in range(4))})
    expected = {f"{split}/{n}.png": (split, str(n % 2)) for split in ("train", "test") for n in range(4)}
    assert read(tmp_path, "*/t.csv") == expected


def test_a_path_from_another_machine_that_fits_two_images_is_refused(tmp_path):
    write(tmp_path, ["large/0.png", "small/0.png", "1.png"])
    write(tmp_path, {"t.csv": "path,label\n/data/0.png,a\n/data/1.png,b"})
    with pytest.raises(InputError, match=r"two versions of /data/0\.png: large/0\.png and small/0\.png"):
        read(tmp_path, "t.csv")


def test_a_row_that_is_left_out_needs_no_split(tmp_path):
    table(tmp_path, "path,label,split", [("u.png", "?", ""), *((f"{s}{c}.png", c, s) for s in THREE for c in "xy")])
    assert len(read(tmp_path, "t.csv", columns={"missing": "?"})) == 6


def test_a_blank_line_that_would_shift_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match="has a blank line, so class 2"):
        read(tmp_path, "t.csv", **labelled(tmp_path, [0, 2], "robin\n\nwren\ncrow"))


@pytest.mark.parametrize(("labels", "name"), [([0, 1, 2], "wren"), ([1, 2, 3], "robin")])
def test_an_extra_test_set_counts_its_labels_as_the_dataset_does(tmp_path, labels, name):
    keys = labelled(tmp_path, labels, "1 robin\n2 wren\n3 crow")
    table(tmp_path / "more", "path,label", [("x.png", 1)])
    part = slice_of(tmp_path, "t.csv", extra_tests={"more": tmp_path / "more/t.csv"}, **keys)
    assert part.extra_tests[0].listing.classes == (name,)


@pytest.mark.parametrize("present", [["images/b/1.png"], ["masks/b/2.png.png"], []])
def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path, present):
    write(tmp_path, ["images/a/0.png", "images/a/2.png", *present])
    write(tmp_path, {"t.csv": "path,label\na/0.png,a\nb/2.png,b"})
    with pytest.raises(InputError, match=r"line 3: there is no image 'b/2\.png'"):
        read(tmp_path, "t.csv")


def test_nor_by_one_beside_another_splits_table(tmp_path):
    table(tmp_path / "in/train", "file_name,label", [(f"{n}.png", n % 2) for n in range(5)], "metadata.csv")
    table(tmp_path / "in/test", "file_name,label", [("0.png", 0)], "metadata.csv")
    (tmp_path / "in/train/4.png").rename(tmp_path / "in/test/4.png")
    with pytest.raises(InputError, match=r"no image '4\.png'"):
        read(tmp_path, "in")


@pytest.mark.parametrize(("source", "link"), [("in", "val"), ("in", "train/c"), ("s", "val"), ("s/*/*.tar", "val")])
def test_a_broken_link_is_refused_unless_it_is_plainly_a_file(tmp_path, source, link):
    write(tmp_path, [f"in/train/{c}/{n}.png" for c in "ab" for n in "12"])
    members = [member for n in range(4) for member in ((f"{n}.png", str(n)), (f"{n}.cls", "ab"[n % 2]))]
    write_tar(tmp_path / "s/train/0.tar", members)
    root = tmp_path / source.partition("/")[0]
    (root / "notes.txt").symlink_to("gone")
    assert slice_of(tmp_path, source).classes == ("a", "b")
    (root / link).symlink_to("gone")
    with pytest.raises(InputError, match=f"{link} is a broken link"):
        read(tmp_path, source)


def test_a_table_finds_names_in_another_unicode_form(tmp_path):
    write(tmp_path, [f"{NFD}/0.png", f"{NFD}.png", "wren /0.png", "wren /1.png"])
    write(tmp_path, {"t.csv": f"path,label\n{NFC}/0.png,a\n{NFC}.png,a\nwren/0.png,b\nwren/1.png,b\nw.png,b"})
    write(tmp_path, ["w.png"])
    found = read(tmp_path, "t.csv")
    assert [found[name][1] for name in (f"{NFD}/0.png", f"{NFD}.png", "wren /0.png")] == ["a", "a", "b"]


def test_twin_folders_are_one_class_and_added_folders_are_none(tmp_path):
    folders = [NFC, NFD, "robin", "robin ", "wren ", "@eaDir", "#recycle", "$RECYCLE.BIN", "lost+found", "robin/@eaDir"]
    write(tmp_path, [f"in/birds/{folder}/{n}.png" for folder in folders for n in range(3)])
    listing = slice_of(tmp_path, "in").listing
    assert (listing.classes, len(set(listing.paths))) == ((NFC, "robin", "wren "), 15)


def test_folders_that_differ_only_in_case_are_refused_unless_they_are_letters(tmp_path):
    write(tmp_path, [f"{folder}/{n}.png" for folder in ("in/Cat", "in/cat", "abc/A", "abc/a") for n in range(3)])
    with pytest.raises(InputError, match="differ only in case: 'Cat', 'cat'"):
        read(tmp_path, "in")
    assert slice_of(tmp_path, "abc").classes == ("A", "a")


def test_a_samples_further_members_are_passed_over(tmp_path):
    def shard(*members):
        write_tar(
            tmp_path / "s.tar",
            [
                (f"{n}.{kind}", text or f"{n}{kind}")
                for n in range(6)
                for kind, text in [*members, ("output.cls", "ab"[n % 2])]
            ],
        )

    shard(("jpg", ""), ("seg.png", ""), ("json", "[1, 2]"), ("txt", "a caption"))
    assert read(tmp_path, "s.tar")["1jpg"] == ("all", "b")
    shard(("rgb.jpg", ""), ("depth.png", ""))
    with pytest.raises(InputError, match=r"'rgb\.jpg'.*`columns\.image`"):
        read(tmp_path, "s.tar")
    assert read(tmp_path, "s.tar", columns={"image": "rgb.jpg"})["2rgb.jpg"] == ("all", "a")


def test_metadata_beside_class_folders_must_agree_with_them(tmp_path):
    rows = [(f"{c}/{n}.png", n % 2, c.upper()) for c in "ab" for n in range(4)]
    for header in ("file_name,text,more", "file_name,text,label"):
        table(tmp_path / "in", header, rows, "metadata.csv")
        assert slice_of(tmp_path, "in").classes == ("a", "b")
    table(tmp_path / "in", "file_name,label,text", rows, "metadata.csv")
    with pytest.raises(InputError, match=r"other classes or splits than the folders do.*`columns\.class`"):
        read(tmp_path, "in")
    assert slice_of(tmp_path, "in", columns={"class": "label"}).classes == ("0", "1")


def test_skipped_files_and_untested_classes_are_noted(tmp_path):
    write(tmp_path, [*(f"in/{c}/{n}.png" for c in "ab" for n in range(5)), "in/c/0.png", "in/c/1.xcf"])
    assert slice_of(tmp_path, "in").notes == (
        "Files that were skipped, since their format is not read: 1 ('c/1.xcf').",
        "Classes with no test image, which no test figure covers: 1 of 3 ('c').",
    )
    with pytest.raises(InputError, match="no table, so `columns` cannot apply"):
        read(tmp_path, "in", columns={"group": "patient"})


def every_form(root, images, names):
    """Write (split, class, file name) images in each form, and yield each one's source and keys."""
    content = {image: "/".join(image) for image in images}
    write(root / "folders", content.values())
    yield "folders", {}
    write(root / "own", {path.replace("val/", "dev/", 1): path for path in content.values()})
    yield "own", {"splits": {"val": "dev"}}
    frame = pd.DataFrame(
        [(f"folders/{'/'.join(one)}", one[1], one[0]) for one in images], columns=["path", "class", "split"]
    )
    frame.to_csv(root / "t.csv")
    frame.to_csv(root / "t.tsv", sep="\t", columns=["class", "path"], index=False, encoding="utf-16")
    frame.to_parquet(root / "t.parquet")
    frame.to_json(root / "t.jsonl", orient="records", lines=True)
    frame.to_excel(root / "t.xlsx", index=False)
    yield from ((f"t.{kind}", {}) for kind in ("csv", "tsv", "parquet", "jsonl", "xlsx"))
    write(root, {"names.txt": "\n".join(f"{number} {name}" for number, name in enumerate(names, 1))})
    numbers = {"y": [names.index(name) + 1 for name in frame["class"]], "fold": frame["split"].map(THREE.index)}
    pd.DataFrame({"x": frame["path"], **numbers}).to_csv(root / "own.csv", index=False)
    columns = {"image": "x", "class": "y", "split": "fold"}
    yield (
        "own.csv",
        {"columns": columns, "splits": {s: n for n, s in enumerate(THREE)}, "label_names": root / "names.txt"},
    )
    coop = {
        split: [["/".join(one), names.index(one[1]), one[1]] for one in images if one[0] == split] for split in THREE
    }
    write(root, {"split_zhou.json": json.dumps(coop)})
    yield "split_zhou.json", {"images": root / "folders"}
    for split, own in frame.groupby("split"):
        own.to_csv(root / f"by-{split}.csv", columns=["path", "class"], index=False)
        write(
            root / "hf",
            {
                path.removeprefix("folders/").replace(f"{split}/", f"{split}/images/", 1): path.removeprefix("folders/")
                for path in own["path"]
            },
        )
        files = own["path"].str.replace(f"folders/{split}", "images")
        pd.DataFrame({"file_name": files, "label": own["class"]}).to_csv(root / f"hf/{split}/metadata.csv", index=False)
        write_tar(
            root / f"wds/{split}/0.tar",
            [
                m
                for n, one in enumerate(sorted(images))
                if one[0] == split
                for m in ((f"{n}.png", content[one]), (f"{n}.cls", one[1]))
            ],
        )
    yield from [("by-*.csv", {}), ("hf", {}), ("wds", {})]
    facts = {one: json.dumps({"label": one[1], "split": one[0]}) for one in sorted(images)}
    write_tar(
        root / "one.tar",
        [m for n, one in enumerate(facts) for m in ((f"{n}.image.png", content[one]), (f"{n}.json", facts[one]))],
    )
    yield "one.tar", {}


@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(
    names=st.lists(
        st.sampled_from(["robin", "train", NFC, "猫", "a, b", "707-320", "no"]), min_size=2, max_size=4, unique=True
    ),
    seed=st.integers(0, 2**16),
)
def test_one_dataset_in_every_form_has_one_manifest(tmp_path_factory, names, seed):
    root, chance = Path(tmp_path_factory.mktemp("forms")), random.Random(seed)
    files = ["0.png", "a b.JPG", "v1.2.png", "é.webp"]
    images = [
        (split, name, file) for split in THREE for name in names for file in chance.sample(files, chance.randint(1, 3))
    ]
    chance.shuffle(images)
    first = None
    for source, keys in every_form(root, images, names):
        manifest = pack(Home(root / "home"), slice_of(root, source, **keys).listing)
        first = first or manifest
        assert manifest.classes == tuple(sorted(names)), source
        for column in ("labels", "splits", "hashes"):
            assert getattr(manifest, column).tolist() == getattr(first, column).tolist(), source
        assert manifest.shards == first.shards or source in ("wds", "one.tar"), source  # Samples have no file names.
    assert len(first.labels) == len(images)
