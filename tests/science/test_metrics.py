import pytest

from cbm import concept_efficient_accuracy


@pytest.mark.parametrize(
    ("accuracy", "concepts", "classes", "published"), [(0.898, 60, 10, 0.685), (0.721, 585, 100, 0.536)]
)
def test_cea_reproduces_the_papers_table_2(accuracy, concepts, classes, published):
    assert concept_efficient_accuracy(accuracy, concepts=concepts, classes=classes) == pytest.approx(
        published, abs=6e-4
    )


def test_cea_is_defined_for_two_classes_and_never_exceeds_accuracy():
    assert concept_efficient_accuracy(0.8, concepts=4, classes=2) == pytest.approx(0.8 / 2**0.25)
    assert concept_efficient_accuracy(0.8, concepts=1, classes=100) == 0.8


def test_cea_refuses_a_percentage():
    with pytest.raises(ValueError, match="fraction"):
        concept_efficient_accuracy(89.8, concepts=60, classes=10)
