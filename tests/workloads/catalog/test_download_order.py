"""What the commands download, and when."""

import re

import pytest
import yaml
from generated import write_dataset, write_images
from publishers import miniature, write_files
from typer.testing import CliRunner

import orchestration
from orchestration.cli import app
from workloads import catalog


@pytest.fixture
def command(tmp_path, home, tiny_encoder):
    def invoke(verb, datasets, *overrides):
        methods = {"ps-cbm": {}, "coat-cbm": {}, "majority": {}}
        study = {
            "name": "s",
            "encoder": tiny_encoder,
            "datasets": datasets,
            "methods": methods,
            "trials": 3,
            "seeds": 2,
        }
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
        settings = [part for override in overrides for part in ("--set", override)]
        return CliRunner().invoke(app, [verb, str(tmp_path / "study.yaml"), "--home", str(home.root), *settings])

    return invoke


def test_plan_downloads_and_writes_nothing(mirror, command, home, tmp_path):
    datasets = {name: {} for name, entry in catalog.entries().items() if entry.downloads}
    datasets |= {"dtd": {"source": str(write_images(tmp_path / "own"))}, "d": write_dataset(tmp_path)}
    result = command("plan", datasets, "shots=[1, all]")
    assert result.exit_code == 0
    assert "48 cells" in result.stdout
    assert re.search(r"cifar10: http.*/cifar-10-python.tar.gz, about 170 MB; CIFAR10_concepts", result.stdout)
    assert "cifar10: at most 60,000 images to pack (10 classes)" in result.stdout
    assert "dtd: at most 96 images to pack (4 classes)" in result.stdout
    stored = 60_000 * 2 * (24 + 32 + 17 * 32) / 1e6
    assert f"cifar10: at most 60,000 images to encode, {stored:.3g} MB (embedding, pooled, tokens)" in result.stdout
    assert "cifar10: at most 14 trials and 12 confirmation fits" in result.stdout
    assert "  d: 14 trials and 12 confirmation fits" in result.stdout
    assert mirror.requests == []
    assert not home.root.exists()


def test_a_bank_without_a_header_is_planned_before_its_dataset_is_downloaded(mirror, command, tmp_path):
    (tmp_path / "bank.csv").write_text("banded,wide stripes,two colours\nblotchy,uneven spots,soft edges")
    result = command("plan", {"dtd": {"concepts": "bank.csv"}})
    assert (result.exit_code, mirror.requests) == (0, [])
    assert "cannot read the concept bank" in command("plan", {"dtd": {"concepts": "gone.csv"}}).stderr


def test_a_row_that_an_encoder_cannot_serve_is_refused_before_its_dataset_is_downloaded(mirror, command):
    result = command("plan", {"dtd": {}}, "encoder=timm:resnet18", "scorer=ViT-B-32/openai")
    assert (result.exit_code, mirror.requests) == (2, [])
    assert "has no text tower" in result.stderr


def test_all_missing_sources_are_named_in_one_error(mirror, command):
    result = command("run", {name: {} for name in catalog.entries()})
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    named = re.findall(r"--set datasets\.(\w+)\.source=", result.stderr)
    assert named == ["cub200", "ham10000", "imagenet", "skin40", "ucf101"]
    assert "https://data.caltech.edu/records/20098" in result.stderr
    assert mirror.requests == []


@pytest.mark.parametrize(("given", "meant"), [("CIFAR-10", "cifar10"), ("CIFAR-100", "cifar100"), ("cub", "cub200")])
def test_a_near_miss_gets_a_suggestion(command, given, meant):
    assert f"Did you mean '{meant}'?" in command("plan", {given: {}}).stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("encoder=ViT-L14/openai", "Did you mean 'ViT-L-14/openai'?"),
        ("encoder=local-dir:broken", "weights cannot be loaded"),
        ("resources.trial_cpus=100000", "Ask for no more"),
        ("class_counts=[48]", "only 47 classes"),
        ("datasets.dtd.concepts=nowhere.json", "cannot read the concept bank"),
        ("datasets.dtd.concepts=bank.json", "no concepts for 'banded'"),
        ("datasets.cub200.source=nowhere", "not a folder or an archive"),
        ("datasets.cub200.source=part", "lacks 1 of 21 listed images"),
        ("datasets.d.source=images", "datasets.d.concepts is missing"),
    ],
)
def test_a_mistake_shows_before_any_images_download(mirror, command, tmp_path, tiny_encoder, override, message):
    miniature(mirror, "dtd")
    write_files(tmp_path / "part", dict(list(miniature(mirror, "cub200").unpacked.items())[1:]))
    write_dataset(tmp_path)
    config = (tmp_path / tiny_encoder.removeprefix("local-dir:") / "open_clip_config.json").read_bytes()
    write_files(tmp_path / "broken", {"open_clip_config.json": config, "open_clip_model.safetensors": b"cut"})
    result = command("run", {"dtd": {}}, override)
    assert result.exit_code == 2
    assert message in result.stderr.splitlines()[-1]
    assert not any(request.endswith(".tar.gz") for request in mirror.requests)


def test_pack_downloads_what_is_missing_and_keeps_the_studys_order(mirror, command, tmp_path):
    miniature(mirror, "dtd")
    source = miniature(mirror, "ucf101").write_archives(tmp_path / "in")
    datasets = {"dtd": {}, "ucf101": {"source": str(source)}, "d": write_dataset(tmp_path)}
    assert "UCF-101-midframes.zip to unpack" in command("plan", datasets).stdout
    assert re.findall(r"(\w+): (\d+) images", command("pack", datasets).stdout) == [
        ("dtd", "14"),
        ("ucf101", "14"),
        ("d", "96"),
    ]
    planned = command("plan", datasets).stdout
    assert "dtd: 0 images to pack" in planned
    assert "Download" not in planned


@pytest.mark.slow
def test_a_study_runs_from_names_alone(mirror, home, tiny_encoder):
    miniature(mirror, "aircraft")
    miniature(mirror, "cifar10")
    methods = {"coat-cbm": {"epochs": 1}, "zero-shot": {}}
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"aircraft": {}, "cifar10": {}}, "methods": methods}
    table = orchestration.run(study | {"trials": 1, "seeds": 1}, home=home.root)
    assert sorted(table["dataset"]) == ["aircraft", "aircraft", "cifar10", "cifar10"]
    assert table["accuracy"].notna().all()
    few = orchestration.run(study | {"name": "few", "trials": 1, "seeds": 1, "shots": 1}, home=home.root)
    assert few[few.note.str.contains("images outside its shots", na=False)].row.tolist() == ["coat-cbm"] * 2
    mirror.requests.clear()
    assert orchestration.run(study | {"trials": 1, "seeds": 1}, home=home.root)["accuracy"].equals(table["accuracy"])
    assert mirror.requests == []
