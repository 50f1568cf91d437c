import csv
import io
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from cbm.errors import InputError
from workloads.banks.joining import read_bank
from workloads.parsing.class_lists import read_class_list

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
        ({**INDEXED, "concepts_to_class": [0, "one", 1, 1]}, "dog\ncat", "a whole number"),
        ({"cat": ["fur\0"], "dog": ["fur"]}, None, "control character"),
        (INDEXED, "dog\ncat", "from 0 to 1"),
        (INDEXED, "Animals\ndog\ncat\nbird", "names 4 classes"),
        (INDEXED, "dog\ncat\ndog", "no concepts for 'dog'. Its names that match no class are 'dog #1', 'dog #2'"),
        ({**INDEXED, "concepts": ["fur"]}, "dog\ncat\nbird", "lists of one length"),
        ({"cats": ["fur"], "dog": ["fur"]}, None, "Is 'cats' meant for 'cat'"),
        ({"Cat": ["fur"], "CAT": ["paws"], "dog": ["fur"]}, None, "no concepts for 'cat'"),
        ({"cat": [], "dog": []}, None, "no concept for any class"),
        ({"cat": "fur", "dog": ["fur"]}, None, "a list"),
        ({"cat": ["fur", 4], "dog": ["fur"]}, None, "which is no concept"),
        ('{"cat": ["a"], "dog": ["b"], "cat": ["c"]}', None, "'cat' twice"),
        ({"0": ["fur"], "1": ["paws"]}, None, "gives its classes as numbers"),
        ({"format": 2, "concepts": {"cat": ["fur"]}}, None, "Upgrade cbmlab"),
        ("[" * 10**5, None, "nested too deeply"),
        ("fur\nwings", None, "not JSON"),
    ],
    ids=lambda value: str(value)[:30],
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


ANIMALS = [["café fur", "4 legs, short"], ["fur"]]
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.yaml", "no: [fur]\n007:\n  - café fur\n  - 4 legs, short\n"),
        (
            "b.json",
            '[{"class": "no", "concept": "fur"}, {"class": "007", "concepts": ["café fur", "", "4 legs, short"]}]',
        ),
        ("b.csv", 'class,label,concept\nno,0,fur\n007,1,café fur\n007,1,"4 legs, short"\n'),
        ("b.CSV", "My concepts;\n;\nConcept;Class Name\ncafé fur;007\n\n4 legs, short ;007\nfur;No\n;\n"),
        ("b.csv", 'sep=,\n007,café fur,"4 legs, short"\nno,fur,\n'),
        ("b.csv", 'class;concepts\n007;"café fur\n4 legs, short"\nno;fur\n'),
        ("b.csv", 'class,,concept\n007,,café fur\n007,,"4 legs, short"\nNo\xa0,,fur'),
        ("b.tsv", "\tno\t007\n\tfur\tcafé fur\n\t\t4 legs, short\n"),
        ("b.txt", "007\tcafé fur\n007\t4 legs, short\nno\tfur"),
        ("b.txt", "007:\n- café fur\n- 4 legs, short\n\nno:\n  fur\n"),
    ],
)
def test_a_bank_reads_the_same_however_it_was_typed_or_saved(tmp_path, name, text, ending, encoding):
    (tmp_path / name).write_bytes(text.replace("\n", ending).encode(encoding))
    assert read_bank(tmp_path / name, ["007", "no"]).by_class(2) == ANIMALS


@pytest.mark.parametrize(
    ("concept", "encoding"),
    [("мягкая шерсть", "cp1251"), ("café fur", "cp1252"), ("café", "mac-roman"), ("柔软", "gbk")],
)
def test_a_bank_that_is_not_unicode_is_refused_with_its_line_and_the_remedy(tmp_path, concept, encoding):
    (tmp_path / "b.txt").write_bytes(f"fur\r\n{concept}".encode(encoding))
    with pytest.raises(InputError, match=r"b\.txt is not UTF-8 text \(line 2: .*Save it as UTF-8"):
        read_bank(tmp_path / "b.txt", ["cat", "dog"])


