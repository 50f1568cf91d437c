"""Tables, other people's shards and bad images. Each must give the images that the clean folder does."""

import gzip
import io
import json
import struct
import tarfile
import tracemalloc
import zlib

import pytest
from generated import TINTS, write_images
from given_data import read, table
from scripted import histories_of

from cbm.errors import InputError
from orchestration.planning.planned_cells import plan_cells
from orchestration.planning.study_files import load_study
from orchestration.results.formats import as_markdown
from orchestration.results.leaderboard import leaderboard
from workloads.datasets.manifests import pack
from workloads.datasets.shards import read_shard
from workloads.images.decoding import decode

NAMES = list(TINTS)


@pytest.fixture
def clean(tmp_path):
    return sorted(write_images(tmp_path / "in", {"train": 3, "val": 1, "test": 2}).glob("*/*/*"))


@pytest.fixture
def sliced(tmp_path, home):
    def only_slice(source, **keys):
        dataset = {"source": tmp_path / source} | keys
        study = load_study({"name": "s", "datasets": {"d": dataset}, "methods": {"majority": {}}})
        return plan_cells(study, home, "d")[0].slice

    return only_slice


def packed(home, part):
    manifest = pack(home, part.listing)
    samples = [sample for shard in manifest.shards for _, sample in read_shard(home, shard)]
    assert [manifest.classes[label] for label in manifest.labels] == [sample.class_name for sample in samples]
    return sorted((split, s.class_name, s.image) for split, s in zip(manifest.splits, samples, strict=True))


def truth(files):
    return sorted((file.parent.parent.name, file.parent.name, file.read_bytes()) for file in files)


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def samples(files, split, label, key="{:05d}"):
    own = [file for file in files if file.parent.parent.name == split][::-1]
    return [
        (f"{key.format(number)}.{kind}", data)
        for number, file in enumerate(own)
        for kind, data in (("PNG", file.read_bytes()), label(file.parent.name))
    ]


def by_number(name):
    return "cls", b"%d\n" % NAMES.index(name)


def test_clip_benchmarks_layout(tmp_path, home, clean, sliced):
    for split in ("train", "val", "test"):
        members = samples(clean, split, by_number)
        for number, part in enumerate((members[:4], members[4:])):
            write_tar(tmp_path / f"wds/{split}/{number}.tar", part)
        (tmp_path / f"wds/{split}/nshards.txt").write_text("2\n")
    with pytest.raises(InputError, match=r"0\.tar gives its class as a number"):
        sliced("wds")
    (tmp_path / "wds/classnames.txt").write_text("\n".join(NAMES))
    assert packed(home, sliced("wds")) == truth(clean)
    (tmp_path / "wds/test/1.tar").unlink()
    with pytest.raises(InputError, match=r"nshards\.txt says '2', but 1 shards"):
        sliced("wds")


@pytest.mark.parametrize("source", ["s", "s/*.tar.gz", "s/x-{train,validation,test}-{00..00}.tar.gz", "*/x-*"])
def test_compressed_shards_with_labels_in_json_and_names_that_would_escape(tmp_path, home, clean, sliced, source):
    for split, word in (("train", "train"), ("val", "validation"), ("test", "test")):
        members = samples(clean, split, lambda name: ("json", json.dumps({"label": name}).encode()), "../../../a.b {}")
        write_tar(tmp_path / f"s/x-{word}-00.tar.gz", [("._junk.png", b""), *members])

    def strays():
        return {*tmp_path.rglob("*a.b*"), *(found for above in tmp_path.parents for found in above.glob("*a.b*"))}

    before = strays()
    assert packed(home, sliced(source)) == truth(clean)
    assert strays() == before
    with pytest.raises(InputError, match=r"x-train-01\.tar\.gz: No such file"):
        sliced("s/x-train-{00..01}.tar.gz")
    with pytest.raises(InputError, match="more than 100,000 files"):
        sliced("s/{0..999999999999}.tar")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("into", [0, 100, 600])
