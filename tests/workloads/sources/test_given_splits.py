"""A split that a dataset gives is read where it is plain, and is otherwise refused with a remedy that works."""

import json

import pytest
from given_data import THREE, read, slice_of, table, write, write_tar

from cbm.errors import InputError

SIDES = {f"{c}/{n}.png": (split, c) for c in "xy" for n, split in enumerate(("train", "train", *THREE))}
DRAWN, DRAW = "drawn with seed 0", {"columns": {"split": False}}
BY_NUMBER = {"columns": {"split": "fold"}, "splits": {"train": 0, "val": 1, "test": 2}}


def images(root, folder="in/images"):
    write(root / folder, list(SIDES))


def lists(root, name="in/{}.txt", line="{path}", head=""):
    for split in THREE:
        own = [(path, c) for path, (its, c) in SIDES.items() if its == split]
        lines = [line.format(path=path, stem=path[:-4], number="xy".index(c)) for path, c in own]
        write(root, {name.format(split): head + "\n".join(lines)})


@pytest.mark.parametrize(("column", "name"), [("fold", "t.csv"), ("kfold", "t.csv"), ("CV_Fold", "train.csv")])
def test_a_numbered_fold_is_asked_about(tmp_path, column, name):
    table(tmp_path, f"path,label,{column}", [(path, c, THREE.index(s)) for path, (s, c) in SIDES.items()], name)
    with pytest.raises(InputError, match=r"fold' may be a split.*`columns\.split`"):
        read(tmp_path, name)
    assert read(tmp_path, name, **BY_NUMBER | {"columns": {"split": column}}) == SIDES
    assert slice_of(tmp_path, name, **DRAW).split == DRAWN


def test_so_is_one_in_shards(tmp_path):
    facts = {path: json.dumps({"label": c, "fold": THREE.index(s)}) for path, (s, c) in SIDES.items()}
    write_tar(tmp_path / "s.tar", [m for path in facts for m in ((path, path), (f"{path[:-3]}json", facts[path]))])
    with pytest.raises(InputError, match="'fold' may be a split"):
        read(tmp_path, "s.tar")
    assert read(tmp_path, "s.tar", **BY_NUMBER) == SIDES


@pytest.mark.parametrize(("folder", "name"), [("fold{}", "t.csv"), ("img", "fold{}.csv")])
def test_so_are_folders_and_tables_that_are_folds(tmp_path, folder, name):
    rows = {n: [(f"{folder.format(n)}/{n}{c}.png", c) for c in "xy"] for n in range(10)}
    for n in rows:
        own = [row for other in rows for row in rows[other] if name.format(other) == name.format(n)]
        table(tmp_path, "path,label", own, name.format(n))
    with pytest.raises(InputError, match=r"there may be splits .*'fold0'"):
        read(tmp_path, "*.csv")
    found = read(tmp_path, "*.csv", splits={"train": [f"fold{n}" for n in range(9)], "test": "fold9"})
    assert [path[-6:] for path, (split, _) in found.items() if split == "test"] == ["9x.png", "9y.png"]


@pytest.mark.parametrize(
    ("source", "form"),
    [
        ("in", {}),
        ("in/images", {}),
        ("in/images", {"name": "in/images/{}.txt"}),
        ("in", {"name": "in/meta/{}.txt", "line": "{stem}"}),
        ("in/images", {"name": "in/labels/{}1.txt"}),
        ("in", {"name": "in/{}_list.txt", "line": "images/{path} {number}"}),
        ("in", {"name": "in/{}.csv", "line": "{number},{path}", "head": "label,path\n"}),
    ],
)
def test_lists_beside_class_folders_give_the_split(tmp_path, source, form):
    images(tmp_path)
    lists(tmp_path, **form)
    assert read(tmp_path, source) == SIDES
    assert slice_of(tmp_path, source).split.startswith("the source's own, from 'test")
    assert slice_of(tmp_path, source, **DRAW).split == DRAWN


def test_so_do_lists_beside_a_table_and_a_table_beside_folders(tmp_path):
    images(tmp_path, "a/in")
    write(tmp_path, {"a/in/all.csv": "path,class\n" + "".join(f"{path},{c}\n" for path, (_, c) in SIDES.items())})
    lists(tmp_path / "a")
    assert read(tmp_path, "a/in/all.csv") == SIDES
    images(tmp_path, "b")
    write(tmp_path, {"b/facts.csv": "path,phase\n" + "".join(f"{path},{s}\n" for path, (s, _) in SIDES.items())})
    assert read(tmp_path, "b") == SIDES


