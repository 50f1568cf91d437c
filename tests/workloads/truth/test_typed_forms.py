import pandas as pd
import pytest

from cbm.errors import InputError
from workloads.truth.tables import read_labels, read_points


def test_spacing_and_unicode_form_make_no_second_concept_and_remarks_make_none(tmp_path):
    (tmp_path / "a.csv").write_text("image,red\xa0breast,tone,Remarks\n1.jpg,1,café,checked\n2.jpg,0,cafe\u0301,\n")
    (tmp_path / "b.csv").write_text("image,concept,value\n3.jpg,red breast,1\n")
    found = read_labels(tmp_path / "*.csv")
    assert (found.concepts, found.labels_NK.tolist()) == (("red breast", "tone: café"), [[1, 1], [0, 1], [1, -1]])


def test_labels_may_be_parquet(tmp_path):
    pd.DataFrame({"image": ["1.jpg", "2.jpg"], "red": [1, None], "thin": [False, True]}).to_parquet(
        tmp_path / "l.parquet"
    )
    assert read_labels(tmp_path / "l.parquet").labels_NK.tolist() == [[1, 0], [-1, 1]]


def points(tmp_path, rows, parts="red;beak\nsmall;NA"):
    (tmp_path / "points.csv").write_text(f"image;part;x;y\n{rows}")
    (tmp_path / "parts.csv").write_text(f"concept;part\n{parts}")
    return read_points(tmp_path / "points.csv", tmp_path / "parts.csv")


def test_a_decimal_comma_is_read_where_the_table_shows_it_to_be_one(tmp_path):
    found = points(tmp_path, "1.jpg;beak;1,200;30,5")
    assert (found.points, found.parts) == ([("1.jpg", "beak", 1.2, 30.5)], [("red", "beak")])


@pytest.mark.parametrize(
    ("rows", "parts", "cause"),
    [
        ("1.jpg;beak;1,200;30", "red;beak", "line 2: the comma in '1,200' may mark thousands"),
        ("1.jpg;beak;1 200;30", "red;beak", "line 2: .*'1 200'"),
        ("", "red;beak", "no visible point"),
        ("1.jpg;beak;1;2", "red;beak\n;tail", "'tail' to no concept"),
    ],
)
def test_doubtful_points_are_refused(tmp_path, rows, parts, cause):
    with pytest.raises(InputError, match=cause):
        points(tmp_path, rows, parts)
