import json

import pytest

from cbm.errors import InputError
from workloads.bank_files import read_bank

INDEXED = {"concepts": ["fur", "wings", "fur", "a beak"], "concepts_to_class": [0, 2, 1, 2]}


def read(tmp_path, content, classes, class_list=None, encoding="utf-8"):
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    (tmp_path / "bank.json").write_text(text, encoding=encoding)
    if class_list is not None:
        (tmp_path / "classes.txt").write_bytes(class_list.encode())
    bank = read_bank(tmp_path / "bank.json", classes, None if class_list is None else tmp_path / "classes.txt")
    return [(classes[owner], text) for owner, text in zip(bank.owners, bank.texts, strict=True)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_classes_are_joined_by_name_and_not_by_position(tmp_path, encoding):
    bank = {"Sea Lion": [" whiskers ", "café fur"], "ant": ["six legs"]}
    expected = [("ant", "six legs"), ("sea_lion", "whiskers"), ("sea_lion", "café fur")]
    assert read(tmp_path, bank, ["ant", "sea_lion"], encoding=encoding) == expected


@pytest.mark.parametrize("names", ["dog\ncat\nbird", "dog\r\ncat\r\nbird\r\n\r\n", "dog\rcat\rbird"])
def test_indices_point_into_the_class_list_and_not_the_folders(tmp_path, names):
    expected = [("bird", "wings"), ("bird", "a beak"), ("cat", "fur"), ("dog", "fur")]
    assert read(tmp_path, INDEXED, ["bird", "cat", "dog"], names) == expected


def test_spare_classes_are_left_out_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, {"a": ["x"], "b": ["y"], "c": ["z"]}, ["a", "c"]) == [("a", "x"), ("c", "z")]
    assert "also lists 'b'" in caplog.text


@pytest.mark.parametrize(
    ("content", "names", "message"),
    [
        (INDEXED, None, "Set the dataset's `classes`"),
        (INDEXED, "\n", "is empty"),
        ({**INDEXED, "concepts_to_class": [0, "1", 1, 1]}, "dog\ncat", "a whole number"),
        ({"cat": ["fur\0"], "dog": ["fur"]}, None, "control character"),
        (INDEXED, "dog\ncat", "from 0 to 1"),
        (INDEXED, "Classes\ndog\ncat\nbird", "names 4 classes"),
        (INDEXED, "dog\ncat\ndog", "'dog' twice"),
        ({**INDEXED, "concepts": ["fur"]}, "dog\ncat\nbird", "lists of one length"),
        ({"cats": ["fur"], "dog": ["fur"]}, None, "Is 'cats' meant for 'cat'"),
        ({"Cat": ["fur"], "CAT": ["paws"], "dog": ["fur"]}, None, "no concepts for 'cat'"),
        ({"cat": [], "dog": ["fur"]}, None, "one or more concepts"),
        ({"cat": "fur", "dog": ["fur"]}, None, "a list"),
        ({"cat": ["fur", " "], "dog": ["fur"]}, None, "which is no concept"),
        ('{"cat": ["a"], "dog": ["b"], "cat": ["c"]}', None, "'cat' twice"),
        (["fur", "wings"], None, "does not say which classes"),
        ("fur\nwings", None, "not JSON"),
    ],
)
def test_a_doubtful_bank_is_refused(tmp_path, content, names, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, ["cat", "dog"], names)


def test_every_published_bank_is_read_whole(reference):
    paths = sorted((reference / "data/banks").glob("*_final.json"))
    assert len(paths) == 11
    for path in paths:
        class_list = path.with_name(f"{path.name.split('_')[0]}_classes.txt")
        classes = [line.strip() for line in class_list.read_text().splitlines()][::-1]
        bank, published = read_bank(path, classes, class_list), json.loads(path.read_text())
        assert sorted(len(classes) - 1 - owner for owner in bank.owners) == sorted(published["concepts_to_class"])
