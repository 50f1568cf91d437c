"""Reading a study from Python, imported predictions, and chosen comparisons."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from generated import SPARSE, write_dataset
from mirrors import without_mlflow
from scipy.stats import ttest_rel, wilcoxon
from sklearn.linear_model import LogisticRegression

import orchestration
from cbm.errors import InputError
from orchestration.results.formats import as_markdown
from orchestration.results.leaderboard import stored_leaderboard
from orchestration.results.significance import holm, paired_test
from workloads.storage import Home

METHODS = {"ps-cbm": {"steps": 30} | SPARSE, "linear-probe": {}, "majority": {}}


@pytest.fixture(scope="module")
@without_mlflow
def finished(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("results")
    datasets = {"a": write_dataset(folder / "a"), "b": write_dataset(folder / "b", {"": 30}, seed=1)}
    study = {"name": "s", "encoder": tiny_encoder, "datasets": datasets, "methods": METHODS, "trials": 2, "seeds": 2}
    study["compare"] = [["linear-probe", "majority"], ["ps-cbm", "linear-probe"]]
    rows = orchestration.run(study, home=folder / "home").set_index(["dataset", "row"]).sort_index()
    return study, Home(folder / "home"), rows, orchestration.open_study("s", folder / "home")


@pytest.mark.parametrize("dataset", ["a", "b"])
def test_predictions_give_the_rows_accuracy_and_features_give_its_probe(finished, dataset):
    _, _, rows, opened = finished
    for row in METHODS:
        seen = opened.predictions(row, dataset=dataset)
        assert (seen["predicted"] == seen["class"]).mean() == pytest.approx(
            rows.loc[dataset, row]["accuracy"], abs=1e-12
        )
    images, features = opened.images(dataset), opened.features(dataset, input="pooled").astype(float)
    train, ours = images["split"] == "train", opened.predictions("linear-probe", dataset=dataset, seed=1)
    penalty = rows.loc[dataset, "linear-probe"]["params"]["inverse_penalty"]
    probe = LogisticRegression(C=penalty, tol=1e-8, max_iter=5000).fit(features[train], images["class"][train])
    test = opened.features(dataset, split="test", input="pooled")
    assert ours["image"].tolist() == images["path"][images["split"] == "test"].tolist()
    assert probe.predict(test).tolist() == ours["predicted"].tolist()
    np.testing.assert_allclose(probe.predict_proba(test).max(1), ours["probability"], atol=0.01)


def test_concept_scores_are_those_that_the_model_explains_by(finished):
    study, _, _, opened = finished
    scores = opened.concept_scores("ps-cbm", dataset="a", split="val", seed=1)
    image = f"{study['datasets']['a']['source']}/{scores.index[7]}"
    (told,) = opened.model("ps-cbm", dataset="a", seed=1).explain(image, top=1000)
    assert len(told["concepts"]) == scores.shape[1]
    assert [part["score"] for part in told["concepts"]] == pytest.approx(
        [scores.iloc[7, part["index"]] for part in told["concepts"]], abs=1e-2
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda opened: opened.predictions("ps-cbm"), "Choose one with dataset=: 'a', 'b'"),
        (lambda opened: opened.predictions("pscbm", dataset="a"), "Did you mean 'ps-cbm'"),
        (lambda opened: opened.model("ps-cbm", dataset="a", seed=2), "from 0 to 1"),
        (lambda opened: opened.features("a", input="tokens"), "The home has 'embedding', 'pooled'"),
        (lambda opened: opened.images("a", "tests"), "Did you mean 'test'"),
        (lambda opened: opened.concept_scores("majority", dataset="a"), "has no concepts"),
    ],
)
def test_a_call_that_is_unclear_lists_the_choices(finished, call, cause):
    with pytest.raises(InputError, match=cause):
        call(finished[3])


def test_it_imports_neither_ray_nor_mlflow(finished):
    code = "import sys, orchestration; s = orchestration.open_study('s', sys.argv[1]); s.leaderboard(); s.trials()\n"
    code += "s.predictions('ps-cbm', dataset='a'); print({'ray', 'mlflow'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code, finished[1].root], text=True) == "set()\n"


def test_it_reads_a_home_on_s3(finished, bucket):
    home = Home.locate(bucket)
    for file in (file for file in finished[1].root.rglob("[!.]*") if file.is_file() and "mlflow" not in str(file)):
        home.write_bytes(file.relative_to(finished[1].root).as_posix(), file.read_bytes())
    opened = orchestration.open_study("s", bucket)
    assert opened.concept_scores("ps-cbm", dataset="b").equals(finished[3].concept_scores("ps-cbm", dataset="b"))
    assert opened.images("b").equals(finished[3].images("b"))


def test_the_paired_test_and_holms_correction_are_the_textbooks():
    first, second = np.random.RandomState(0).rand(2, 1, 200) < [[[0.8]], [[0.7]]]
    expected = ttest_rel(first[0] * 1.0, second[0] * 1.0)
    assert paired_test(first, second) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_chosen_comparisons_are_corrected_together_and_tested_across_datasets(finished):
    _, home, rows, opened = finished
    found = [one for own in rows["comparisons"] for one in own]
    assert [one["p_holm"] for one in found] == pytest.approx(holm([one["p"] for one in found]))
    assert len(found) == 4
    (asked,) = rows.loc["a", "linear-probe"]["comparisons"]
    assert opened.compare("linear-probe", "majority", dataset="a") == {"row": "linear-probe", **asked}
    assert asked["significant"]
    back, across = opened.compare("majority", "linear-probe", dataset="a"), opened.compare("ps-cbm", "majority")
    assert (back["low"], back["p_holm"]) == pytest.approx((-asked["high"], asked["p_holm"]))
    assert across["p"] == wilcoxon([one["by"] for one in across["by_dataset"].values()]).pvalue
    text = as_markdown(stored_leaderboard(home, "s"))
    assert all(part in text for part in ("linear-probe against majority: +", "on 2 datasets", "signed-rank"))


@pytest.fixture
def importing(finished, tmp_path):
    study, home, _, opened = finished
    shutil.copytree(home.root, tmp_path / "home", ignore=shutil.ignore_patterns("mlflow*"))

    def run(change):
        change(opened.predictions("ps-cbm", dataset="a")).to_csv(tmp_path / "theirs.csv", index=False)
        methods = METHODS | {"theirs": {"predictions": str(tmp_path / "theirs.csv")}}
        keys = {"datasets": {"a": study["datasets"]["a"]}, "methods": methods, "compare": [["theirs", "ps-cbm"]]}
        return orchestration.run(study | keys, home=tmp_path / "home").set_index("row")

    return run


@pytest.mark.parametrize("form", ["table", "latex"])
def test_the_leaderboard_command_imports_no_torch(importing, tmp_path, form):
    importing(lambda seen: seen)
    code = "import sys; from orchestration.cli import app; app(standalone_mode=False); print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "leaderboard", "s", "--home", tmp_path / "home", "--format", form]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "theirs" in printed
    assert printed.split()[-1] == "False"


def test_imported_predictions_join_by_image_and_are_marked(importing, tmp_path):
    rows = importing(
        lambda seen: seen.sample(frac=1, random_state=0).assign(
            image=seen["image"].str[5:], predicted=seen["predicted"].str.upper()
        )
    )
    row = rows.loc["theirs"]
    assert (row["accuracy"], row["seeds"], row["model"] is None or np.isnan(row["model"])) == (
        rows.loc["ps-cbm", "accuracy"],
        2,
        True,
    )
    assert "not run here" in row["note"]
    assert row["comparisons"][0]["by"] == 0
    again = orchestration.open_study("s", tmp_path / "home").predictions("theirs")
    assert (again["predicted"] == again["class"]).mean() == pytest.approx(row["accuracy"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda seen: seen[1:], "seed 0, lacks 1 of the 24 test images: 'test/blue/000.png'"),
        (lambda seen: seen.rename(columns={"predicted": "answer"}), "needs a header with `image` and `predicted`"),
        (lambda seen: seen.drop(columns="seed"), "repeats 24 of the 24"),
        (
            lambda seen: seen.replace("test/red/000.png", "train/red/000.png"),
            "not in the test split: 'train/red/000.png'",
        ),
        (lambda seen: seen.assign(predicted=3), "the class '3', which the study lacks"),
        (lambda seen: seen.assign(**{"class": "red"}), "another true class"),
    ],
)
def test_imported_predictions_must_cover_the_split_exactly(importing, change, cause):
    with pytest.raises(InputError, match=cause):
        importing(change)
