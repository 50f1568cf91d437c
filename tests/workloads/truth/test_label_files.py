import io

import numpy as np
import pytest
import torch
from generated import write_checkpoint, write_images
from PIL import Image
from publishers import write_files

from cbm.errors import InputError
from workloads.datasets.image_names import rows_named
from workloads.encoders.encoder import Encoder
from workloads.images.decoding import upright_size
from workloads.sources.image_folders import list_images
from workloads.truth.cub import cub_folder, read_cub
from workloads.truth.joined import join_labels, store_labels, stored_labels
from workloads.truth.tables import read_labels, read_points


def written(folder, text, name="labels.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    root = write_images(tmp_path_factory.mktemp("images"), {"train": 2, "test": 1})
    (root / "test/red/000.png").rename(root / "test/red/only.png")
    return list_images(root)


@pytest.mark.parametrize(
    "text",
    [
        "image,Red Wings,a bill\nx,1,\ny,0,1\n",
        ",img_name,label,Red Wings,a bill,split\n0,x,cat,1.0,NA,train\n1,y,dog,0.0,1.0,test\n",
        "Labels of May\n\nfile;Red Wings;a bill\nx;TRUE;?\ny;no;Yes\n",
        "image,Red Wings,a bill\nx,1,\ny,-1,1\n",
        "image,Red Wings,a bill\nx,x,Unknown\ny,no,yes\n",
        "image,finding,part,is_train,ward,Red Wings,a bill\nx,Cat,train,1,a,1,\ny,dog,test,0,b,0,1\n",
        "image,concept,value\nx,Red Wings,1\ny,Red Wings,0\ny,a bill,1\ny,a bill,1\n",
    ],
)
def test_every_form_of_table_gives_the_same_labels(tmp_path, text):
    found = read_labels(written(tmp_path, text), classes=["cat", "dog", "owl"], others=["Ward"])
    assert (found.images, found.concepts) == (["x", "y"], ("Red Wings", "a bill"))
    assert found.labels_NK.tolist() == [[1, -1], [0, 1]]


def test_a_column_of_categories_gives_a_concept_for_each_over_all_tables(tmp_path):
    written(tmp_path, "img_name,cell_size,vacuole,path\nx,big,no,d/x\ny,,yes,d/y\n", "train.csv")
    written(tmp_path, "img_name,cell_size,vacuole,path\nz,Small,no,d/z\n", "val.csv")
    found = read_labels(tmp_path / "*.csv")
    assert found.concepts == ("cell size: big", "cell size: small", "vacuole")
    assert found.labels_NK.tolist() == [[1, 0, 0], [-1, -1, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,a\nx,1\ny,0.7\n", "'a' holds '0.7'"),
        ("image,a\nx,1\ny,0\nz,-1\n", "'a' holds '-1'"),
        ("image,a\nx,yes\ny,no\nz,-1\n", "'a' holds '-1'"),
        ("image,a\nx,yes\ny,no\nz,maybe\n", "'a' holds 'maybe'"),
        ("image,a\nx,1\ny,l\n", "'a' holds 'l'"),
        ("image,a\nx,1\nx,0\n", "line 3: 'x' has a second value for 'a'"),
        ("image,a bill,Bill\nx,1,0\n", "are one concept"),
        ("image,a,a\nx,1,0\n", "the column 'a' twice"),
        ("image,concept\nx,a\n", "no `value`"),
        ("picture,a\nx,1\n", "needs a header with the columns 'image'"),
        ("image,class\nx,cat\n", "holds no concept label"),
    ],
)
def test_a_table_that_is_ambiguous_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(written(tmp_path, text))


def test_ticks_without_any_absence_are_warned_of(tmp_path, caplog):
    assert read_labels(written(tmp_path, "image,a\np,x\nq,\n")).labels_NK.tolist() == [[1], [-1]]
    assert "marks no concept as absent" in caplog.text


def test_images_join_by_any_ending_but_never_to_a_namesake(listing):
    names = ["only", "C:\\mine\\Red\\only.png", "train/blue/001.png", "blue/only.png", "test/red/000.png", "none.png"]
    found = [listing.paths[row] if row >= 0 else None for row in rows_named(listing, names)]
    assert found == ["test/red/only.png", "test/red/only.png", "train/blue/001.png", None, None, None]
    with pytest.raises(InputError, match=r"'001\.png' may be train/blue/001\.png or"):
        rows_named(listing, ["001.png"])


def test_what_does_not_join_is_listed_and_a_table_of_other_images_is_refused(tmp_path, listing):
    labels = join_labels(listing, read_labels(written(tmp_path, "image,a\nonly.png,1\nlost.png,0\n")), None)
    assert "'lost.png'" in labels.unjoined[0]
    assert labels.marks(np.arange(12)).labels_NK[:, 0].tolist() == [-1] * 11 + [1]
    with pytest.raises(InputError, match="names no image of the dataset"):
        join_labels(listing, read_labels(written(tmp_path, "image,a\nlost.png,0\n")), None)


@pytest.mark.parametrize(
    ("point", "cause"), [("6,15", None), ("0.3,0.7", "no x or y exceeds 1"), ("60,150", "outside")]
)
def test_points_are_stored_with_their_images_sizes_and_must_be_pixels(tmp_path, home, listing, point, cause):
    points = written(tmp_path, f"image,part,x,y,visible\nonly,Eye,{point},1\nonly,leg,0,0,0\n", "points.csv")
    parts = written(tmp_path, "concept,part\nan eye,eye\nan eye,leg\n", "parts.csv")
    labels = join_labels(listing, read_labels(written(tmp_path, "image,eye\nonly,1\n")), read_points(points, parts))
    assert "'leg'" in labels.unjoined[0]
    if cause:
        with pytest.raises(InputError, match=cause):
            store_labels(home, labels, listing)
        return
    store_labels(home, labels, listing)
    marks = stored_labels(home, labels.name).marks(np.array([11]), lambda own, size: own / size)
    assert marks.points_NP2.tolist() == [[[0.25, 0.75]]]


@pytest.mark.parametrize("mode", ["shortest", "squash", "longest"])
@pytest.mark.parametrize("size", [(300, 120), (90, 200)])
def test_a_point_lands_where_the_encoders_resize_and_crop_put_its_pixels(tmp_path, home, mode, size):
    name = write_checkpoint(tmp_path / "encoder", "resnet")
    config = tmp_path / "encoder/open_clip_config.json"
    config.write_text(config.read_text()[:-1] + f', "preprocess_cfg": {{"resize_mode": "{mode}"}}}}')
    encoder, (x, y) = Encoder(home, name, torch.device("cpu")), (size[0] * 2 // 5, size[1] * 3 // 5)
    image = Image.new("RGB", size)
    image.paste((255, 255, 255), (x - 6, y - 6, x + 6, y + 6))
    rows, columns = np.nonzero(np.asarray(encoder.geometry(image))[..., 0] > 127)
    inside, corner = encoder.to_crop(np.array([[x, y], [1.0, 1.0]]), size)
    np.testing.assert_allclose(64 * inside, [columns.mean() + 0.5, rows.mean() + 0.5], atol=1)
    assert np.isnan(corner).all() == (mode == "shortest")


def test_an_images_size_is_that_of_its_upright_form():
    data, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 20)).save(data, "JPEG", exif=exif)
    assert upright_size(data.getvalue()) == (20, 30)


