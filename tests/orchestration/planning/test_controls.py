import pytest
from generated import BANK
from scripted import complete, play

from cbm.errors import InputError
from orchestration.results.leaderboard import leaderboard
from workloads.trials.records import StoredBank, bank_file

ALL = {"coat-cbm": {"control": {"each": ["none", "shuffled", "random-words"]}}}


def lists_of(history):
    bank = history.home.read(bank_file(history.cell.search.bank), StoredBank)
    pairs = list(zip(bank.texts, bank.owners, strict=True))
    return [[text for text, owner in pairs if owner == label] for label in range(history.cell.classes)]


@pytest.mark.parametrize(("seed", "classes"), [(0, 4), (1, 4), (2, 3), (3, 2)])
def test_a_shuffled_bank_gives_no_class_its_own_concepts(cells, seed, classes):
    true, shuffled, _ = map(lists_of, cells(ALL, seed=seed, class_counts=classes))
    assert sorted(shuffled) == sorted(true)
    assert all(one != other for one, other in zip(true, shuffled, strict=True))


def test_random_words_keep_the_banks_shape_and_none_of_its_words(cells):
    true, _, random = ([text for texts in lists_of(history) for text in texts] for history in cells(ALL))
    assert [true.index(text) for text in true] == [random.index(text) for text in random]
    assert [len(text.split()) for text in true] == [len(text.split()) for text in random]
    assert not set(" ".join(random).split()) & set(" ".join([*true, *BANK]).split())
    assert lists_of(cells(ALL)[2]) != lists_of(cells(ALL, seed=1)[2])


def test_a_control_says_what_it_is_and_takes_no_rank(cells):
    histories = cells({**ALL, "ps-cbm": {"control": "shuffled"}}, trials=1)
    true = histories[0].cell.search.bank
    play(histories, lambda job: complete(job, 0.9, test=0.5 if job.fold.bank == true else 0.9))
    rows = leaderboard(histories)
    assert [(row["row"], row["rank"], row["control"]) for row in rows] == [
        ("coat-cbm", 1, None),
        ("coat-cbm control=shuffled", None, "shuffled"),
        ("coat-cbm control=random-words", None, "random-words"),
        ("ps-cbm control=shuffled", None, "shuffled"),
    ]
    assert all(row["note"].startswith("it is a control") for row in rows[1:])


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"linear-probe": {"control": "shuffled"}}, "learns from no bank"),
        ({"ps-cbm": {"control": ["shuffled", "random-words"]}}, "each"),
        ({"ps-cbm": {"control": "random"}}, "none, shuffled or random-words"),
        ({"ps-cbm": {"controls": "shuffled"}}, "Did you mean 'control'"),
    ],
)
def test_a_wrong_control_is_refused(cells, methods, message):
    with pytest.raises(InputError, match=message):
        cells(methods)
