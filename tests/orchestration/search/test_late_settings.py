"""A setting that a method gains after a release leaves that release's work in place."""

from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import pytest
from scripted import complete, play

from cbm.late import LATE_SETTINGS, Late
from cbm.methods import METHODS
from cbm.methods.black_boxes.linear_probe import LinearProbeConfig
from orchestration.results.leaderboard import leaderboard
from orchestration.search.cells import StoredStudy, stored_study
from orchestration.search.history import read_histories
from workloads.trials.records import Fold, Setup, context

PROBE = {"inverse_penalty": {"low": 0.1, "high": 10}}


def scored(job):
    return complete(job, 0.9 - abs(job.settings["inverse_penalty"] - 5) / 100)


@contextmanager
def upgraded(default):
    """The probe gains a setting, whose value 0 is the old behaviour."""

    class Grown(LinearProbeConfig):
        smoothing: int = default

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METHODS, "linear-probe", replace(METHODS["linear-probe"], config=Grown))
        patch.setitem(LATE_SETTINGS, "linear-probe", {"smoothing": 0})
        yield


@pytest.fixture
def before(cells):
    """The row of a study that was finished before the upgrade."""
    histories = cells({"linear-probe": PROBE}, trials=4)
    play(histories, scored)
    (row,) = leaderboard(histories)
    return replace(row, params=row.params | {"smoothing": 0})


def test_a_finished_study_reruns_nothing_and_reads_the_same(cells, before):
    with upgraded(default=0):
        histories = cells({"linear-probe": PROBE}, trials=4)
        assert play(histories, scored) == []
        assert leaderboard(histories) == [before]


def test_a_stored_study_keeps_the_old_behaviour_whatever_the_new_default(home, before):
    with upgraded(default=3):
        assert leaderboard(read_histories(home, stored_study(home, "s"))) == [before]


def test_old_trials_never_stand_for_a_new_value_nor_for_a_search_over_it(cells, before):
    with upgraded(default=3):
        assert len(play(cells({"linear-probe": PROBE}, trials=4, name="new"), scored)) == 4 + 2
        (history,) = cells({"linear-probe": PROBE | {"smoothing": [0, 3]}}, trials=6)
        assert history.fits_left() == (6, 2)
        play([history], scored)
        assert {record.settings["smoothing"] for record in history.counted} == {0, 3}
        assert leaderboard([history])[0]["status"] == "complete"


def test_another_study_adopts_the_old_records(cells, before):
    with upgraded(default=0):
        histories = cells({"linear-probe": PROBE}, trials=4, name="other")
        assert play(histories, scored) == []
        assert leaderboard(histories)[0]["params"] == before["params"]


def test_a_study_that_was_stored_without_roles_and_open_ends_reads_the_same(home, cells):
    histories = cells({"linear-probe": {"inverse_penalty": [1, 2, 3, 4, 5]}, "majority": {}, "pcbm": {"sparsity": 0.1}})
    play(histories, lambda job: complete(job, 0.4 + job.settings.get("inverse_penalty", 0) ** 2 / 50))
    lacking = {"cells": {"__all__": {"open_ends": True, "setup": {"bottleneck"}}}}
    older = StoredStudy.model_validate(stored_study(home, "s").model_dump(mode="json", exclude=lacking))
    rows = leaderboard(read_histories(home, older))
    assert rows == leaderboard(histories)
    assert [(row.role, "edge" in str(row.note)) for row in rows if row.row != "majority"] == [
        ("bottleneck", False),
        ("black box", True),
    ]


def test_late_fields_of_a_setup_or_fold_count_only_where_they_change_something(cells):
    class GrownFold(Fold):
        labels: Annotated[str | None, Late(None)] = None

    class GrownSetup(Setup):
        source: Annotated[str | None, Late(None)] = None

    cell = cells({"linear-probe": {}})[0].cell
    setup, fold = GrownSetup(**dict(cell.setup)), GrownFold(**dict(cell.search))
    old = context(cell.setup, cell.search)
    assert context(setup, fold) == old
    assert context(setup, fold.model_copy(update={"labels": "people"})) != old
    assert context(setup.model_copy(update={"source": "plug-in"}), fold) != old
