import json
import math
import statistics
from dataclasses import replace

import pytest
from generated import BANK
from scripted import complete, histories_of, play, trials

from cbm.errors import WorkerLost
from cbm.methods import METHODS
from orchestration.planning.missing_features import wanted_features
from orchestration.planning.planned_cells import plan_cells
from orchestration.planning.study_files import load_study
from orchestration.results.leaderboard import leaderboard, stored_leaderboard
from orchestration.search.cell_search import MOST_IN_FLIGHT
from orchestration.search.schedule import Schedule
from workloads.storage.checksums import checked_json
from workloads.storage.home import Home
from workloads.trial import new_record

GRID = {"merge_threshold": [0.9, {"quantile": 0.5}], "max_exclusive": {"low": 0, "high": 8}, "sparsity": [0.1, 0.01]}
COAT = {"coat-cbm": {"query_dim": 8, "temperature": 0.1, "cco_weight": {"low": 0, "high": 1}}}


def peaked(job):
    return complete(job, 0.9 - abs(math.log10(job.settings["inverse_penalty"]) - 2) / 10)


def by_k(job):
    most = job.settings["max_exclusive"]
    return complete(job, 0.5 + 0.02 * min(most, 6), concepts=4 + 10 * most)


def learning(job):
    top = 0.9 if job.settings["cco_weight"] >= 0.5 else 0.3
    return complete(job, top, concepts=8, curve=[(epoch, {"val/accuracy": top * epoch / 6}) for epoch in range(1, 7)])


def test_a_small_space_is_exhausted_with_no_setting_run_twice(cells):
    settings = trials(play(cells({"ps-cbm": GRID}, trials=100), by_k))
    assert len(settings) == len({json.dumps(point) for point in settings}) == 36


def test_the_defaults_go_first_and_the_search_then_closes_in(cells):
    probe = {"linear-probe": {"inverse_penalty": {"low": 1e-3, "high": 1e3, "log": True}}}
    settings = [point["inverse_penalty"] for point in trials(play(cells(probe, trials=40), peaked))]
    assert settings[0] == 0.316
    # Uniform draws would be a median 2 decades from the peak.
    assert statistics.median(abs(math.log10(value) - 2) for value in settings[20:]) < 0.7


def test_a_search_that_is_stopped_and_extended_equals_one_that_was_not(cells, dataset, tmp_path):
    straight = play(histories_of(Home(tmp_path / "other"), dataset, {"linear-probe": {}}, trials=12), peaked)
    pieces = play(cells({"linear-probe": {}}, trials=7), peaked, most=3)
    pieces += play(cells({"linear-probe": {}}, trials=7), peaked)
    pieces += play(cells({"linear-probe": {}}, trials=12), peaked)
    assert trials(pieces) == trials(straight)
    assert play(cells({"linear-probe": {}}, trials=12), peaked) == []


def test_only_trials_in_the_present_space_and_budget_count(cells):
    def space(*values):
        return {"linear-probe": {"inverse_penalty": list(values)}}

    play(cells(space(1, 10, 100)), peaked)
    narrowed = cells(space(0.1, 1, 10))
    assert [point["inverse_penalty"] for point in trials(play(narrowed, peaked))] == [0.1]
    assert narrowed[0].best().settings["inverse_penalty"] == 10
    (lowered,) = cells(space(1, 10, 100), trials=1)
    assert lowered.counted == [lowered.trials[0].record]


def test_a_trial_is_redone_only_when_something_that_it_depends_on_changes(cells, home, dataset, tmp_path, monkeypatch):
    methods = {"ps-cbm": {}, "linear-probe": {}}

    def rerun(data=dataset, **keys):
        jobs = play(histories_of(home, data, methods, trials=1, **keys), lambda job: complete(job, 0.5))
        return {job.setup.method for job in jobs}

    assert rerun() == {"ps-cbm", "linear-probe"}
    assert rerun(resources={"trial_cpus": 2}) == rerun(name="another study") == set()
    (tmp_path / "bank.json").write_text(json.dumps({**BANK, "grey": ["like ash"]}))
    assert rerun({**dataset, "concepts": str(tmp_path / "bank.json")}) == rerun(scorer="other") == {"ps-cbm"}
    assert rerun(encoder="other") == rerun(seed=1) == rerun(shots=2) == {"ps-cbm", "linear-probe"}
    monkeypatch.setitem(METHODS, "linear-probe", replace(METHODS["linear-probe"], revision=99))
    assert rerun() == {"linear-probe"}


