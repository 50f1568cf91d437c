import math

import pytest

from cbm.errors import InputError
from cbm.methods import METHODS
from orchestration.planning.study_files import load_study
from search_spaces.dimensions import Choice, Range, contains, searched, size
from search_spaces.ready import ready_studies

FULL = """
version: 1
name: birds
encoder: {each: [ViT-L-14/openai, "local-dir:./weights"]}
scorer: ViT-B-16/openai
datasets:
  cifar10:
    methods: {ps-cbm: {max_exclusive: 5}}
  007:
    source: ./birds
    concepts: ../birds.json
methods:
  linear-probe:
  ps-cbm:
    merge_threshold: [0.9996, 0.9997]
    max_exclusive: {low: 0, high: 8}
    sparsity: {low: 1e-4, high: 1e-2, log: true}
    confidence_threshold: {quantile: {low: 0, high: 0.5}}
  coat-cbm:
    query_dim: {each: [512, 2048]}
    cco_weight: {low: 0, high: 1}
  no: {method: coat-cbm, cco_weight: 0}
  zero-shot: {templates: {value: ["a photo of a {}."]}}
objective: [accuracy, concepts]
shots: [1, 16, all]
class_counts: [200, 400]
resources: {device: auto}
"""


@pytest.fixture
def load(tmp_path):
    def load(*overrides, text=FULL):
        (tmp_path / "study.yaml").write_text(text)
        return load_study(tmp_path / "study.yaml", overrides)

    return load


def test_every_notation_means_what_the_manual_says(load, tmp_path):
    study = load()
    rows = {row.name: row for row in study.rows("007")}
    assert list(rows) == [
        "linear-probe",
        "ps-cbm",
        "coat-cbm query_dim=512",
        "coat-cbm query_dim=2048",
        "no",
        "zero-shot",
    ]
    assert rows["ps-cbm"].space["sparsity"] == Range(low=0.0001, high=0.01, log=True)
    assert rows["ps-cbm"].space["merge_threshold"] == Choice(values=(0.9996, 0.9997))
    assert rows["ps-cbm"].space["max_exclusive"].whole
    assert {"quantile": 0.3} in rows["ps-cbm"].space["confidence_threshold"]
    assert 0.3 not in rows["ps-cbm"].space["confidence_threshold"]
    assert not rows["coat-cbm query_dim=512"].space["cco_weight"].whole
    assert (rows["no"].method, searched(rows["no"].space)) == ("coat-cbm", ["query_dim"])
    assert (size(rows["zero-shot"].space), size(rows["ps-cbm"].space)) == (1, math.inf)
    assert study.rows("cifar10")[1].space["max_exclusive"] == Choice(values=(5,))
    assert (study.objective, study.shots) == ("pareto", (1, 16, None))
    assert study.datasets["007"].concepts == str(tmp_path.parent / "birds.json")
    assert study.encoder[1] == f"local-dir:{tmp_path / 'weights'}"


def test_overrides_are_yaml_and_reach_any_depth(load):
    study = load(
        "trials=3", "methods.linear-probe.inverse_penalty=1e-2", "datasets={v1.2: {}}", "datasets.v1.2.source=/x"
    )
    assert study.trials == 3
    assert study.rows("v1.2")[0].space["inverse_penalty"] == Choice(values=(0.01,))
    assert study.datasets["v1.2"].source == "/x"


