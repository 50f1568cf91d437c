import pandas as pd
import pytest

from cbm.errors import InputError
from workloads.banks.formats import how_made, read_words
from workloads.banks.joining import read_bank

CLASSES, CLEAN = ["robin", "wren"], [["red", "beak"], ["tail"]]


def read(tmp_path, name, text, classes=CLASSES):
    (tmp_path / name).write_text(text)
    return read_bank(tmp_path / name, classes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.csv", "Bird,red,beak,tail\nrobin,yes,Yes,no\nwren,no,NA,yes"),
        ("b.csv", "class,red,beak,tail,Total\nrobin,1,1.0,0,2\nwren,0,0,1,1\nTotal,1,1,1,3"),
        ("b.csv", "red,beak,class,tail\n1,1E+00,robin,\n0,0,wren,1"),
        ("b.csv", "class,concept\nrobin.,red\nrobin,beak\nwren,tail"),
        ("b.csv", "My birds\nconcept,robin,wren\nred,x,\nbeak,x,\ntail,,x"),
        ("b.csv", ",class,red,beak,tail\n0,robin,True,True,False\n1,wren,False,False,True"),
        ("b.csv", "class,concept,present\nrobin,red,1\nrobin,beak,1\nrobin,tail,0\nwren,red,0\nwren,tail,1"),
        ("b.csv", "class,concept,weight\nrobin,red,0.9\nrobin,beak,0.2\nwren,tail,1"),
        ("b.csv", '"","robin","wren"\n"1","red","tail"\n"2","beak",NA'),
        ("b.csv", "robin,wren\nred,tail\nbeak,\nTotal: 2,Total: 1"),
        ("b.csv", ",robin,wren\n0,red,tail\n1,beak,"),
        ("b.csv", ",0,1\nrobin,red,beak\nwren,tail,"),
        ("b.csv", ",class,concept\n0,robin,red\n1,robin,beak\n2,wren,tail"),
        ("b.txt", "```\n**robin:**\n1. **red**\n2) beak\nTotal: 2\n**wren:**\n1. tail\n```"),
        ("b.jsonl", '{"class": "robin", "concepts": ["red", "beak"]}\n{"class": "wren", "concepts": ["tail"]}\n'),
        ("b.jsonl", '{"robin": ["red", "beak"]}\n{"wren": ["tail"]}'),
        ("b.jsonl", '{"robin": ["red", "beak"],\n "wren": ["tail"]}'),
        (
            "b.json",
            '[{"class": "robin", "concepts": ["red", "beak"]}, {"class": "wren", "concept": "tail", "present": true},'
            '{"class": "wren", "concept": "red", "present": 0}]',
        ),
    ],
)
def test_flags_totals_markers_and_numbering_give_the_clean_bank(tmp_path, name, text):
    assert read(tmp_path, name, text).by_class(2) == CLEAN
    assert how_made(tmp_path / name) == {}


@pytest.mark.parametrize("text", [",concept\n0,red\n1,tail", ",0\n0,red\n1,tail", "concept\nred\nNA\ntail\nTotal: 2"])
def test_a_flat_table_gives_only_its_concepts(tmp_path, text):
    assert read(tmp_path, "b.csv", text).texts == ("red", "tail")


@pytest.mark.parametrize(("kind", "write"), [("xlsx", pd.DataFrame.to_excel), ("parquet", pd.DataFrame.to_parquet)])
def test_a_bank_may_be_a_workbook_or_parquet(tmp_path, caplog, kind, write):
    frame = pd.DataFrame({"class": ["robin", "robin", "wren"], "concept": ["red", "beak", "tail"]}, index=[5, 3, 9])
    write(frame, path := tmp_path / f"b.{kind}")
    assert (read_bank(path, CLASSES).by_class(2), how_made(path), caplog.text) == (CLEAN, {}, "")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.csv", "class,attribute 1,attribute 2\nrobin,1,0\nwren,0,1", "each concept's own words"),
        ("b.csv", "robin,red,0.9\nwren,tail,0.8", "numbers or flags .* '0.9'"),
        ("b.csv", "robin,red,beak,eye,3\nwren,tail,brown,small,3", "numbers or flags"),
        ("b.csv", "robin,red,yes\nrobin,tail,no\nwren,tail,yes", "numbers or flags"),
        ("b.txt", "red (0.9)\ntail (0.8)", "numbers or flags"),
        ("b.csv", "class,concept,present\nrobin,red,1\nwren,tail,", "line 3: '' does not say"),
        ("b.csv", "class,concept,absent\nrobin,red,0\nrobin,tail,1\nwren,tail,0", "column 'absent'"),
        ("b.csv", "class,concept,weight\nrobin,red,0.9\nrobin,tail,-0.4\nwren,tail,0.7", "column 'weight'"),
        ("b.txt", "robin:\n1. red\nwren:\n1. tail\nLet me know if you want more!", "'Let me know.* lacks"),
        ("b.txt", "Sure, here they are.\n- red\n- tail", "'Sure, here.* lacks"),
        ("b.rtf", "{\\rtf1\\ansi\n\\f0 red\\\ntail}", "Save it as plain text"),
        ("b.json", '{"robin": ["red"], "wren": []}', "no concepts for 'wren'"),
    ],
)
def test_a_bank_that_may_hold_more_than_concepts_is_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path, name, text)


def test_concepts_that_only_look_like_flags_or_totals_are_kept(tmp_path):
    assert read(tmp_path, "b.csv", "robin,747,total eclipse,red\nwren,tail,4 legs").texts[:2] == (
        "747",
        "total eclipse",
    )
    assert read(tmp_path, "b.csv", "0,0,round\n1,1,thin", ["0", "1"]).texts == ("0", "round", "1", "thin")
    (tmp_path / "words.txt").write_text("no\nnull\nred\nsum\ntotal")
    assert read_words(tmp_path / "words.txt") == ("no", "null", "red", "sum", "total")


def test_a_few_classes_without_concepts_are_named(tmp_path, caplog):
    assert read(tmp_path, "b.json", '{"a": ["x"], "b": ["y"], "c": []}', ["a", "b", "c"]).owners == (0, 1)
    assert "has no concepts for 'c'" in caplog.text