def test_two_rows_that_want_one_setting_share_one_fit(cells):
    histories = cells({"majority": {}, "again": {"method": "majority"}})
    schedule = Schedule(histories, "cpu")
    assert schedule.next() is not None
    assert schedule.next() is None
    histories = cells({"majority": {}, "again": {"method": "majority"}})
    assert len(play(histories, lambda job: complete(job, 0.25))) == 3
    assert [row["status"] for row in leaderboard(histories)] == ["complete", "complete"]


@pytest.mark.parametrize(("keys", "checks"), [({}, 2), ({"pruning": "median"}, 3)])
def test_hopeless_trials_are_pruned_spend_budget_and_get_no_score(cells, keys, checks):
    (history,) = histories = cells(COAT, trials=12, **keys)
    play(histories, learning)
    pruned = [record for record in history.counted if record.status == "pruned"]
    assert len(history.counted) == 12
    assert pruned
    assert all(r.settings["cco_weight"] < 0.5 and r.metrics == {} and len(r.curve) == checks for r in pruned)


def test_a_search_for_cea_prunes_no_trial_for_its_accuracy(cells):
    histories = cells(COAT, trials=12, objective="cea")
    play(histories, learning)
    assert len(histories[0].complete) == 12


def scripted(*curves):
    """Gives each new trial the next of these curves of validation accuracy, and confirmations a flat one."""
    left = iter(curves)

    def outcome(job):
        curve = next(left, [0.5])
        return complete(job, max(curve), concepts=8, curve=[(n, {"val/accuracy": a}) for n, a in enumerate(curve, 1)])

    return outcome


def test_by_default_a_trial_must_be_among_the_best_at_each_rung(cells):
    first, slow, fading = [0.5] * 2 + [0.8] * 8, [0.4] * 2 + [0.9] * 8, [0.6] * 10
    dipping = [0.1, 0.7, 0.85] + [0.1] * 5 + [0.9] * 2
    (history,) = histories = cells(COAT, trials=5)
    play(histories, scripted(first, slow, first, fading, dipping))
    assert [len(record.curve) for record in history.counted] == [10, 2, 10, 8, 10]
    assert history.counted[3].reason.startswith("by step 8 its best validation accuracy was 60.0%")
    assert "eager pruning stopped 2 of its trials" in leaderboard(histories)[0]["note"]


def test_no_trial_is_pruned_until_one_has_a_result(cells):
    curve, others = [(n, {"val/accuracy": 0.9}) for n in (1, 2, 3)], scripted([0.5] * 4, [0.4] * 4)
    diverged = iter([{"status": "failed", "reason": "training diverged", "curve": curve}])
    (history,) = histories = cells(COAT, trials=3)
    play(histories, lambda job: next(diverged, None) or others(job))
    assert [record.status for record in history.counted] == ["failed", "complete", "pruned"]


def test_a_search_that_is_stopped_prunes_as_one_that_was_not(cells, dataset, tmp_path):
    def noisy(job):
        return scripted([math.sin(99 * n * job.settings["cco_weight"]) ** 2 for n in range(1, 10)])(job)

    play(whole := cells(COAT, trials=16), noisy)
    for _ in range(4):
        play(parts := histories_of(Home(tmp_path / "other"), dataset, COAT, trials=16), noisy, most=4)
    lengths = [[(record.key, len(record.curve)) for record in cell.counted] for cell in (*whole, *parts)]
    assert lengths[0] == lengths[1]
    assert {length for _, length in lengths[0]} == {2, 8, 9}


def test_pruned_trials_run_again_under_another_rule(cells):
    play(before := cells(COAT, trials=12), learning)
    assert len(before[0].complete) < 12
    assert cells(COAT, trials=12, pruning="median")[0].counted == before[0].complete
    assert cells(COAT, trials=12, pruning="none")[0].counted == before[0].complete