@pytest.mark.parametrize(
    ("override", "parts"),
    [
        ("trails=3", ["trails", "Did you mean 'trials'?"]),
        ("trials=0", ["trials is 0", "greater than or equal to 1"]),
        ("trials=true", ["trials is True", "integer"]),
        ("name=2024", ["name is 2024", "in quotes"]),
        ('name="a\\e[1m"', ["control character"]),
        ("version=2", ["version is 2", "upgrade"]),
        ("objective=loss", ["objective is 'loss'", "'accuracy'", "'concept_auroc'"]),
        ("shots=[0]", ["shots is [0]", "from 1 up"]),
        ("encoder=[lite, x]", ["encoder is ['lite', 'x']", "each"]),
        ("methods={}", ["methods is {}", "at least 1"]),
        ("methods.pscbm={}", ["methods.pscbm", "Did you mean 'ps-cbm'?"]),
        ("methods.no.method=coat", ["methods.no.method is 'coat'", "Did you mean 'coat-cbm'?"]),
        ("methods.zero-shot.method=majority", ["another method's name"]),
        ("methods.ps-cbm.sparsty=1", ["methods.ps-cbm.sparsty", "Did you mean 'sparsity'?"]),
        ("methods.ps-cbm.sparsity=-1", ["methods.ps-cbm.sparsity is -1", "greater than 0"]),
        ("methods.ps-cbm.sparsity={low: 1, high: 0.1}", ["Swap"]),
        ("methods.ps-cbm.sparsity={low: 1, hihg: 2}", ["Did you mean 'high'?"]),
        ("methods.ps-cbm.sparsity={quantile: 0.5}", ["Only a threshold"]),
        ("methods.ps-cbm.sparsity=[]", ["one or more"]),
        ("methods.ps-cbm.sparsity=[1e-3, 0.001]", ["listed twice"]),
        ("methods.ps-cbm.max_exclusive=2.5", ["is 2.5", "integer"]),
        ("methods.ps-cbm.max_exclusive={low: 0, high: 8, log: true}", ["above 0"]),
        ("methods.ps-cbm.merge_threshold=99.9", ["is 99.9", "less than or equal to 1"]),
        ("methods.ps-cbm.merge_threshold={quantile: 80}", ["quantile is 80", "less than or equal to 1"]),
        ("methods.ps-cbm.features=tokens", ["is 'tokens'", "'pooled' or 'embedding'"]),
        ("methods.zero-shot.templates=['a {}']", ["{value: [..]}"]),
        ("methods.zero-shot.templates={value: [a photo]}", ["needs {}"]),
        ("datasets.007.sorce=x", ["datasets.007.sorce", "Did you mean 'source'?"]),
        ("datasets.007.source=gs://bucket/x", ["neither a path nor an s3:// address"]),
        ("datasets.007.methods={psbm: {}}", ["datasets.007.methods.psbm", "Did you mean 'ps-cbm'?"]),
        ("datasets.007.methods={ps-cbm: {steps: 0}}", ["datasets.007.methods.ps-cbm.steps is 0"]),
        ("resources.devise=cpu", ["resources.devise", "Did you mean 'device'?"]),
        ("resources.device=gpu", ["is 'gpu'", "'cuda'"]),
        ("trials", ["key.path=value"]),
    ],
)
def test_a_mistake_is_refused_with_its_key_value_and_remedy(load, override, parts):
    with pytest.raises(InputError) as refusal:
        load(override)
    assert [part for part in parts if part not in str(refusal.value)] == []
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FULL + "name: again\n", "line 28.*'name' comes twice"),
        ("name: a\ndatasets:\n\tb: {}\n", "line 3.*spaces, not tabs"),
        ("name: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("", "at least name, datasets and methods"),
        (FULL.replace("name: birds", ""), "name is missing"),
    ],
)
def test_a_malformed_file_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text=text)


@pytest.mark.parametrize("method", METHODS)
def test_a_default_space_holds_the_methods_defaults(method):
    (row,) = load_study({"name": "x", "datasets": {"d": {}}, "methods": {method: {}}}).rows("d")
    assert contains(row.space, METHODS[method].config().model_dump())


def test_ready_studies_load_by_name():
    assert [load_study(name).name for name in ready_studies()] == list(ready_studies())
    with pytest.raises(InputError, match="`cbmlab studies` lists them"):
        load_study("nowhere.yaml")
    with pytest.raises(InputError, match="Did you mean 'ps-cbm-table-2'"):
        load_study("ps-cbm-table2")


def test_false_leaves_a_row_out():
    whole, cut = (load_study("ps-cbm-table-2", given) for given in ([], ["methods.vlg-cbm=false"]))
    assert whole.methods.keys() - cut.methods.keys() == {"vlg-cbm"}
    with pytest.raises(InputError, match="methods"):
        load_study({"name": "s", "datasets": {"digits": {}}, "methods": {"majority": False}})