def test_cubs_own_files_are_read(tmp_path):
    files = {
        "attributes.txt": "1 has_bill_shape::curved_(up_or_down)\n2 has_wing_color::blue\n3 has_size::small\n",
        "CUB_200_2011/images.txt": "1 001.A/a.jpg\n2 002.B/b.jpg\n",
        "CUB_200_2011/attributes/image_attribute_labels.txt": "1 1 1 3 2.5\n1 2 0 1 0 1.5\n2 2 1 4 3\n2 3 0 2 3\n",
        "CUB_200_2011/parts/parts.txt": "1 beak\n2 left wing\n3 right wing\n",
        "CUB_200_2011/parts/part_locs.txt": "1 1 10.0 20.0 1\n1 2 0.0 0.0 0\n2 3 5.0 6.0 1\n",
    }
    labels, points = read_cub(cub_folder(write_files(tmp_path, {name: text.encode() for name, text in files.items()})))
    assert labels.concepts == ("bill shape: curved (up or down)", "wing color: blue", "size: small")
    assert labels.labels_NK.tolist() == [[1, -1, -1], [-1, 1, 0]]
    assert points.points == [("001.A/a.jpg", "beak", 10, 20), ("002.B/b.jpg", "right wing", 5, 6)]
    assert [part for _, part in points.parts] == ["beak", "left wing", "right wing"]
