"""Sources, pools, patterns and `predict` all find the same files in a folder."""

import pytest
from given_data import read, write, write_tar
from PIL import Image

from cbm.errors import InputError
from workloads.inference.given_images import given_images
from workloads.sources.image_folders import list_pool

DEEP = "/".join("abcdefghijkl")
IMAGES = ["1.png", "a/2.png", f"{DEEP}/3.png"]


@pytest.fixture
def photos(tmp_path):
    for name in [*IMAGES, "@eaDir/1.png/SYNOPHOTO_THUMB_M.png", "a/#recycle/4.png", ".cache/5.png", "a/._2.png"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(tmp_path / "in" / name)
    write(tmp_path, ["in/a/Thumbs.db"])
    return tmp_path / "in"


def by_predict(root):
    return [name.removeprefix(f"{root}/") for name, _ in given_images(root)]


def by_pool(root):
    return sorted(list_pool(root).files)


@pytest.mark.parametrize("found", [by_predict, by_pool])
def test_images_are_found_at_any_depth_and_thumbnails_are_not(photos, found, caplog):
    def told():
        return caplog.text if found is by_predict else "".join(list_pool(photos).notes)

    assert (found(photos), told()) == (IMAGES, "")
    write(photos, ["a/6.cr2"])
    assert found(photos) == IMAGES
    assert "6.cr2" in told()


@pytest.mark.parametrize("found", [by_predict, by_pool])
def test_a_link_is_followed_but_not_in_a_circle(photos, found):
    (photos / "a/up").symlink_to(photos)
    (photos / "more").symlink_to(photos / DEEP)
    assert found(photos) == [*IMAGES, "more/3.png"]
    (photos / "lost").symlink_to("gone")
    with pytest.raises(InputError, match="lost is a broken link"):
        found(photos)


@pytest.mark.parametrize("source", ["s", "s/**/*.tar"])
def test_no_shard_is_too_deep(tmp_path, source):
    for name, folder in {"x": "", "y": "a", "z": DEEP}.items():
        members = [(f"{n}.{kind}", text) for n in "123" for kind, text in (("png", name + n), ("cls", name))]
        write_tar(tmp_path / "s" / folder / "0.tar", members)
    assert len(read(tmp_path, source)) == 9


def test_a_table_finds_its_images_at_any_depth(tmp_path):
    write(tmp_path, [f"{DEEP}/{n}.png" for n in range(6)])
    write(tmp_path, {"t.csv": "image,class\n" + "".join(f"{n},{'xy'[n % 2]}\n" for n in range(6))})
    assert read(tmp_path, "t.csv")[f"{DEEP}/3.png"] == ("all", "y")