def test_a_flat_list_keeps_its_quotes_and_gains_no_empty_concept(tmp_path):
    (tmp_path / "cub_filtered.txt").write_bytes(b'a "V" shape\r"hooked", beak\r')
    bank = read_bank(tmp_path / "cub_filtered.txt", ["cat", "dog"])
    assert (bank.texts, bank.owners) == (('a "V" shape', '"hooked", beak'), ())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", "class,concept\ncat,fur\ndog,4 legs, short", "line 3: more cells"),
        ("b.csv", "class,concept\ncat,fur\n,paws\ndog,fur", "line 3: the class is empty"),
        ("b.csv", 'class,concept\ncat,"fur\ndog,fur', "Check its quotes"),
        ("b.csv", "class,concepts\ncat,fur; paws\ndog,fur; tail", "several concepts in one cell"),
        ("b.csv", "animal,concept\ncat,fur\ndog,fur", "no `class` column"),
        ("b.csv", "label,concept\n0,fur\n1,paws", "gives its classes as numbers"),
        ("b.txt", "cat: fur, paws\ndog: fur", "on a line that ends in a colon"),
        ("b.txt", "fur".encode("utf-16-le"), "control character"),
        ("b.txt", "fur".encode("utf-16")[:-1], "truncated"),
        ("b.pdf", b"%PDF-1.7\n\xe2\xe3", "Save it as plain text"),
        ("b.txt", "cat\n  fur\ndog\n  snout", "on a line that ends in a colon"),
        ("b.csv", "class,label,description\ncat,0,fur\ndog,1,snout", "no `concept` column"),
        ("b.yaml", "0: fur\n1: tail", "a list of concepts"),
        ("b.txt", "x" * 2001, "more than 2,000 characters"),
        (
            "b.yaml",
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)),
            "aliases",
        ),
        ("b.yaml", "cat: &a [*a]", "levels of nesting"),
        ("b.yaml", "[" * 5000, "levels of nesting"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ambiguous_or_oversized_file_is_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_bank(tmp_path / name, ["cat", "dog"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "1 707-320\n2 F/A-18\n"),
        ("c.csv", "Class,Label\nF/A-18,1\n707-320,0\n"),
        ("c.json", '{"1": "F/A-18", "0": "707-320"}'),
        ("c.txt", "Classes:\n0,707-320\n1,F/A-18"),
        ("c.csv", "idx,name\n1,F/A-18\n0,707-320"),
        ("c.yaml", "- 707-320\n- F/A-18"),
    ],
)
def test_a_class_list_is_in_the_order_of_its_numbers(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_class_list(tmp_path / name) == ["707-320", "F/A-18"]


def test_a_class_list_in_utf_16_without_its_mark_is_refused(tmp_path):
    (tmp_path / "c.txt").write_bytes("cat\ndog".encode("utf-16-le"))
    with pytest.raises(InputError, match=r"c\.txt has .* Save it as UTF-8"):
        read_class_list(tmp_path / "c.txt")


def test_two_classes_with_one_name_stay_two(tmp_path, caplog):
    (tmp_path / "classes.txt").write_text("missile\rcat\rmissile")
    classes = read_class_list(tmp_path / "classes.txt")
    assert read(tmp_path, INDEXED, classes, "missile\rcat\rmissile")[::3] == [
        ("missile #1", "fur"),
        ("missile #2", "a beak"),
    ]
    by_name = read(tmp_path, {"missile": ["fins"], "cat": ["fur"]}, classes)
    assert by_name == [("missile #1", "fins"), ("cat", "fur"), ("missile #2", "fins")]
    assert "more than one class is called 'missile'" in caplog.text


PHRASES = st.text("abé猫 ,;\"'#:-07", min_size=1, max_size=8).map(lambda text: " ".join(f"x{text}".split()))


@QUICK
@given(
    st.dictionaries(PHRASES, st.lists(PHRASES, min_size=2, max_size=3), min_size=2, max_size=4), st.sampled_from(",;\t")
)
def test_any_bank_survives_every_form(tmp_path_factory, bank, delimiter):
    folder, table = tmp_path_factory.getbasetemp(), io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("class", "concept"), *((n, c) for n in bank for c in bank[n])])
    for name, text in {"b.json": json.dumps(bank), "b.yaml": yaml.safe_dump(bank), "b.csv": table.getvalue()}.items():
        (folder / name).write_bytes(text.encode())
        assert read_bank(folder / name, list(bank)).texts == tuple(text for own in bank.values() for text in own)


@QUICK
@given(
    st.lists(
        st.sampled_from([*'{}[]":,;\n\t-&*!0\0é', "cat", "dog", "class", "concept", "concepts", " "]), max_size=14
    ),
    st.sampled_from(["json", "yaml", "csv", "txt"]),
)
def test_any_text_is_a_bank_or_a_clear_error(tmp_path_factory, pieces, suffix):
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    path.write_bytes("".join(pieces).encode())
    with suppress(InputError):
        assert all(read_class_list(path))
    with suppress(InputError):
        assert all(read_bank(path, ["cat", "dog"]).texts)