def test_so_do_they_under_a_name_of_the_catalog(tmp_path):
    images(tmp_path)
    lists(tmp_path)
    part = slice_of(tmp_path, "in", name="skin40")
    assert [part.listing.files[row] for row in part.whole.test] == ["x/4.png", "y/4.png"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"test.txt": "x/4.png\ny/4.png"}, r"x/0\.png in none"),
        ({"train.txt": "\n".join(SIDES), "test.txt": "x/4.png"}, r"x/4\.png in two splits"),
        ({"test_a.txt": "x/4.png", "test_b.txt": "y/4.png"}, "several test splits"),
        ({"train.txt": "x/0.png 0\ny/0.png 0"}, "other classes than the folders"),
        ({"list_eval_partition.txt": "x/0.png 0\ny/0.png 2"}, "may give the images' split"),
        ({"train_test_split.txt": "1 0\n2 1"}, "may give the images' split"),
        ({"split_zhou.json": '{"train": [["x/0.png", 0, "x"]]}'}, "may give the images' split"),
        ({"facts.csv": "image,fold\nx/0.png,0\nx/1.png,0\ny/0.png,1"}, "may give the images' split"),
    ],
)
def test_lists_that_are_not_plain_are_asked_about(tmp_path, files, cause):
    images(tmp_path)
    write(tmp_path / "in", files)
    with pytest.raises(InputError, match=rf"{cause}.*as `source`.*`columns\.split` to false"):
        read(tmp_path, "in")
    assert slice_of(tmp_path, "in", **DRAW).split == DRAWN


def test_the_study_chooses_among_several_lists(tmp_path):
    images(tmp_path)
    lists(tmp_path, "in/{}1.txt")
    write(tmp_path, {f"in/{split}2.txt": "x/0.png" for split in THREE})
    assert read(tmp_path, "in", splits={split: f"{split}1" for split in THREE}) == SIDES


def test_files_that_give_no_split_change_nothing(tmp_path):
    images(tmp_path)
    write(tmp_path, {"in/train_log.txt": "epoch 1 loss 0.3", "test_results.csv": "image,predicted\nx/1.png,y"})
    write(tmp_path, {"in/attributes.csv": "image,red\nx/0.png,1\ny/0.png,0"})
    assert slice_of(tmp_path, "in").split == DRAWN


def test_a_list_of_validation_images_divides_a_train_folder(tmp_path):
    write(tmp_path, {f"in/{'test' if s == 'test' else 'train'}/{path}": path for path, (s, _) in SIDES.items()})
    lists(tmp_path)
    assert read(tmp_path, "in") == SIDES


@pytest.mark.parametrize(("form", "keys"), [("{c}/{s}_1.png", {}), ("{c}/{s}/1.png", {"class_folders": "top"})])
def test_a_split_inside_class_folders_is_kept(tmp_path, form, keys):
    truth = {form.format(s=split, c=c): (split, c) for split in THREE for c in "xy"}
    write(tmp_path / "in", list(truth))
    assert read(tmp_path, "in", **keys) == truth


@pytest.mark.parametrize("form", ["column", "folders", "tables", "shards", "a column of test.csv"])
def test_two_test_sets_are_joined_only_if_the_study_says_so(tmp_path, form):
    names = dict(zip(THREE, ("Training", "PublicTest", "PrivateTest"), strict=True))
    truth = {f"{names[s] if form == 'folders' else 'img'}/{path}": (s, c) for path, (s, c) in SIDES.items()}
    files = {
        "tables": names,
        "shards": names,
        "a column of test.csv": {"train": "train", "val": "test", "test": "test"},
    }
    file_of = files.get(form, dict.fromkeys(THREE, "t"))
    for file in set(file_of.values()):
        rows = [(path, c, names[s] if "column" in form else "") for path, (s, c) in truth.items() if file_of[s] == file]
        table(tmp_path, "path,label,Usage", rows, f"{file}.csv")
        write_tar(tmp_path / f"{file}-0.tar", [m for p, c, _ in rows for m in ((p, p), (f"{p[:-3]}cls", c))])
    source = "*.tar" if form == "shards" else "*.csv"
    with pytest.raises(InputError, match=r"several test sets .*'PrivateTest.*'PublicTest.*`splits"):
        read(tmp_path, source)
    assert read(tmp_path, source, splits={"val": "PublicTest", "test": "PrivateTest"}) == truth
    joined = read(tmp_path, source, splits={"test": ["PublicTest", "PrivateTest"]})
    assert [split for split, _ in joined.values()].count("test") == 4
