"""The catalog's records, against the real published files and torchvision's."""

import csv
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from publishers import cifar_batches, imagenet_names, path_in_archive, write_files
from torchvision import datasets

from orchestration.planning.dataset_locations import locate_dataset
from orchestration.planning.study_files import load_study
from workloads import catalog
from workloads.catalog.imagenet import wordnet_ids
from workloads.catalog.pickles import read_pickle
from workloads.catalog.published import class_names

PUBLISHED = {name: entry.published for name, entry in catalog.entries().items() if entry.published}


def serve_real(mirror, reference, name):
    """Under the catalog's own checksums. Returns the split lists, where the reference data has them."""
    published, lists = PUBLISHED[name], {}
    for file in (published.bank, published.class_list):
        mirror.put(published.remote(file).url, (reference / "data/banks" / Path(file.path).name).read_bytes())
    for split, file in published.splits.items():
        path = reference / "data/splits" / Path(file.path).parts[1] / Path(file.path).name
        if path.exists():
            mirror.put(published.remote(file).url, path.read_bytes())
            lists[split] = read_pickle(path)
    return lists


def test_the_names_are_listed_without_torch():
    code = "import sys; from workloads import catalog; print(*catalog.entries(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == (
        "aircraft cifar10 cifar100 cub200 dtd flowers102 food101 ham10000 imagenet resisc45 skin40 ucf101 False"
    )


def test_downloads_are_torchvisions():
    flowers, (archive, md5) = datasets.Flowers102._download_url_prefix, datasets.Flowers102._file_dict["image"]
    theirs = {
        "cifar10": (datasets.CIFAR10.url, datasets.CIFAR10.tgz_md5),
        "cifar100": (datasets.CIFAR100.url, datasets.CIFAR100.tgz_md5),
        "dtd": (datasets.DTD._URL, datasets.DTD._MD5),
        "flowers102": (flowers + archive, md5),
        "food101": (datasets.Food101._URL, datasets.Food101._MD5),
    }
    for name, (url, md5) in theirs.items():
        download = catalog.entries()[name].images.download
        assert (download.url, download.checksum) == (url, f"md5:{md5}")
    assert catalog.entries()["aircraft"].images.download.url == datasets.FGVCAircraft._URL


def test_every_checksum_is_the_published_one(reference):
    with (reference / "data/published-files.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    recorded = {
        (published.repository, published.commit, file.path, file.sha256)
        for published in PUBLISHED.values()
        for file in (published.bank, published.class_list, *published.splits.values())
    }
    unused = "dataset/ImageNet/splits/class2images_val.p"
    assert recorded == {(r["repository"], r["commit"], r["path"], r["sha256"]) for r in rows if r["path"] != unused}
    for published in PUBLISHED.values():
        prefix = Path(published.class_list.path).name.removesuffix("classes.txt")
        assert Path(published.bank.path).name.startswith(prefix)
        for split, file in published.splits.items():
            assert file.path == f"dataset/{prefix[:-1]}/splits/class2images_{split}.p"


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_real_bank_gives_each_class_its_own_concepts(mirror, reference, home, name):
    serve_real(mirror, reference, name)
    published, banks = PUBLISHED[name], reference / "data/banks"
    source = write_files(home.root.parent / "in", {"a/1.png": b""})
    study = load_study({"name": "s", "datasets": {name: {"source": source}}, "methods": {"ps-cbm": {}}})
    classes = class_names(home, published)
    bank, _ = locate_dataset(study, name).read_bank(home, classes)
    assert len(set(classes)) == catalog.entries()[name].classes

    lines = (banks / Path(published.class_list.path).name).read_text(encoding="utf-8").split("\n")
    true = json.loads((banks / Path(published.bank.path).name).read_bytes())
    ours = [(classes[owner].partition("/")[0], text) for text, owner in zip(bank.texts, bank.owners, strict=True)]
    theirs = zip(true["concepts_to_class"], true["concepts"], strict=True)
    assert sorted(ours) == sorted((lines[index], " ".join(text.split())) for index, text in theirs)
    if name == "aircraft":
        assert {("F/A-18", "twin tail fins"), ("F-16A/B", "single engine exhaust")} <= {
            (classes[owner], text) for text, owner in zip(bank.texts, bank.owners, strict=True)
        }


