"""The authors' presets, the ready studies and the published figures."""

import statistics

import pytest
from scripted import complete, histories_of, play, trials
from typer.testing import CliRunner

from orchestration.cli import app
from orchestration.planning.study_files import load_study
from search_spaces.dimensions import searched
from search_spaces.ready import published_figures, ready_studies

AUTHORS = {"encoder": "ViT-L-14/openai", "scorer": "ViT-B-16/openai"}
CUB = {"confidence_threshold": 0.2, "merge_threshold": 0.9998, "max_exclusive": 2, "sparsity": 0.0009}
CUB_LAYER = {"batch_size": 32, "learning_rate": 0.0001, "steps": 30000, "weight_decay": 1e-5, "patience": None}
PLAIN = {"preconditioned": False}


def row_of(dataset="cub200", method="ps-cbm", settings=None, **keys):
    (row,) = load_study({"name": "s", "datasets": {dataset: {}}, "methods": {method: settings}} | keys).rows(dataset)
    return row


def test_the_authors_settings_are_the_first_trial_for_their_backbone_alone(home, dataset):
    keys = {"datasets": {"cub200": dataset}, "scorer": "ViT-B-16-quickgelu/openai", "trials": 6}
    histories = histories_of(home, None, {"ps-cbm": PLAIN}, encoder={"each": ["ViT-L-14/openai", "lite"]}, **keys)
    first, *later = trials(play(histories[:1], lambda job: complete(job, 0.5)))
    assert first.items() >= (CUB | CUB_LAYER).items()
    assert all(trial.items() >= CUB_LAYER.items() and 0.9996 <= trial["merge_threshold"] < 1 for trial in later)
    assert trials(play(histories[1:], lambda job: complete(job, 0.5)))[0]["merge_threshold"] == {"quantile": 0.8}


def test_the_authors_schedule_is_only_for_a_row_that_trains_as_they_do():
    methods = {"ps-cbm": {"preconditioned": {"each": [True, False]}}}
    ours, theirs = load_study({"name": "s", "datasets": {"cub200": {}}, "methods": methods} | AUTHORS).rows("cub200")
    assert ours.first.items() >= (CUB | {"steps": None, "batch_size": 256, "weight_decay": 0, "keep": "best"}).items()
    assert theirs.first.items() >= (CUB | CUB_LAYER | {"keep": "last"}).items()


def test_a_study_overrides_a_preset_and_another_scorer_keeps_its_thresholds_out():
    assert row_of(settings={"max_exclusive": 7, "steps": 9} | PLAIN, **AUTHORS).first.items() >= (
        (CUB | CUB_LAYER | {"max_exclusive": 7, "steps": 9}).items()
    )
    first = row_of(encoder="ViT-L-14/openai").first
    assert (first["max_exclusive"], first["sparsity"], first["steps"]) == (2, 0.0009, None)
    assert first["confidence_threshold"] == {"quantile": 0.1}
    assert row_of("birds", **AUTHORS).first == row_of(encoder="lite").first


@pytest.mark.parametrize("encoder", ["RN50/openai", "ViT-L-14/openai"])
def test_each_dataset_of_the_paper_has_a_preset_that_lies_in_its_space(encoder):
    study = load_study("ps-cbm-table-3", [f"encoder={encoder}"])
    assert len(study.datasets) == 11
    for dataset in study.datasets:
        row = study.rows(dataset)[0]
        assert (row.first.keys(), row.first["confidence_threshold"]) == (row.space.keys(), 0.2)
        assert (row.first["steps"] is None) == (row.first["merge_share"] == 0.1) == (dataset == "imagenet")


@pytest.mark.parametrize(
    ("method", "settings", "left"),
    [
        ("coat-cbm", {"concept_loss": "none"}, ["query_dim"]),
        ("coat-cbm", {"cco_weight": 0}, ["query_dim"]),
        ("coat-cbm", {"concept_loss": ["none", "bce"]}, ["query_dim", "cco_weight", "temperature", "concept_loss"]),
        ("coat-cbm", {"module": "adapter"}, ["cco_weight", "temperature"]),
        ("ps-cbm", {"sharing": "independent"}, ["max_exclusive", "sparsity"]),
    ],
)
def test_a_default_space_does_not_search_what_has_no_effect(method, settings, left):
    assert searched(row_of(method=method, settings=settings).space) == left


def test_every_table_and_figure_is_listed_and_prints_as_a_study_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A ready study's paths start there.
    names = [line.split()[0] for line in CliRunner().invoke(app, ["studies"]).stdout.splitlines()]
    assert set(names) == {
        *(f"ps-cbm-{part}" for part in ("table-2", "table-3", "table-4", "table-5", "figure-3", "figure-4")),
        *(f"coat-cbm-table-{number}" for number in range(1, 6)),
        *(f"coat-cbm-figure-{number}" for number in (3, 6, 7)),
        *("joint-search", "cifar10-quickstart", "concept-truth", "demo"),
    }
    for name in names:
        (tmp_path / "copy.yaml").write_text(CliRunner().invoke(app, ["studies", name]).stdout)
        assert load_study(tmp_path / "copy.yaml") == load_study(name)
        assert load_study(name).name == name
    assert "Did you mean 'ps-cbm-table-2'?" in CliRunner().invoke(app, ["studies", "ps-cbm-table2"]).stderr


def test_published_figures_belong_to_their_studys_encoder_datasets_and_shots():
    studies = {name: load_study(name) for name in ready_studies()}
    for figure in published_figures():
        study = studies[figure["study"]]
        assert study.encoder == (figure["encoder"],)
        assert figure["dataset"] in (*study.datasets, "mean")
        assert figure["shots"] in [str(shots or "all") for shots in study.shots]
        assert figure["metric"] == "concepts" or 0 < float(figure["value"]) < 1
    printed = CliRunner().invoke(app, ["studies", "ps-cbm-table-2", "--published"]).stdout.splitlines()
    assert "ps-cbm-table-2,RN50/openai,cifar10,all,ps-cbm,cea,0.685" in printed
    ours = [float(line.split(",")[-1]) for line in printed if ",ps-cbm,accuracy," in line]
    assert (len(ours), round(statistics.fmean(ours), 3)) == (11, 0.784)


def test_the_probe_starts_from_a_weaker_penalty_with_rn50_alone():
    study = load_study("ps-cbm-table-2", ["encoder={each: [RN50/openai, ViT-B-16/openai]}"])
    rows = [row for encoder in study.encoder for row in study.rows("dtd", encoder) if row.name == "linear-probe"]
    assert [row.first["inverse_penalty"] for row in rows] == [300, 0.316]
