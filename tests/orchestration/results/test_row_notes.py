import numpy as np
import pytest
from scripted import complete, play

from cbm.methods import METHODS
from orchestration.results.leaderboard import leaderboard
from search_spaces.dimensions import Range
from search_spaces.edges import edges, open_ends, rises_toward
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


@pytest.mark.parametrize(
    ("scores", "warned"),
    [
        ([0.3, 0.4, 0.5, 0.6, 0.9], True),
        ([0.3, 0.4, 0.5, 0.9, 0.6], False),
        ([0.3, 0.4, 0.5, 0.88, 0.9], False),
        ([0.6, 0.5, 0.4, 0.3, 0.9], False),
    ],
    ids=["rising", "a peak inside", "within the noise", "no trend"],
)
def test_a_row_says_when_its_score_still_rises_at_an_edge(cells, scores, warned):
    histories = cells({"linear-probe": {"inverse_penalty": [1, 2, 3, 4, 5]}})
    note = note_of(histories, lambda job: complete(job, scores[int(job.settings["inverse_penalty"]) - 1]))
    assert "edge of the range of inverse_penalty (high)" in note if warned else note is None


SHAPES = {
    "flat": lambda x, y: 0.7,
    "scattered": lambda x, y: 0.3 + 0.6 * (1000 * y % 1),
    "peaked inside": lambda x, y: 0.9 - (y - 0.5) ** 2,
    "level from halfway": lambda x, y: 0.4 + 0.8 * min(x, 0.5),
    "rising": lambda x, y: 0.4 + 0.5 * x,
}


@pytest.mark.parametrize("trials", [5, 20])
@pytest.mark.parametrize("shape", SHAPES)
def test_of_seeded_searches_that_end_at_an_edge_only_the_rising_ones_are_told(shape, trials):
    chance, images, space = np.random.RandomState(0), 500, Range(low=0.0, high=1.0)
    told = []
    while len(told) < 200:
        points = [(x, chance.binomial(images, SHAPES[shape](x, y)) / images) for x, y in chance.rand(trials, 2)]
        x, best = max(points, key=lambda point: point[1])
        if edges("", {"x": space}, (("x", "high"),), {"x": x}):
            told.append(rises_toward("high", space, points, (2 * best * (1 - best) / images) ** 0.5))
    assert np.mean(told) > 0.8 if shape == "rising" else np.mean(told) < 0.25


@pytest.mark.parametrize(("slope", "fewest", "most"), [(0, 0, 1), (0.7, 6, 8)], ids=["noise", "rising"])
def test_real_searches_seldom_get_the_note_from_noise(cells, slope, fewest, most):
    ranges = {"sparsity": {"low": 0.1, "high": 0.9}, "l1_ratio": {"low": 0.1, "high": 0.9}}
    chance, told = np.random.RandomState(0), 0

    def outcome(job):
        return complete(job, chance.binomial(2000, 0.2 + slope * job.settings["sparsity"]) / 2000, concepts=4)

    for seed in range(8):
        (history,) = cells({"ps-cbm": ranges}, name=f"s{seed}", seed=seed, trials=12, seeds=1)
        history.cell = history.cell.model_copy(update={"val_images": 2000})
        told += "edge of the range" in (note_of([history], outcome) or "")
    assert fewest <= told <= most


def test_a_row_says_when_any_seed_is_near_chance(cells):
    histories = cells({"linear-probe": {}}, trials=1)
    chance, unlucky = 1 / histories[0].cell.classes, histories[0].cell.confirmations[0]
    note = note_of(histories, lambda job: complete(job, 0.9, test=chance + 0.02 if job.fold == unlucky else 0.9))
    assert note.startswith(f"it is near chance with 1 of 2 seeds (guessing among 4 classes gives {chance:.1%})")


def test_always_answering_the_largest_class_is_near_chance(cells):
    histories = cells({"majority": {}})
    scores = {"val/accuracy": 0.8, "test/accuracy": 0.8, "test/balanced_accuracy": 1 / histories[0].cell.classes}
    assert "near chance (guessing" in note_of(histories, lambda job: {"status": "complete", "metrics": scores})
