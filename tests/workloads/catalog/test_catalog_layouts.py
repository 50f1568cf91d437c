"""Each publisher's layout, from a download, an archive and a folder."""

import json
import shutil
import tarfile

import pytest
from generated import BANK, TINTS, write_dataset, write_images
from PIL import Image
from publishers import archive_of, imagenet_names, miniature, write_files

from cbm.errors import InputError
from workloads import catalog
from workloads.datasets.manifests import pack
from workloads.datasets.shards import read_shard, shard_file
from workloads.sources.image_folders import list_images

PUBLISHED = [name for name, entry in catalog.entries().items() if entry.published]
DOWNLOADS = [name for name, entry in catalog.entries().items() if entry.downloads]


def contents(part):
    listing, found = part.listing, {}
    for split, label, path, file in zip(listing.splits, listing.labels, listing.paths, listing.files, strict=True):
        data = (
            Image.open(listing.root / file).tobytes() if file.endswith(".png") else (listing.root / file).read_bytes()
        )
        found[split, listing.classes[label], path.rpartition("/")[2]] = data
    assert len(found) == len(listing.paths)
    return found


def check(part, made):
    assert contents(part) == made.expected
    assert [f"like a {part.classes[owner]}" for owner in part.banks[0].owners] == list(part.banks[0].texts)
    assert (part.split == "papers") == (part.dataset != "imagenet")


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_name_is_enough_and_a_rerun_downloads_nothing(mirror, sliced, home, name):
    made = miniature(mirror, name)
    first = sliced(name)
    check(first, made)
    mirror.requests.clear()
    assert sliced(name).listing.signature == first.listing.signature
    assert mirror.requests == []
    kept = {path.suffix for path in home.root.rglob("[!.]*") if path.is_file()}
    assert kept <= {".json", ".txt", ".jpg", ".png"}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_publishers_archives_and_folders_come_to_the_same_shards(mirror, sliced, home, tmp_path, name):
    made = miniature(mirror, name)
    archives = made.write_archives(tmp_path / "archives")
    sources = [archives, write_files(tmp_path / "unpacked", made.unpacked)]
    if len(made.archives) == 1:
        sources.append(shutil.copy(next(archives.iterdir()), tmp_path / "renamed"))
    shards = set()
    for source in sources:
        part = sliced(name, source=source)
        check(part, made)
        shards.add(pack(home, part.listing).shards)
    assert len(shards) == 1
    assert all(request.startswith("/raw.githubusercontent.com/") for request in mirror.requests)


@pytest.mark.parametrize(
    ("name", "inner"),
    [
        ("aircraft", "fgvc-aircraft-2013b/data/images"),
        ("cub200", "CUB_200_2011/images"),
        ("dtd", "dtd/images"),
        ("flowers102", "jpg"),
        ("food101", "food-101/images"),
        ("resisc45", "NWPU-RESISC45"),
        ("ucf101", "UCF-101-midframes"),
    ],
)
def test_the_publishers_inner_folder_is_not_taken_for_an_ordinary_one(mirror, sliced, tmp_path, name, inner):
    made = miniature(mirror, name)
    check(sliced(name, source=(write_files(tmp_path / "in", made.unpacked) / inner).rename(tmp_path / "mine")), made)


@pytest.mark.parametrize("named", [True, False])
def test_cubs_attribute_labels_come_with_it_and_never_stop_a_study(mirror, sliced, tmp_path, named):
    made = miniature(mirror, "cub200")
    images = [name.removeprefix("CUB_200_2011/images/") for name in made.unpacked]
    files = {"CUB_200_2011/images.txt": "".join(f"{n} {name}\n" for n, name in enumerate(images, 1))}
    marks = (f"{n} 1 {int('Laysan' in name)} 4 1.0\n" for n, name in enumerate(images, 1))
    files["CUB_200_2011/attributes/image_attribute_labels.txt"] = "".join(marks)
    files |= {"attributes.txt": "1 has_wing_color::blue\n"} if named else {}
    part = sliced(
        "cub200", source=write_files(tmp_path / "in", made.unpacked | {k: v.encode() for k, v in files.items()})
    )
    if named:
        assert part.labels.labels_LK[:, 0].tolist() == ["laysan" in path for path in part.listing.paths]
    else:
        assert part.labels is None
        assert "attributes.txt" in part.warnings[0]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_source_that_lacks_a_file_is_refused(mirror, sliced, tmp_path, name):
    made = miniature(mirror, name)
    lost, _ = made.unpacked.popitem()
    with pytest.raises(InputError, match=f"datasets.{name}.source: .*{lost.rpartition('/')[2]}"):
        sliced(name, "majority", source=write_files(tmp_path / "in", made.unpacked))


def test_a_name_with_a_slash_reaches_the_shards_whole(mirror, sliced, home):
    miniature(mirror, "aircraft")
    manifest = pack(home, sliced("aircraft").listing)
    assert manifest.classes == ("707-320", "F-16A/B", "F/A-18")
    with tarfile.open(home.path(shard_file(manifest.shards[0]))) as tar:
        facts = [json.load(tar.extractfile(member)) for member in tar if member.name.endswith(".json")]
    assert [fact["class"] for fact in facts] == [name for name in manifest.classes for _ in range(3)]
    assert len(list(read_shard(home, manifest.shards[0]))) == 9


