import pytest
from scripted import complete, play

from cbm.methods import METHODS
from orchestration.results.leaderboard import leaderboard
from search_spaces.edges import edges, open_ends
from search_spaces.study_file.rows import resolve_rows


def note_of(histories, outcome):
    play(histories, outcome)
    return leaderboard(histories)[0]["note"]


@pytest.mark.parametrize(
    ("name", "space", "best", "edge"),
    [
        ("sparsity", {"low": 1e-6, "high": 1, "log": True}, 2e-6, "low"),
        ("sparsity", {"low": 1e-6, "high": 1, "log": True}, 1e-4, None),
        ("sparsity", {"low": 1e-6, "high": 1}, 0.95, "high"),
        ("max_exclusive", {"low": 0, "high": 8}, 8, "high"),
        ("max_exclusive", {"low": 0, "high": 8}, 0, None),
        ("max_exclusive", [5, 1, 3], 1, "low"),
        ("max_exclusive", [1, 2, 100], 2, None),
        ("l1_ratio", {"low": 0.5, "high": 1}, 0.99, None),
        ("merge_threshold", {"quantile": [0.5, 0.7, 0.9]}, {"quantile": 0.9}, "high"),
        ("merge_threshold", {"quantile": {"low": 0.5, "high": 0.9}}, {"quantile": 0.51}, "low"),
        ("merge_threshold", [0.9, 0.99, {"quantile": 0.5}], 0.9, None),
        ("patience", [1, 5, None], 1, None),
        ("sharing", ["partial", "global", "independent"], "global", None),
    ],
)
def test_an_edge_is_an_end_that_the_setting_could_pass(name, space, best, edge):
    (row,) = resolve_rows("ps-cbm", {name: space}, {}, "d", "lite", "lite")
    own = {name: row.space[name]}
    for stored in (open_ends(METHODS["ps-cbm"].config, own), None):
        assert edges("ps-cbm", own, stored, {name: best}) == ({name: edge} if edge else {})


@pytest.mark.parametrize(("peak", "warned"), [(2, False), (3, True)])
def test_a_row_says_when_its_search_ended_at_an_edge(cells, peak, warned):
    histories = cells({"linear-probe": {"inverse_penalty": [1, 2, 3]}})
    note = note_of(histories, lambda job: complete(job, 0.9 if job.settings["inverse_penalty"] == peak else 0.8))
    assert "edge of the range of inverse_penalty (high)" in note if warned else note is None


def test_a_row_says_when_any_seed_is_near_chance(cells):
    histories = cells({"linear-probe": {}}, trials=1)
    chance, unlucky = 1 / histories[0].cell.classes, histories[0].cell.confirmations[0]
    note = note_of(histories, lambda job: complete(job, 0.9, test=chance + 0.02 if job.fold == unlucky else 0.9))
    assert note.startswith(f"it is near chance with 1 of 2 seeds (guessing among 4 classes gives {chance:.1%})")


def test_always_answering_the_largest_class_is_near_chance(cells):
    histories = cells({"majority": {}})
    scores = {"val/accuracy": 0.8, "test/accuracy": 0.8, "test/balanced_accuracy": 1 / histories[0].cell.classes}
    assert "near chance (guessing" in note_of(histories, lambda job: {"status": "complete", "metrics": scores})
