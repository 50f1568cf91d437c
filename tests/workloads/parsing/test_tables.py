import pandas as pd
import pytest

from cbm.errors import InputError
from workloads.parsing.documents import is_table, read_table

FRAME = pd.DataFrame(
    {
        "path": ["a, b.png", "é.png", "007"],
        "class": ["NA", None, " wren "],
        "n": [0, 1, 2],
        "x": [0.5, None, 2.25],
        "seen": [True, False, True],
    }
)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def cells(path):
    return [cells for _, cells in read_table(path, "table").rows]


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_table_gives_the_same_cells(tmp_path, kind):
    WRITERS[kind](FRAME, path := tmp_path / f"table.{kind}")
    assert is_table(path)
    assert cells(path) == [
        ["path", "class", "n", "x", "seen"],
        ["a, b.png", "NA", "0", "0.5", "True"],
        ["é.png", "", "1", "", "False"],
        ["007", "wren", "2", "2.25", "True"],
    ]


def test_json_lines_may_differ_in_their_keys_and_hold_lists(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"a": 1.10}\n\n{"b": ["x", "y"], "a": "z"}\n')
    assert read_table(path, "table").rows == [(0, ["a", "b"]), (1, ["1.10"]), (3, ["z", "x\ny"])]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.parquet", "path,class", "as .parquet"),
        ("t.xlsx", "path,class", "as .xlsx"),
        ("t.jsonl", '{"a": 1}\n{"a": ', "line 2: not JSON"),
        ("t.jsonl", '{"a": 1}\n[1]', "line 2: not an object"),
        ("t.jsonl", '["a", "b"]\n[1, 2]', "line 1: not an object"),
        ("t.jsonl", '{"a": 1, "a": 2}', "line 1 has a key twice"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        cells(tmp_path / name)


def test_images_inside_a_table_are_read_as_their_paths(tmp_path):
    pd.DataFrame({"image": [{"bytes": b"\x89PNG", "path": "a.png"}], "red": [1]}).to_parquet(tmp_path / "t.parquet")
    assert cells(tmp_path / "t.parquet") == [["image", "red"], ["a.png", "1"]]


def test_no_sheet_is_picked_from_several(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="train")
        pd.DataFrame().to_excel(book, sheet_name="empty")
        FRAME.to_excel(book, sheet_name="test")
    with pytest.raises(InputError, match="the sheets 'train', 'test'"):
        cells(tmp_path / "t.xlsx")