@pytest.mark.parametrize(("pruning", "counted"), [("eager", "abcde"), ("median", "abcdf"), ("none", "abcfg")])
def test_a_releases_pruned_trials_count_as_they_did(cells, pruning, counted):
    (history,) = cells(COAT, trials=5)
    history.pruning = None  # The releases stored none.
    curves = dict.fromkeys("abc", [0.8] * 6) | {"d": [0.1] * 3, "e": [0.8] * 2, "f": [0.9] * 6, "g": [0.8] * 6}
    for number, curve in enumerate(curves.values()):
        job = history.cell.job(history.cell.first | {"cco_weight": number / 10}, history.cell.search)
        pruned = {"status": "pruned", "metrics": {}} if len(curve) < 6 else {}
        history.add(new_record(job, 0, "cpu", **scripted(curve)(job) | pruned))
    (reread,) = cells(COAT, trials=5, pruning=pruning)
    assert "".join("abcdefg"[round(10 * record.settings["cco_weight"])] for record in reread.counted) == counted


def test_pruning_can_be_turned_off(cells):
    play(histories := cells(COAT, trials=12, pruning="none"), learning)
    assert len(histories[0].complete) == 12


def test_pruning_is_the_same_whatever_other_studies_have_run(cells, dataset, tmp_path):
    grid = {"coat-cbm": {"query_dim": 8, "temperature": 0.1, "cco_weight": [0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.8]}}
    pareto = cells(grid, name="first", objective=["accuracy", "concepts"])
    play(pareto, learning)
    assert len(pareto[0].complete) == 7
    after, alone = cells(grid), histories_of(Home(tmp_path / "other"), dataset, grid)
    assert trials(play(after, learning)) == []
    play(alone, learning)
    statuses = [[(record.key, record.status) for record in cell.counted] for cell in (*after, *alone)]
    assert statuses[0] == statuses[1]
    assert "pruned" in dict(statuses[0]).values()


@pytest.mark.parametrize(("objective", "chosen"), [("accuracy", 6), ("cea", 0), (["accuracy", "concepts"], 6)])
def test_the_objective_chooses_and_ties_go_to_fewer_concepts(cells, objective, chosen):
    histories = cells({"ps-cbm": {"merge_threshold": 0.9, "sparsity": 0.1}}, objective=objective)
    confirmed = [job for job in play(histories, by_k) if job.fold.confirms]
    assert [job.settings["max_exclusive"] for job in confirmed] == [chosen, chosen]
    assert len({histories[0].cell.search.seed, *(job.fold.seed for job in confirmed)}) == 3
    (row,) = leaderboard(histories)
    front = row.front and [point["params"]["max_exclusive"] for point in row.front]
    assert front == (list(range(7)) if isinstance(objective, list) else None)


def test_a_pareto_search_goes_on_past_failed_trials(cells):
    histories = cells({"ps-cbm": {}}, objective=["accuracy", "concepts"], trials=15)
    play(histories, lambda job: by_k(job) if job.settings["max_exclusive"] % 3 else {"status": "failed", "reason": "x"})
    assert {record.status for record in histories[0].counted} == {"complete", "failed"}
    assert leaderboard(histories)[0]["trials"] == 15


def test_every_method_gets_the_same_shots_and_each_seed_its_own(cells):
    first, second = (history.cell for history in cells({"ps-cbm": {}, "linear-probe": {}}, shots=2))
    for ours, theirs in zip(*((cell.search, *cell.confirmations) for cell in (first, second)), strict=True):
        assert ours.model_dump(exclude={"bank"}) == theirs.model_dump(exclude={"bank"})
    assert len({fold.train for fold in (first.search, *first.confirmations)}) == 3
    assert first.search.test is None


def test_cells_take_turns_and_each_has_a_cap_on_trials_in_flight(cells):
    schedule = Schedule(cells({"ps-cbm": {}, "linear-probe": {}}), "cpu")
    methods = [fit.job.setup.method for fit in iter(schedule.next, None)]
    assert methods == ["ps-cbm", "linear-probe"] * MOST_IN_FLIGHT
    assert schedule.has_work()


def test_confirmations_wait_for_a_worker_that_no_trial_needs(cells):
    schedule = Schedule(cells({"majority": {}, "linear-probe": {}}), "cpu")
    only = schedule.next()
    schedule.finish(only, new_record(only.job, 0, "cpu", **complete(only.job, 0.25)))
    started = [(fit.job.setup.method, fit.job.fold.confirms) for fit in iter(schedule.next, None)]
    assert started == [("linear-probe", False)] * MOST_IN_FLIGHT + [("majority", True)] * 2


def test_a_lost_worker_spends_no_budget_until_it_keeps_happening(cells):
    histories = cells({"majority": {}})
    schedule = Schedule(histories, "cpu")
    schedule.lose(schedule.next())
    schedule.lose(schedule.next())
    with pytest.raises(WorkerLost, match="majority on d"):
        schedule.lose(schedule.next())
    assert histories[0].counted == []