def test_imagenets_real_lists_give_each_image_and_concept_to_its_wordnet_id(mirror, reference, sliced, tmp_path):
    listed = serve_real(mirror, reference, "imagenet")["test"]
    mirror.replace("imagenet", sizes={"train": 2000, "test": 50_000})
    train = {f"train/{wnid}/{wnid}_{n}.JPEG": f"{wnid}{n}".encode() for wnid in imagenet_names() for n in (1, 2)}
    source = write_files(tmp_path / "in", train | {file: b"" for files in listed.values() for file in files})
    part = sliced("imagenet", source=source)
    listing = part.listing
    class_of = {Path(file).stem: part.classes[label] for file, label in zip(listing.files, listing.labels, strict=True)}
    assert (len(part.classes), len(part.whole.test)) == (1000, 50_000)
    # ILSVRC's own labels. The last five are among the classes that the published list has out of order.
    truth = {1: "n01751748", 2: "n09193705", 20: "n03126707", 389: "n02012849", 997: "n02113186", 61: "n02963159"}
    truth |= {236: "n01443537", 651: "n01530575", 329: "n01514668", 570: "n01531178", 247: "n01534433"}
    for number, wnid in truth.items():
        assert class_of[f"ILSVRC2012_val_{number:08d}"] == class_of[f"{wnid}_1"]
    assert [class_of[f"{wnid}_1"] for wnid in ("n01443537", "n03773504", "n04008634", "n04355933")] == [
        "goldfish",
        "missile",
        "projectile",
        "sunglass",
    ]
    assert any("fin" in text for text in part.banks[0].by_class(1000)[part.classes.index("goldfish")])
    assert wordnet_ids(list(listed)) == wordnet_ids(sorted(listed))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * ("cifar" in n)) for n in PUBLISHED if n != "imagenet"]
)
def test_the_real_split_lists_apply(mirror, reference, sliced, tmp_path, name):
    if not (lists := serve_real(mirror, reference, name)):
        pytest.skip(f"the reference data has no split lists of {name}")
    listed = [(split, known, file) for split in lists for known, files in lists[split].items() for file in files]
    if "cifar" in name:
        official = {"train": [], "test": []}
        for number, (split, known, file) in enumerate(listed):
            pixels = np.full((32, 32, 3), (number // 256, number % 256, 0), np.uint8)
            official["test" if split == "test" else "train"].append((known, file, pixels))
        members = cifar_batches(name, sorted(lists["train"]), **official)
    else:
        members = {path_in_archive(name, file): str(number).encode() for number, (_, _, file) in enumerate(listed)}
    part = sliced(name, source=write_files(tmp_path / "in", members))
    listing = part.listing

    def number_in(path):
        if "cifar" not in name:
            return int(path.read_bytes())
        high, low, _ = Image.open(path).getpixel((0, 0))
        return 256 * high + low

    numbers = [number_in(listing.root / file) for file in listing.files]
    assert sorted(numbers) == list(range(len(listed)))
    for split in lists:
        rows = getattr(part.whole, split)
        assert len(rows) == catalog.entries()[name].sizes[split]
        assert all(listed[numbers[row]][:2] == (split, part.classes[listing.labels[row]]) for row in rows)
    assert part.split == "papers"
    assert all(part.banks[0].by_class(len(part.classes)))


def test_a_real_subset_keeps_its_splits_and_takes_the_published_bank(mirror, reference, sliced, tmp_path):
    serve_real(mirror, reference, "flowers102")
    with tarfile.open(reference / "data/flowers102.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    part = sliced("flowers102", source=tmp_path / "flowers102")
    assert (len(part.whole.train), len(part.whole.val), len(part.whole.test)) == (1020, 408, 612)
    assert (part.split, len(part.banks[0].texts)) == ("the folder's own splits, not the papers'", 1391)
    assert not any(request.endswith(".p") for request in mirror.requests)
