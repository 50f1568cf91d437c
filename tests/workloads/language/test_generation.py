import json
from pathlib import Path

import pytest
import torch
from chat import chat_server
from generated import BANK, TINTS, write_dataset
from typer.testing import CliRunner

from cbm.errors import InputError
from orchestration.cli import app
from orchestration.planning.slices import dataset_slices
from orchestration.planning.study_files import load_study
from workloads.banks.joining import read_bank
from workloads.language.exemplars import closest_words, diverse
from workloads.language.knowledge import passages
from workloads.storage.home import Home


@pytest.fixture
def concepts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "classes.txt").write_text("001.Sea_Lion\nant {count}\n")
    return lambda *words: CliRunner().invoke(app, ["concepts", *map(str, words), "--home", "home"])


def generating(chat, way="names"):
    return ["generate", "--from", way, "--classes", "classes.txt", "--endpoint", chat.url, "--model", "m"]


def test_a_bank_from_names_says_how_it_was_made_and_reads_back(concepts, tmp_path):
    with chat_server(
        lambda asked: "- Fur\n- fur\n- sea lion" if "Sea Lion" in asked.text else "- fur\n- 6 legs"
    ) as chat:
        assert concepts(*generating(chat), "--count").stdout == "2\n"
        assert concepts(*generating(chat), "--output", "bank.json").exit_code == 0
        assert concepts(*generating(chat), "--count").stdout == "0\n"
        assert "should be a new file" in concepts(*generating(chat), "--output", "bank.json").stderr
    assert any("ant {count}?" in asked.text for asked in chat.asked)
    made = json.loads((tmp_path / "bank.json").read_text())["made"]
    assert made.items() >= {"from": "names", "model": "m", "concepts_are": "model-written"}.items()
    assert read_bank(tmp_path / "bank.json", ["ant {count}", "sea lion"]).by_class(2) == [["Fur", "6 legs"], ["Fur"]]


def test_a_stored_bank_is_joined_by_name_to_the_same_classes_in_another_order(concepts, tmp_path):
    (tmp_path / "classes.txt").write_text("blue\nred\ngrey\ngreen")
    with chat_server(lambda asked: "\n".join(next(BANK[name] for name in TINTS if f": {name}?" in asked.text))) as chat:
        assert concepts(*generating(chat)).exit_code == 0
    study = {"name": "s", "datasets": {"d": write_dataset(tmp_path) | {"concepts": {"generate": "names"}}}}
    study |= {"methods": {"pcbm": {}}, "language_model": {"endpoint": chat.url, "model": "m"}}
    (part,) = dataset_slices(load_study(study), Home(tmp_path / "home"), "d")
    assert dict(zip(part.classes, part.banks[0].by_class(4), strict=True)) == BANK


@pytest.mark.parametrize("split", ["", "train"])
def test_a_bank_that_saw_other_images_is_refused_where_test_is_drawn_and_else_noted(
    concepts, tmp_path, home, tiny_encoder, split
):
    dataset = write_dataset(tmp_path, {split: 12}) | {"concepts": str(tmp_path / "made.json")}
    with chat_server(lambda asked: "fur") as chat:
        how = ["--from=images", "--exemplars=random", "--endpoint", chat.url, "--model=m", "--output=made.json"]
        assert concepts("generate", dataset["source"], *how, "--encoder", tiny_encoder).exit_code == 0

    def caveats(**keys):
        study = load_study({"name": "s", "datasets": {"d": dataset}, "methods": {"pcbm": {}}} | keys)
        try:
            return [part.bank_caveat for part in dataset_slices(study, home, "d")]
        except InputError as error:
            return str(error)

    assert caveats(shots=[1, "all"]) == ["its bank was made from training images outside its shots", None]
    assert caveats(class_counts=2) == [None]
    noted = ["its bank was made from other training images than this study's"]
    assert (
        caveats(seed=1) == noted if split else "but the study's seed is 1, so some may now be test" in caveats(seed=1)
    )
    (part,) = dataset_slices(load_study({"name": "s", "datasets": {"d": dataset}, "methods": {"pcbm": {}}}), home, "d")
    (tmp_path / "images" / part.listing.paths[part.whole.train[0]]).unlink()
    assert caveats() == noted if split else "but the images have changed since" in caveats()


@pytest.mark.parametrize(
    "nothing",
    [
        "",
        "I cannot help with that.",
        {"message": {"content": None, "refusal": "no"}},
        {"message": {"content": "- fur"}, "finish_reason": "content_filter"},
        {"message": {"content": "- six le"}, "finish_reason": "length"},
        (400, {}, {"error": {"code": "content_policy_violation"}}),
    ],
)
def test_a_class_without_concepts_is_named_and_the_others_answers_are_kept(concepts, nothing):
    with chat_server(lambda asked: "- fur" if "Lion" in asked.text or asked.body["seed"] > 4 else nothing) as chat:
        failed = concepts(*generating(chat))
        assert failed.exit_code == 2 and "gave no concept for 'ant {count}' in 3 attempts" in failed.stderr
        assert len(chat.asked) == 4
        assert (
            list(json.loads(concepts(*generating(chat), "--set", "attempts=4").stdout)["concepts"].values())
            == [["fur"]] * 2
        )
        assert len(chat.asked) == 5