def test_a_tar_that_is_cut_short_even_at_a_header_is_named(tmp_path, clean, sliced, into, compressed):
    path = write_tar(tmp_path / "cut.tar", samples(clean, "train", lambda name: ("cls", name.encode())))
    with tarfile.open(path) as tar:
        data = path.read_bytes()[: tar.getmembers()[-2].offset + into]
    path.write_bytes(gzip.compress(data) if compressed else data)
    with pytest.raises(InputError, match=r"cut\.tar is cut short"):
        sliced("cut.tar")


@pytest.mark.parametrize(
    ("kind", "message"), [(tarfile.REGTYPE, "more than 536,870,912 bytes"), (tarfile.XHDTYPE, "no tar")]
)
def test_a_huge_member_is_refused_without_being_read(tmp_path, sliced, kind, message):
    info = tarfile.TarInfo("a.cls")
    info.size, info.type = 2**32, kind
    (tmp_path / "huge.tar.gz").write_bytes(gzip.compress(info.tobuf()) + gzip.compress(bytes(2**24)) * 257)
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        sliced("huge.tar.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


@pytest.mark.parametrize("size", [(12_000, 12_000), (50_000, 50_000), (1, 5000)])
def test_too_many_pixels_are_refused_from_the_header(clean, size):
    data = clean[0].read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    with pytest.raises(ValueError, match="limit"):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_a_table_gives_the_very_shards_of_the_folder(tmp_path, home, clean, sliced):
    rows = [
        f"{f.parent.name};C:\\Users\\me\\{f.parts[-3]}\\{f.parts[-2]}\\{f.name};{f.parts[-3].upper()}"
        for f in clean[::-1]
    ]
    (tmp_path / "t.csv").write_text("\r\n".join(["My images;;", "Class;File_Name;Split", *rows, ";;"]), "utf-8-sig")
    assert pack(home, sliced("t.csv", images=tmp_path / "in").listing).shards == pack(home, sliced("in").listing).shards


def test_ham10000s_ids_and_a_table_for_each_split(tmp_path, home, clean, sliced):
    (tmp_path / "classes.txt").write_text("\n".join(NAMES))
    lines = {split: ["lesion_id,image_id,dx"] for split in ("train", "val", "test")}
    for number, file in enumerate(clean):
        (tmp_path / f"ham/part_{number % 2}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"ham/part_{number % 2}/ISIC_{number:07d}.png").write_bytes(file.read_bytes())
        lines[file.parts[-3]].append(f"HAM_1,ISIC_{number:07d},{NAMES.index(file.parent.name)}")
    for split, own in lines.items():
        (tmp_path / f"ham/{split}.csv").write_text("\n".join(own))
    assert packed(home, sliced("ham/*.csv", classes=tmp_path / "classes.txt")) == truth(clean)
    for extra, message in {
        "H,ISIC_9,0": "no image 'ISIC_9'",
        lines["val"][1]: "listed twice",
        "H,x,": "is empty",
    }.items():
        (tmp_path / "ham/val.csv").write_text("\n".join([*lines["val"], extra]))
        with pytest.raises(InputError, match=rf"val\.csv, line 6: .*{message}"):
            sliced("ham/*.csv")


def test_a_table_keeps_the_splits_of_its_paths_and_never_shifts_or_shares_a_list_of_names(
    tmp_path, home, clean, sliced
):
    rows = [f"{'/'.join(file.parts[-3:])},{NAMES.index(file.parent.name)}" for file in clean]
    (tmp_path / "in/t.csv").write_text("\n".join(["path,label", *rows]))
    names, theirs, bank = tmp_path / "names.txt", tmp_path / "theirs.txt", tmp_path / "bank.json"
    names.write_text("\n".join(["Colour", *NAMES]))
    with pytest.raises(InputError, match="names 'grey', which no image has"):
        sliced("in/t.csv", classes=names)
    names.write_text("\n".join(NAMES))
    theirs.write_text("\n".join(sorted(NAMES)))
    bank.write_text(json.dumps({"concepts": sorted(NAMES), "concepts_to_class": [0, 1, 2, 3]}))
    with pytest.raises(InputError, match="name them in the dataset's `label_names`"):
        sliced("in/t.csv", classes=theirs, concepts=bank)
    part = sliced("in/t.csv", classes=theirs, concepts=bank, label_names=names)
    assert (packed(home, part), part.banks[0].texts) == (truth(clean), part.classes)
    clean[0].unlink()
    with pytest.raises(InputError, match="no image 'test/blue/000"):
        sliced("in/t.csv", classes=names)


def test_a_split_is_read_from_a_name_unless_that_is_ambiguous(tmp_path):
    names = {"train": "training/0.csv", "val": "valset.csv", "test": "testLabels.csv"}
    for number, name in enumerate(names.values()):
        table(
            tmp_path / "train_data" / name.rpartition("/")[0],
            "path,label",
            [(f"{number}{c}.png", c) for c in "xy"],
            name.rpartition("/")[2],
        )
    assert read(tmp_path, "train_data/**/*.csv") == {f"{n}{c}.png": (s, c) for n, s in enumerate(names) for c in "xy"}
    table(tmp_path / "train_data/test", "path,label", [("3x.png", "x")], "train.csv")
    with pytest.raises(InputError, match=r"'test/train\.csv' has more than one split"):
        read(tmp_path, "train_data/**/*.csv")


def test_each_of_a_shards_samples_has_its_label_in_a_cls_or_a_json(tmp_path):
    labels = [("cls", b"a"), ("json", b'{"label": "b"}'), ("json", b'{"class": "a"}'), ("cls", b"b")] * 2
    members = [one for n, (kind, text) in enumerate(labels) for one in ((f"{n}.png", b"%d" % n), (f"{n}.{kind}", text))]
    write_tar(tmp_path / "s.tar", members)
    assert read(tmp_path, "s.tar") == {str(n): ("all", "ab"[n % 2]) for n in range(8)}


def test_a_bank_from_images_is_refused_where_they_could_be_test_images(tmp_path, sliced):
    write_images(tmp_path / "in", {"": 10})
    made = {"made": {"training_images": 28, "seed": 1}, "concepts": {name: ["x"] for name in NAMES}}
    (tmp_path / "bank.json").write_text(json.dumps(made))
    with pytest.raises(InputError, match="of seed 1, but the study's seed is 0, so some may now be test images"):
        sliced("in", concepts=tmp_path / "bank.json")


def test_skipped_images_are_counted_listed_and_recorded(tmp_path, home, clean, sliced):
    clean[0].write_bytes(clean[0].read_bytes()[:200])
    assert packed(home, part := sliced("in", bad_images="skip")) == truth(clean[1:])
    assert "1 images cannot be decoded, and are skipped: 'test/blue/000.png'." in part.warnings
    rows = leaderboard(histories_of(home, {"source": tmp_path / "in", "bad_images": "skip"}, {"majority": {}}))
    assert rows[0]["skipped_images"] == ["test/blue/000.png"]
    assert "cannot be decoded: 1 ('test/blue/000.png')" in as_markdown(rows)


@pytest.mark.parametrize(
    "keys",
    [
        {"methods": {"coat-cbm": {name: {"each": list(range(2, 30))} for name in ("query_dim", "epochs", "patience")}}},
        {"shots": list(range(1, 200)), "class_counts": list(range(2, 200))},
    ],
)
def test_too_many_cells_are_refused(keys):
    with pytest.raises(InputError, match="more than 10,000"):
        load_study({"name": "s", "datasets": {"d": {}}, "methods": {"majority": {}}} | keys)
