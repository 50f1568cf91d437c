"""Downloads, archives and pickles that are not what they should be."""

import io
import os
import pickle
import socket
import tarfile

import pytest
from publishers import archive_of, cifar_batches, miniature, pixels_of, write_files

from cbm.errors import InputError
from workloads import catalog
from workloads.catalog import downloads
from workloads.catalog.archives import unpack
from workloads.catalog.pickles import read_pickle


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock" and path.name != ".lock"]


@pytest.mark.parametrize(("fault", "cause"), [("absent", "404"), ("cut", "cut short or changed")])
def test_a_failed_download_leaves_nothing_and_names_the_url_and_the_manual_way(
    mirror, sliced, home, capsys, fault, cause
):
    miniature(mirror, "dtd")
    (served,) = mirror.folder.rglob("*.tar.gz")
    whole = served.read_bytes()
    served.unlink() if fault == "absent" else served.write_bytes(whole[:-20])
    with pytest.raises(InputError, match=cause) as raised:
        sliced("dtd")
    assert f"{mirror.url}/www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz" in str(raised.value)
    assert "--set datasets.dtd.source=" in str(raised.value)
    assert "\n" not in str(raised.value)
    assert files_in(home.path("downloads")) == files_in(home.path("sources")) == []
    served.write_bytes(whole)
    assert sliced("dtd").split == "papers"
    output = capsys.readouterr()
    assert output.out == ""
    assert "100%" in output.err


def test_a_silent_server_times_out(sliced, monkeypatch):
    monkeypatch.setattr(downloads, "_SILENT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("CBMLAB_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match="timed out"):
            sliced("dtd")
    assert socket.getdefaulttimeout() is None


def test_a_published_file_is_checked_however_it_came(mirror, sliced, home):
    miniature(mirror, "dtd")
    (served,) = mirror.folder.rglob("*_final.json")
    true = served.read_bytes()
    served.write_bytes(true.replace(b"banded", b"bonded"))
    with pytest.raises(InputError, match="checksum is not sha256:") as raised:
        sliced("dtd")
    by_hand = home.path(str(raised.value).partition("save it as ")[2].partition(", or set")[0])
    by_hand.write_bytes(served.read_bytes())
    with pytest.raises(InputError, match="is damaged"):
        sliced("dtd")
    by_hand.write_bytes(true)
    assert sliced("dtd").banks[0].texts[0] == "like a banded"
    next(home.path("published").rglob("*_final.json")).write_bytes(served.read_bytes())
    with pytest.raises(InputError, match="not the published file"):
        sliced("dtd")


def test_the_mirror_is_optional_and_must_be_a_web_address(monkeypatch):
    remote = catalog.entries()["dtd"].images.download
    monkeypatch.delenv("CBMLAB_MIRROR")
    assert downloads.address(remote) == remote.url
    monkeypatch.setenv("CBMLAB_MIRROR", "/mnt/mirror")
    with pytest.raises(InputError, match="CBMLAB_MIRROR is '/mnt/mirror'"):
        downloads.address(remote)


@pytest.mark.parametrize("kind", ["a.zip", "a.tar"])
@pytest.mark.parametrize("member", ["../escaped.jpg", "a/../../escaped.jpg", "..\\escaped.jpg", "{tmp}/escaped.jpg"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, kind, member):
    write_files(tmp_path, {kind: archive_of(kind, {member.format(tmp=tmp_path): b"x"})})
    with pytest.raises(InputError, match="outside its folder"):
        unpack(tmp_path / kind, tmp_path / "out", None, lambda count: None)
    assert not list(tmp_path.rglob("*escaped.jpg"))


def test_links_in_an_archive_are_not_made(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        link = tarfile.TarInfo("up")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("up/escaped.jpg"), io.BytesIO())
    counts = []
    unpack(tmp_path / "a.tar", tmp_path / "out", None, counts.append)
    assert list(tmp_path.rglob("escaped.jpg")) == [tmp_path / "out/up/escaped.jpg"]
    assert sum(counts) == (tmp_path / "a.tar").stat().st_size


@pytest.mark.parametrize("name", ["dtd", "resisc45"])
def test_a_cut_archive_is_refused_and_the_mended_one_is_read(mirror, sliced, home, tmp_path, name):
    (archive,) = miniature(mirror, name).write_archives(tmp_path / "in").iterdir()
    whole = archive.read_bytes()
    archive.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=r"cannot unpack|lacks"):
        sliced(name, source=archive)
    archive.write_bytes(whole)
    assert len(sliced(name, source=archive).listing.paths) == 14


class Maker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_may_import_nothing(mirror, sliced, tmp_path):
    made, pickled = miniature(mirror, "cifar10"), pickle.dumps({"a": Maker(tmp_path / "made")})
    source = write_files(tmp_path / "in", made.unpacked | {"cifar-10-batches-py/data_batch_2": pickled})
    with pytest.raises(InputError, match=r"data_batch_2 .* asks to import '\w+\.mkdir'"):
        sliced("cifar10", source=source)
    with pytest.raises(InputError, match=r"asks to import 'numpy\."):
        read_pickle(source / "cifar-10-batches-py/data_batch_1")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("file", ["../../../escaped.png", "twice.png"])
def test_a_cifar_batch_cannot_misplace_or_overwrite_an_image(mirror, sliced, tmp_path, file):
    miniature(mirror, "cifar100")
    images = [("baby", file, pixels_of(number, 32)) for number in range(2)]
    with pytest.raises(InputError, match="train is not a batch of CIFAR"):
        sliced("cifar100", source=write_files(tmp_path / "in", cifar_batches("cifar100", ["baby"], images, images)))
    assert not list(tmp_path.rglob("*.png"))
