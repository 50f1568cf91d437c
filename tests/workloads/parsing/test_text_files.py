"""Every text file that a user gives is UTF-8, or says what else it is."""

import pytest

from cbm.errors import InputError
from orchestration.planning.study_files import load_study
from workloads.parsing.class_lists import read_class_list
from workloads.parsing.text_files import read_text
from workloads.truth.tables import read_labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, encoding):
    (tmp_path / "t.txt").write_bytes("\ufeffкот\r\n猫\r".encode(encoding))
    assert read_text(tmp_path / "t.txt", "list") == "кот\n猫\n"


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("classes.txt", "кот\nпёс", read_class_list),
        ("labels.csv", "image,шерсть\n1.png,1", read_labels),
        ("labels.jsonl", '{"image": "1.png", "шерсть": 1}', read_labels),
        ("study.yaml", "name: кот\ndatasets: {digits: {}}\nmethods: {majority: {}}", load_study),
    ],
)
def test_no_reader_takes_another_encoding(tmp_path, name, text, read):
    (tmp_path / name).write_bytes(text.encode("cp1251"))
    with pytest.raises(InputError, match=rf"{name} is not UTF-8 text .*Save it as UTF-8"):
        read(tmp_path / name)
