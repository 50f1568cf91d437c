"""The forms in which well-known datasets are published."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from given_data import THREE, read, slice_of, write
from PIL import Image

from cbm.errors import InputError
from search_spaces.study_file import limits
from workloads.datasets.manifests import pack
from workloads.datasets.shards import read_shard
from workloads.parsing.class_names import match_names, spoken
from workloads.sources.image_sources import list_given
from workloads.storage import Home, place, source
from workloads.truth.tables import read_labels

PETS = {f"img/scan {s}{n}.png": (split, ("cat", "dog")[n]) for s, split in enumerate(THREE) for n in range(2)}


def write_parquet(path, columns, names=None, **options):
    """Write a file as Hugging Face's `datasets` does, with the names of each column's numbers."""
    features = {name: {"names": own, "_type": "ClassLabel"} for name, own in (names or {}).items()}
    facts = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}} | features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=facts), path, **options)


def embedded(texts, paths=False):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return pa.array([{"bytes": text.encode(), "path": text if paths else None} for text in texts], kind)


@pytest.mark.parametrize("paths", [False, True])
@pytest.mark.parametrize("given", ["hub", "hub/data/*.parquet"])
def test_parquet_files_of_the_hub(tmp_path, given, paths):
    truth = {}
    for split, word in zip(THREE, ("train", "validation", "test"), strict=True):
        for part, mark in enumerate(("a09b844aa39f2c71", "0c1d2e3f4a5b6c7d")):
            texts = [f"{word[::-1]}{part}-{n}.png" for n in range(150)]
            columns = {"image": embedded(texts, paths), "label": [n % 2 for n in range(150)]}
            file = tmp_path / f"hub/data/{word}-0000{part}-of-00002-{mark}.parquet"
            write_parquet(file, columns, {"label": ["wren", "robin"]}, row_group_size=100)
            truth |= {text: (split, ("wren", "robin")[n % 2]) for n, text in enumerate(texts)}
    write(tmp_path, ["hub/README.md"])
    assert read(tmp_path, given) == truth
    listing, rows = slice_of(tmp_path, given, name="cifar10").listing, [149, 3, 3, 70, 120, 99, 100, 151, 0]
    assert list(listing.read(rows)) == [list(truth)[row].encode() for row in rows]


def test_embedded_images_are_packed_and_joined_to_their_concept_labels(tmp_path, monkeypatch):
    images = []
    for shade in range(12):
        Image.effect_noise((64, 64), 50).save(data := io.BytesIO(), "JPEG")
        images.append({"bytes": data.getvalue(), "path": f"{shade}.jpg" if shade else None})
    columns = {"img": images, "class": ["a", "b"] * 6, "split": [*THREE] * 4}
    write_parquet(tmp_path / "t.parquet", columns)
    write_parquet(tmp_path / "l.parquet", {"image": images[1:3], "red": [True, False]})
    monkeypatch.setattr(limits, "TEXT_BYTES", 2000)  # The images do not count towards it.
    part, home = slice_of(tmp_path, "t.parquet", concept_labels=tmp_path / "l.parquet"), Home(tmp_path / "home")
    samples = [sample for shard in pack(home, part.listing).shards for _, sample in read_shard(home, shard)]
    assert [sample.image for sample in samples] == [images[n]["bytes"] for s in range(3) for n in range(s, 12, 3)]
    assert samples[0].path == "train/a/t.parquet-0.jpeg"
    assert (part.labels.rows_L.tolist(), part.labels.labels_LK.tolist()) == ([4, 8], [[1], [0]])


def test_parquet_files_and_lists_may_be_on_s3(tmp_path, bucket):
    write_parquet(tmp_path / "t.parquet", {"image": embedded("abcdef"), "label": [*"xyxyxy"]})
    (place(bucket) / "hub/t.parquet").write_bytes((tmp_path / "t.parquet").read_bytes())
    listing = list_given(Home(tmp_path / "home"), source(f"{bucket}/hub"), None, None)
    assert (list(listing.read([1, 4])), listing.labels.tolist()) == ([b"b", b"e"], [0, 1] * 3)
    files = {f"images/{c}/{n}.png": "x" for c in "xy" for n in "12"}
    for name, text in (files | {"train.txt": "x/1\ny/1", "test.txt": "x/2\ny/2"}).items():
        (place(bucket) / f"in/{name}").write_bytes(text.encode())
    listing = list_given(Home(tmp_path / "home"), source(f"{bucket}/in"), None, None)
    assert (listing.files[2:], listing.splits[2:].tolist()) == (["x/2.png", "y/2.png"], ["test", "test"])


def test_an_embedded_image_is_named_without_its_authors_folders(tmp_path):
    names = ["/home/u/0.png", "C:\\Users\\u\\1.png", *(f"day/{n}.png" for n in range(2, 6))]
    write_parquet(tmp_path / "t.parquet", {"image": embedded(names, paths=True), "label": [*"xyxyxy"]})
    paths = slice_of(tmp_path, "t.parquet").listing.paths
    assert [path.partition(".parquet-")[2] for path in paths] == ["0.png", "1.png", *names[2:]]


def test_numbered_configurations_are_not_merged(tmp_path):
    for name in (f"hub/split{n}/{split}-00000-of-00001.parquet" for n in (1, 2) for split in ("train", "test")):
        write_parquet(tmp_path / name, {"image": embedded("abcdef"), "label": [*"xyxyxy"]})
    with pytest.raises(InputError, match="several test sets"):
        read(tmp_path, "hub")


@pytest.mark.parametrize("given", ["hub", "hub/t.parquet"])
def test_lists_beside_embedded_images_are_not_ignored(tmp_path, given):
    names = [f"{n}.png" for n in range(6)]
    write_parquet(tmp_path / "hub/t.parquet", {"image": embedded(names, paths=True), "label": [*"xyxyxy"]})
    write(tmp_path, {"hub/train.txt": "\n".join(names[:4]), "hub/test.txt": "\n".join(names[4:])})
    with pytest.raises(InputError, match=r"train\.txt.* give a split"):
        read(tmp_path, given)
    assert len(read(tmp_path, given, columns={"split": False})) == 6


def test_what_a_parquet_file_leaves_open_is_asked_about(tmp_path):
    columns = {"a": embedded("abcdefg"), "b": [*map(str.encode, "ABCDEFG")], "fine_label": [0, 1] * 3 + [-1]}
    write_parquet(tmp_path / "t.parquet", columns | {"coarse_label": [0] * 7}, {"fine_label": ["oak", "elm"]})
    keys = {}
    for key, value in {"image": "b", "class": "fine_label", "missing": -1}.items():
        with pytest.raises(InputError, match=rf"`columns(\.|: \{{){key}"):
            read(tmp_path, "t.parquet", columns=keys)
        keys[key] = value
    assert read(tmp_path, "t.parquet", columns=keys) == {
        c: ("all", ("oak", "elm")[n % 2]) for n, c in enumerate("ABCDEF")
    }
    (tmp_path / "t.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"cannot read .*t\.parquet as \.parquet"):
        read(tmp_path, "t.parquet")


@pytest.mark.parametrize(
    ("suffix", "line", "columns"),
    [
        ("txt", "{path} {number}", {}),
        ("txt", "  {path}   {name} ", {}),
        ("txt", '"{path}" {number}', {}),
        ("list", "{path}\t{number}", {}),
        ("csv", "{path},{name}", {}),
        ("txt", "{path} 7 {number}", {"class": "column 3"}),
        ("txt", '{number} "{stem}"', {"image": "column 2", "class": "column 1"}),
    ],
)
def test_a_list_with_no_header_for_each_split(tmp_path, suffix, line, columns):
    write(tmp_path, list(PETS))
    for split in THREE:
        own = [(path, name) for path, (its, name) in PETS.items() if its == split]
        lines = [line.format(path=path, stem=path[:-4], name=name, number=n) for n, (path, name) in enumerate(own)]
        write(tmp_path, {f"{split}.{suffix}": "\r\n".join(lines), "names.txt": "cat\ndog"})
    assert read(tmp_path, f"*.{suffix}", label_names=tmp_path / "names.txt", columns=columns) == PETS


@pytest.mark.parametrize(
    ("lines", "classes"),
    [
        (("a/{}.png pug", "b/{}.png great dane"), ("great dane", "pug")),
        (("data/pug/{}.png", "data/great dane/{}.png"), ("great dane", "pug")),
        (("/a/abbey/{}.png", "/h/hangar/indoor/{}.png"), ("abbey", "hangar indoor")),
    ],
)
def test_a_lists_class_is_the_rest_of_its_line_or_else_its_folder(tmp_path, lines, classes):
    lines = [line.format(n) for line in lines for n in range(3)]
    write(tmp_path, [line.partition(".png")[0].lstrip("/") + ".png" for line in lines])
    write(tmp_path, {"all.txt": "\n".join(lines)})
    assert slice_of(tmp_path, "all.txt").classes == classes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a/1.png 0 1\nb/1.png 1 0", "no header, and 3 columns"),
        ("a/1.png 0\nb/1.png 1 4", "line 2: '1 4' is not one label"),
        ("a/1.png pug train\nb/1.png great dane test", "is not one label"),
        ("train a/1.png\ntest b/1.png", "start each line with its image's path"),
        ("foto,klasse\na/1.png,0\nb/1.png,1", "needs a header"),
        ("a/1.png 0\nb/1.png", "line 2: its class is empty"),
        ("a/1.png\na/2.png", "no labels"),
        ("image,MEL,NV\na/1.png,1,1\nb/1.png,0,1", "line 2: it has a 1 under 'MEL', 'NV'"),
        ("image,MEL,NV\na/1.png,1,0\nb/1.png,0,0", "line 3: no class has a 1"),
        ("image,MEL,NV,notes\na/1.png,1,0,seen\na/2.png,1,0\nb/1.png,NA,1", "line 4: the classes' columns hold 'NA'"),
        ("image,MEL,NV\na/1.png,0.9,0.1\nb/1.png,0,1", r"`columns\.class`"),
        ("image,male,female,finding\na/1.png,1,0,rash\nb/1.png,0,1,mole", r"`columns\.class`"),
        ("image,train,test\na/1.png,1,0\nb/1.png,0,1", r"`columns\.class`"),
    ],
)
def test_a_doubtful_list_or_table_is_refused(tmp_path, text, cause):
    write(tmp_path, {"a/1.png": "a", "a/2.png": "a", "b/1.png": "b", "t.txt": text})
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "t.txt")


@pytest.mark.parametrize(("more", "columns"), [("", {}), (",weight", {"class": ["cat", "dog", "UNK"]})])
@pytest.mark.parametrize("marks", [("1.0,0.0,0.0", "0.0,1.0,0.0"), ("True,False,False", ",x,")])
def test_a_column_for_each_class(tmp_path, marks, more, columns):
    write(tmp_path, list(PETS))
    rows = [f"{path[4:-4]},{marks[name == 'dog']},{split}{more and ',1.0'}" for path, (split, name) in PETS.items()]
    write(tmp_path, {"t.csv": "\n".join([f"image,cat,dog,UNK,split{more}", *rows])})
    assert read(tmp_path, "t.csv", columns=columns) == PETS


def test_classes_under_their_initials_join_a_bank_and_a_list_that_name_their_paths(tmp_path):
    folders = {"a/abbey": "abbey", "h/hangar/indoor": "hangar indoor", "t/train_railway": "train_railway"}
    truth = {f"{folder}/{n}.png": ("all", name) for folder, name in folders.items() for n in range(3)}
    write(tmp_path / "in", list(truth))
    write(tmp_path, {"bank.json": json.dumps({f"/{folder}": [folder[0]] for folder in folders})})
    assert read(tmp_path, "in") == truth
    assert slice_of(tmp_path, "in", concepts=tmp_path / "bank.json").banks[0].texts == ("a", "h", "t")
    write(tmp_path, {"names.txt": "\n".join(f"/{folder} {n}" for n, folder in enumerate(folders))})
    write(tmp_path, {"all.txt": "\n".join(f"/{path} {n // 3}" for n, path in enumerate(truth))})
    part = slice_of(tmp_path, "all.txt", label_names=tmp_path / "names.txt")
    assert part.spoken == ("abbey", "hangar indoor", "train railway")


def test_other_nested_folders_are_classes_or_parts_of_one_as_the_study_says(tmp_path):
    write(tmp_path / "in", [f"{folder}/{n}.png" for folder in ("bird/owl", "bird/jay", "fish") for n in range(3)])
    with pytest.raises(InputError, match=r"`class_folders: all` if its class is 'bird jay'"):
        read(tmp_path, "in")
    assert slice_of(tmp_path, "in", class_folders="all").classes == ("bird jay", "bird owl", "fish")
    top = slice_of(tmp_path, "in", class_folders="top").listing
    assert (top.classes, len(set(top.paths))) == (("bird", "fish"), 9)


@pytest.mark.parametrize("head", ["2\nBald Wavy_Hair \n", "image  Bald  Wavy_Hair\n", '"Bald" "Wavy_Hair"\n'])
def test_attributes_in_runs_of_spaces(tmp_path, head):
    write(tmp_path, {"attr.txt": f"{head}1.jpg  1 -1\n2.jpg -1 -1\n"})
    found = read_labels(tmp_path / "attr.txt")
    assert (found.images, found.concepts) == (["1.jpg", "2.jpg"], ("Bald", "Wavy_Hair"))
    assert found.labels_NK.tolist() == [[1, 0], [0, 0]]
    write(tmp_path, {"attr.txt": f"{head}1.jpg  1 -1\n2.jpg     1\n3.jpg  1  1"})
    with pytest.raises(InputError, match="fewer cells than the header"):
        read_labels(tmp_path / "attr.txt")


def test_a_plus_between_words_is_a_space_and_any_other_is_kept(tmp_path):
    write(tmp_path, [f"in/{name}/{n}.png" for name in ("grizzly+bear", "killer+whale") for n in range(3)])
    write(tmp_path, {"bank.json": json.dumps({"killer whale": ["fins"], "Grizzly_Bear": ["fur"]})})
    part = slice_of(tmp_path, "in", concepts=tmp_path / "bank.json")
    assert (part.spoken, part.banks[0].texts) == (("grizzly bear", "killer whale"), ("fur", "fins"))
    signed = ["CD4+T", "ER+PR+", "Rh+ blood", "c++"]
    assert (spoken(signed), match_names(signed, ["CD4-T", "ER-PR+", "Rh- blood", "c"])) == (tuple(signed), {})