@pytest.mark.parametrize("form", ["kb", "kb.json"])
def test_a_knowledge_base_grounds_the_users_prompt_in_passages_that_fit(concepts, tmp_path, form):
    long = ["whiskers " * 9, "flippers " * 9]
    (tmp_path / "kb/sea lion").mkdir(parents=True)
    (tmp_path / "kb/sea lion/a.md").write_text("\n\n".join(long))
    (tmp_path / "kb/ant {count}.txt").write_text("feelers {class}")
    (tmp_path / "kb.json").write_text(json.dumps({"Sea Lion": long, "ant {count}": "feelers {class}"}))
    (tmp_path / "prompt").write_text("{knowledge} | {class}")
    with chat_server(lambda asked: asked.text.split()[0]) as chat:
        more = ["--knowledge", form, "--prompt", "prompt", "--set", "passage_characters=100"]
        bank = json.loads(concepts(*generating(chat, "knowledge"), *more).stdout)
        (tmp_path / "classes.txt").write_text("sea lions\nant {count}")
        assert "Lion' meant for 'sea lions'" in concepts(*generating(chat, "knowledge"), *more).stderr.replace(
            "lion'", "Lion'"
        )
    assert bank["concepts"] == {"001.Sea_Lion": ["whiskers", "flippers"], "ant {count}": ["feelers"]}
    assert "feelers {class} | ant {count}" in [asked.text for asked in chat.asked]


def test_passages_lose_no_word():
    text = "one two.\n\n" + "word " * 100 + "\n\nend"
    assert max(map(len, passages(text, 50))) <= 50 and " ".join(passages(text, 50)).split() == text.split()


def test_exemplars_are_diverse_and_words_are_those_of_one_class():
    images, expected = torch.randn(30, 5, generator=torch.Generator().manual_seed(0)), [7]
    while len(expected) < 8:
        distances = {n: sum(1 - torch.cosine_similarity(images[n], images[m], 0) for m in expected) for n in range(30)}
        expected.append(max(distances.keys() - set(expected), key=distances.get))
    assert diverse(images, 8, first=7) == expected
    means, words = torch.tensor([[5.0, 1, 0], [5, 0, 1]]).double(), torch.eye(3)
    assert closest_words(means, words, 1) == [[1], [2]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "generated from images, but language_model is missing"),
        ({"language_model": {"model": "m"}}, r"language_model\.endpoint is missing"),
        ({"language_model": {"model": "m", "endpoint": "http://me:hunter2@x/v1"}}, "no password"),
        ({"language_model": {"model": "m", "endpoint": "http://x", "api_key": "hunter2"}}, "not a known key"),
        (
            {"language_model": {"model": "m", "endpoint": "http://x", "api_key_variable": "hunter2"}},
            "not the key itself",
        ),
        ({"metrics": ["cdr"]}, "judge is missing"),
        ({"datasets": {"d": {"concepts": {"generate": "names", "per_clas": 3}}}}, "Did you mean 'per_class'"),
        ({"datasets": {"d": {"concepts": {"generate": "knowledge"}}}}, "go together"),
        ({"datasets": {"d": {"concepts": {"generate": "words"}}}}, r"datasets\.d\.words is missing"),
    ],
)
def test_nothing_is_sent_unless_a_server_is_named_and_a_study_holds_no_key(keys, message):
    with pytest.raises(InputError, match=message) as error:
        load_study(
            {"name": "s", "datasets": {"d": {"concepts": {"generate": "images"}}}, "methods": {"pcbm": {}}} | keys
        )
    assert "hunter2" not in str(error.value)


def test_a_check_finds_gaps_repeats_giveaways_and_long_texts(concepts, tmp_path, tiny_encoder):
    fits = "a " * 14
    bank = BANK | {"red": ["Reds", "bored", "A-brick", "a brick", fits, fits + "b"], "grey": [], "blu": BANK["blue"]}
    images = write_dataset(tmp_path)["source"]
    (tmp_path / "bank.json").write_text(json.dumps({name: own for name, own in bank.items() if name != "blue"}))
    found = json.loads(concepts("check", "bank.json", images, "--encoder", tiny_encoder, "--format", "json").stdout)
    assert (found["classes_without_concepts"], found["nearest_names"]) == (["blue", "grey"], {"blue": "blu"})
    assert found["repeats"] == [{"class": "red", "concepts": ["A-brick", "a brick"]}]
    assert found["name_the_class"] == [{"class": "red", "concept": "Reds"}]
    assert found["cut_by_the_tokenizer"] == [fits + "b"]
    assert "Classes with no concept: 1\n  'grey'" in concepts("check", "bank.json", "--encoder", tiny_encoder).stdout


def test_a_check_without_images_reads_the_bank_by_the_class_list(concepts, tmp_path, tiny_encoder):
    (tmp_path / "classes.txt").write_text("red\ngreen")
    (tmp_path / "bank.csv").write_text("red,warm,brick\ngreen,leaf,cool")
    done = concepts("check", "bank.csv", "--classes", "classes.txt", "--encoder", tiny_encoder)
    assert done.stdout.startswith("2 classes, 4 entries")


def test_a_class_folder_that_is_left_out_is_named_before_a_bank_is_written(concepts, tmp_path, caplog):
    source = write_dataset(tmp_path)["source"]
    (Path(source) / "train/fox").mkdir()
    asked = ["generate", source, "--from", "names", "--endpoint", "http://127.0.0.1:9", "--model", "m", "--count"]
    assert concepts(*asked).stdout == f"{len(TINTS)}\n"
    assert "they hold no image: 'fox'" in caplog.text