def test_ham10000_as_one_download_and_with_copies(mirror, sliced, tmp_path):
    made = miniature(mirror, "ham10000")
    parts = {name: archive_of(name, members) for name, members in made.archives.items()}
    write_files(tmp_path, {"dataverse_files.zip": archive_of(".zip", parts)})
    check(sliced("ham10000", source=tmp_path / "dataverse_files.zip"), made)
    copies = {f"again/{path}": data for path, data in made.unpacked.items()}
    check(sliced("ham10000", source=write_files(tmp_path / "in", made.unpacked | copies)), made)
    with pytest.raises(InputError, match="two versions of ISIC_"):
        sliced("ham10000", source=write_files(tmp_path / "in", {min(copies): b"resized"}))


def test_imagenet_takes_validation_from_train_and_checks_its_folders(mirror, sliced, tmp_path):
    made = miniature(mirror, "imagenet")
    sorted_val = {
        path.replace("val/", f"val/{data.decode()}/") if path.startswith("val/") else path: data
        for path, data in made.unpacked.items()
    }
    source = write_files(tmp_path / "in", sorted_val)
    part = sliced("imagenet", source=source)
    check(part, made)
    assert part.split == "test is the official validation set, and validation is a tenth of train"
    assert [set(part.listing.splits[rows]) for rows in (part.whole.val, part.whole.test)] == [{"train"}, {"test"}]
    assert not set(part.whole.val) & set(part.whole.train)

    misplaced = next((source / "val/n01440764").iterdir())
    misplaced.rename(source / "val/n01443537" / misplaced.name)
    with pytest.raises(InputError, match="published as 'tench', which is n01440764"):
        sliced("imagenet", source=source)
    (source / "train/n01440764/n01440764_7.JPEG").unlink()
    with pytest.raises(InputError, match="1,999 training images, where ImageNet has 2,000"):
        sliced("imagenet", source=source)
    shutil.rmtree(source / "train/n01440764")
    with pytest.raises(InputError, match="no training images of 'n01440764'"):
        sliced("imagenet", source=source)


def test_an_imagenet_class_without_an_id_is_refused_before_anything_is_unpacked(mirror, sliced, home, tmp_path):
    made = miniature(mirror, "imagenet")
    names = ["unicorn" if name == "tench" else name for name in imagenet_names().values()]
    mirror.publish("imagenet", names, {name: ["a shape"] for name in names}, {"test": {name: [] for name in names}})
    with pytest.raises(InputError, match="'unicorn' have no WordNet id"):
        sliced("imagenet", source=made.write_archives(tmp_path / "archives"))
    assert not home.exists("sources")


@pytest.mark.parametrize("name", catalog.entries())
def test_an_ordinary_folder_keeps_its_own_splits_and_downloads_nothing(mirror, sliced, home, tmp_path, name):
    dataset = write_dataset(tmp_path)
    part = sliced(name, **dataset)
    assert part.listing.signature == list_images(tmp_path / "images").signature
    assert part.split.startswith("the folder's own splits")
    assert part.bank_name == "bank.json"
    unsplit = sliced(name, "zero-shot", source=write_images(tmp_path / "unsplit", {"": 10}))
    assert unsplit.split.startswith("seeded splits of the folder")
    assert unsplit.banks[0] is None
    assert mirror.requests == []
    assert not home.root.exists()


def test_whether_the_published_bank_is_used_does_not_depend_on_the_home(mirror, sliced, tmp_path):
    miniature(mirror, "dtd")
    assert sliced("dtd", "zero-shot").bank_name == "DTD_concepts_gpt-4o_final.json"
    own = write_files(
        tmp_path / "in",
        {f"{name}/{n}.png": f"{name}{n}".encode() for name in ("Banded", "polka-dotted") for n in range(5)},
    )
    assert sliced("dtd", "zero-shot", source=own).banks[0] is None
    assert sliced("dtd", source=own).banks[0].texts == ("like a banded", "like a polka-dotted")
    with pytest.raises(InputError, match=r"no concepts for 'blue'.*give a bank as `concepts`"):
        sliced("dtd", source=write_images(tmp_path / "tints"))


def test_a_class_list_cannot_be_paired_with_the_published_bank(sliced, tmp_path):
    with pytest.raises(InputError, match="classes is given without `concepts`"):
        sliced("cifar10", classes=tmp_path / "classes.txt")


def test_skin40_has_no_published_split_or_bank(sliced, tmp_path):
    with pytest.raises(InputError, match="no class list, split or bank of it is published"):
        sliced("skin40")
    source = write_images(tmp_path / "in", {"train": 10, "test": 2})
    with pytest.raises(InputError, match="none is published for SKIN-40"):
        sliced("skin40", source=source)
    members = {f"skin/{path.relative_to(source)}": path.read_bytes() for path in source.rglob("*.png")}
    write_files(tmp_path, {"skin.zip": archive_of(".zip", members), "bank.json": json.dumps(BANK).encode()})
    part = sliced("skin40", source=tmp_path / "skin.zip", concepts=tmp_path / "bank.json")
    assert (part.classes, len(part.whole.val), len(part.whole.test)) == (tuple(sorted(TINTS)), 4, 8)
    assert (
        part.split == "the folder's own splits with a tenth of train as validation; the papers' split is not published"
    )
