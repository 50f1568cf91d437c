"""From images to a judged leaderboard."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from chat import chat_server
from generated import BANK, TINTS, write_dataset
from mirrors import with_mlflow
from mlflow import MlflowClient
from scipy import stats
from servers import answers, free_port, program, running
from small_model import write_gguf
from typer.testing import CliRunner

import orchestration
from orchestration.cli import app
from orchestration.planning.study_files import load_study
from orchestration.results.significance import summarise_verdicts
from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from orchestration.stages.flow import described_plan
from orchestration.tracking.store import tracking_uri
from workloads.storage.home import Home
from workloads.trials.job_data import JobData


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asking")
    return Home(folder / "home"), write_dataset(folder)


def colour(image):
    return tuple(np.asarray(image, float).mean((0, 1)))


def images_of(dataset, split):
    from PIL import Image

    return {file: colour(Image.open(file)) for file in sorted(Path(dataset["source"], split).glob("*/*"))}


def which(image, known):
    """By its mean colour, which sending it changes little."""
    distances = np.abs(np.subtract([*known.values()], colour(image))).max(1)
    return [*known][distances.argmin()] if distances.min() < 1 else None


def test_a_bank_from_exemplars_sees_only_each_seeds_own_shots(place, tiny_encoder):
    home, dataset = place

    def describe(asked):
        name = next(name for name in TINTS if f": {name}." in asked.text)
        return "\n".join([*BANK[name], f"like {which(asked.images[0], train).stem}"])

    train = images_of(dataset, "train")
    with chat_server(describe) as chat:
        study = {"name": "seen", "encoder": tiny_encoder, "trials": 1, "seeds": 1, "shots": [2, "all"]}
        study |= {"datasets": {"d": dataset | {"concepts": {"generate": "images"}}}, "methods": {"pcbm": {}}}
        study["language_model"] = {"endpoint": chat.url, "model": "m", "concurrency": 1}
        assert any(
            "3 banks, in at most 24 requests to m" in line for line in described_plan(load_study(study), home)[0]
        )
        table = orchestration.run(study, home=home.root)
        assert orchestration.run(study, home=home.root).equals(table)
    assert "Generate" not in described_plan(load_study(study), home)[0]
    assert table.bank.tolist() == ["written by m from images"] * 2 and table.accuracy.notna().all()
    shown = [[which(image, train) for image in asked.images] for asked in chat.asked]
    assert [len(files) for files in shown[-8:]] == [4] * 8
    assert len({file for files in shown[-8:] for file in files} - {None}) == 32
    few, shots = read_histories(home, stored_study(home, "seen"))[0].cell, set()
    for fold in (few.search, *few.confirmations):
        data = JobData(home, few.job(few.first, fold))
        own = {list(train)[row] for row in data.rows.train}
        described = {(data.classes[o], t) for t, o in zip(data.bank.texts, data.bank.owners, strict=True) if "0" in t}
        assert described == {(file.parent.name, f"like {file.stem}") for file in own}
        shots |= own
    assert {file for (file,) in shown[:-8]} == shots and len(shots) > 8


def test_words_are_chosen_and_a_bank_is_checked_against_images_from_the_command_line(place, tiny_encoder, tmp_path):
    (home, dataset), words = place, ["brick", "leaf", "sea", "stone", "sky", "fire"]
    (tmp_path / "words.txt").write_text("\n".join(words))
    shared = [dataset["source"], "--encoder", tiny_encoder, "--home", str(home.root)]
    done = CliRunner().invoke(
        app, ["concepts", "generate", "--from=words", f"--words={tmp_path}/words.txt", "--per-class=2", *shared]
    )
    bank = json.loads(done.stdout)
    assert (bank["made"]["training_images"], list(bank["concepts"])) == (48, sorted(TINTS))
    assert all(len(set(own) & set(words)) == 2 for own in bank["concepts"].values())
    settings = ["--confidence-threshold=-1", "--merge-threshold=-1", "--format=json"]
    kept = json.loads(CliRunner().invoke(app, ["concepts", "check", dataset["concepts"], *shared, *settings]).stdout)[
        "selection"
    ]
    assert (kept["after_filtering"], kept["after_merging"], kept["after_pruning"], len(kept["merges"][0])) == (
        11,
        1,
        1,
        8,
    )


@with_mlflow
def test_cdr_and_cc_are_equations_4_and_5(place, tiny_encoder):
    home, dataset = place
    test = images_of(dataset, "test")

    def judge(asked):
        concept, _, name = asked.text.partition("|")
        name = name or which(asked.images[0], test).parent.name
        return "Hard to say." if concept == "like a leaf" else "Yes." if concept in BANK[name] else "No."

    with chat_server(judge) as chat:
        study = {"name": "judged", "encoder": tiny_encoder, "datasets": {"d": dataset}, "trials": 1, "seeds": 1}
        study |= {"methods": {"zero-shot": {}, "majority": {}}, "metrics": ["cdr", "cc"]}
        study["judge"] = {"endpoint": chat.url, "model": "eyes", "text_model": "ears", "images": 24}
        study["judge"] |= {"cdr_prompt": "{concept}", "cc_prompt": "{concept}|{class}"}
        rows = orchestration.run(study, home=home.root).set_index("row")
        asked = len(chat.asked)
        fewer = orchestration.run(study | {"name": "fewer", "judge": study["judge"] | {"images": 5}}, home=home.root)
        assert (len(chat.asked), fewer.judged.dropna().iloc[0]["cc"]["images"]) == (asked, 5)
    assert {(a.body["model"], len(a.images)) for a in chat.asked} == {("eyes", 1), ("ears", 0)}

    history = read_histories(home, stored_study(home, "judged"))[0]
    data = JobData(home, history.confirmation_jobs()[0])
    model, features = (
        data.saved_model(history.confirmations()[0].model),
        data.split("test").features[torch.arange(24)].float(),
    )
    shares, unparsed = {"cdr": [], "cc": []}, 0
    for file, cosines, logits in zip(test, features @ model.text_ME.T, model(features), strict=True):
        top = sorted(model.concepts, key=lambda c: -cosines[model.concepts.index(c)])[: len(BANK[file.parent.name])]
        read, unparsed = [concept for concept in top if concept != "like a leaf"], unparsed + ("like a leaf" in top)
        for metric, name in (("cdr", file.parent.name), ("cc", sorted(TINTS)[logits.argmax()])):
            shares[metric].append(np.mean([concept in BANK[name] for concept in read]))
    client = MlflowClient(tracking_uri(home))
    wanted = "tags.kind = 'leaderboard' and tags.row = 'zero-shot'"
    (run,) = client.search_runs([client.get_experiment_by_name("judged").experiment_id], wanted)
    for metric, name in (("cdr", "eyes"), ("cc", "ears")):
        low, high = np.clip(stats.ttest_1samp(shares[metric], 0).confidence_interval(), 0, 1)
        expected = {"mean": np.mean(shares[metric]), "low": low, "high": high, "images": 24, "unparsed": unparsed}
        assert rows.judged["zero-shot"][metric] == pytest.approx(expected | {"judge": name, "answers": 66})
        assert rows[metric]["zero-shot"] == run.data.metrics[f"test/{metric}"]
        assert (run.data.tags[f"{metric}_judge"], run.data.metrics[f"test/{metric}_images"]) == (name, 24)
    assert rows.judged["majority"] is None


def test_an_unparsed_answer_is_neither_a_yes_nor_a_no():
    seeds = [[True, None], [None], [False, True]], [[False], [None], [None]]
    assert summarise_verdicts(seeds).items() >= {"mean": 0.5, "images": 2, "answers": 8, "unparsed": 4}.items()
    assert summarise_verdicts([[[None], [None]]])["mean"] is None


@pytest.mark.slow
def test_a_real_small_model_writes_a_bank_for_cifar10_that_trains_and_is_judged(place, reference, tmp_path):
    with tarfile.open(reference / "data/cifar10.tar.gz") as tar:
        seen = {}
        kept = [
            m
            for m in tar
            if m.isfile()
            and seen.setdefault(Path(m.name).parent, []).append(m) is None
            and len(seen[Path(m.name).parent]) <= 20
        ]
        tar.extractall(tmp_path, kept, filter="data")
    port = free_port()
    command = [program("llama-server"), "-m", write_gguf(tmp_path / "m.gguf"), "--host", "127.0.0.1", "--port", port]
    with running(
        [*command, "-t", 1, "-np", 2, "-c", 2048, "--offline"], lambda: answers(f"http://127.0.0.1:{port}/health")
    ):
        server = {"endpoint": f"http://127.0.0.1:{port}/v1", "model": "SmolLM2-135M-Instruct", "concurrency": 2}
        dataset = {"source": tmp_path / "cifar10", "concepts": {"generate": "names", "attempts": 8}}
        study = {"name": "real", "encoder": "lite", "datasets": {"c": dataset}, "methods": {"ps-cbm": {"steps": 300}}}
        study |= {"language_model": server | {"max_tokens": 100}, "judge": server | {"images": 6}, "metrics": ["cc"]}
        (row,) = orchestration.run(study | {"trials": 1, "seeds": 1}, home=place[0].root).to_dict("records")
    assert row["accuracy"] > 0.4 and row["concepts"] >= 10
    assert row["judged"]["cc"]["answers"] >= 6