@pytest.mark.parametrize(
    ("weights", "objective"),
    [([0.1, 0.2, 0.3], "accuracy"), ([0.1, 0.2, 0.3, 0.5, 0.6, 0.7], ["accuracy", "concepts"])],
)
def test_a_pruned_trial_runs_again_when_what_pruned_it_no_longer_counts(cells, weights, objective):
    def grid(values):
        return {"coat-cbm": {**COAT["coat-cbm"], "cco_weight": values}}

    first = cells(grid([0.1, 0.2, 0.3, 0.5, 0.6, 0.7]))
    play(first, learning)
    assert len(first[0].complete) < 6
    play(cells(grid(weights), objective=objective), learning)
    (reread,) = cells(grid(weights), objective=objective)
    assert sorted(record.settings["cco_weight"] for record in reread.complete) == weights


NARROW = {"linear-probe": {"inverse_penalty": {"low": 0.01, "high": 1}}}
WIDE = {"linear-probe": {"inverse_penalty": {"low": 0.01, "high": 1000, "log": True}}}


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ({"methods": NARROW}, {"methods": WIDE}, peaked),
        ({"methods": WIDE}, {"methods": NARROW}, peaked),
        ({"methods": {"ps-cbm": {}}}, {"methods": {"ps-cbm": {}}, "objective": "cea"}, by_k),
    ],
)
def test_another_space_or_objective_is_searched_as_in_a_new_home_and_the_earlier_search_stays(
    cells, dataset, tmp_path, before, after, outcome
):
    def settings(histories):
        return [record.settings for record in histories[0].counted]

    earlier = trials(play(first := cells(**before, trials=10), outcome))
    fitted = trials(play(second := cells(**after, trials=10), outcome))
    play(alone := histories_of(Home(tmp_path / "other"), dataset, **after, trials=10), outcome)
    assert settings(second) == settings(alone) != settings(first)
    assert fitted == [point for point in settings(alone) if point not in earlier]
    assert len(fitted) < 10
    assert leaderboard(cells(**after, trials=10))[0].params == leaderboard(alone)[0].params
    assert play(again := cells(**before, trials=10), outcome) == []
    assert leaderboard(again) == leaderboard(first)


def test_a_black_box_keeps_its_search_when_the_new_objective_is_not_for_it(cells):
    play(cells(WIDE, trials=6), peaked)
    assert cells(WIDE, trials=6, objective=["accuracy", "concepts"])[0].fits_left() == (0, 0)


def test_a_stored_study_with_trials_of_an_earlier_space_reads_as_it_did_until_it_runs_again(cells, home):
    play(narrow := cells(NARROW, trials=3), peaked)
    (wide,) = cells(WIDE, trials=3)
    as_released = wide.study.model_dump(mode="json", exclude={"mixes_searches"})
    home.write_bytes(f"{wide.study.folder}/study.json", checked_json(as_released, "study").encode())
    (row,) = stored_leaderboard(home, "s")
    assert (row.status, row.model, row.params) == ("complete", leaderboard(narrow)[0].model, narrow[0].best().settings)
    assert "3 of its 3 trials were drawn for an earlier space" in row.note
    assert trials(play(cells(WIDE, trials=3), peaked))
    assert "earlier space" not in (stored_leaderboard(home, "s")[0].note or "")


def test_the_defaults_are_tried_though_a_run_was_stopped_while_they_were_in_flight(cells):
    schedule = Schedule(cells(WIDE, trials=4), "cpu")
    _, second = schedule.next(), schedule.next()
    schedule.finish(second, new_record(second.job, 0.0, "cpu", **peaked(second.job)))
    assert [point["inverse_penalty"] for point in trials(play(cells(WIDE, trials=4), peaked))].count(0.316) == 1


def test_every_input_that_a_space_can_reach_is_wanted(home, dataset):
    methods = {"coat-cbm": {"module": ["adapter", "attention"], "patch_grid": {"low": 2, "high": 4}}}
    study = load_study({"name": "s", "encoder": "lite", "datasets": {"d": dataset}, "methods": methods})
    kinds = {kind for _, kind in wanted_features(plan_cells(study, home, "d"))["lite"].images}
    assert kinds == {"embedding", "tokens-2", "tokens-3", "tokens-4"}
