"""Miniatures of the catalog's twelve sources as their publishers ship them, and a loopback mirror to serve them."""

import hashlib
import io
import json
import pickle
import struct
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from workloads import catalog

SIZES = {"train": 3, "val": 2, "test": 2}
"""Images of each class."""


class Mirror:
    """Serves a folder, and swaps an entry's checksums for those of the files that it is given."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.requests, self._monkeypatch = folder, [], monkeypatch

    def put(self, url, data):
        path = self.folder / url.partition("://")[2]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def replace(self, name, **facts):
        self._monkeypatch.setitem(catalog.entries(), name, catalog.entries()[name].model_copy(update=facts))

    def publish(self, name, class_list, bank, lists):
        published = catalog.entries()[name].published

        def pinned(file, data):
            self.put(published.remote(file).url, data)
            return file.model_copy(update={"sha256": hashlib.sha256(data).hexdigest()})

        files = {
            "class_list": pinned(published.class_list, "\n".join(class_list).encode()),
            "bank": pinned(published.bank, json.dumps(bank).encode()),
            "splits": {split: pinned(file, pickle.dumps(lists[split])) for split, file in published.splits.items()},
        }
        self.replace(name, published=published.model_copy(update=files))

    def offer(self, name, archive):
        images = catalog.entries()[name].images
        algorithm = images.download.checksum.partition(":")[0]
        checksum = f"{algorithm}:{hashlib.new(algorithm, archive).hexdigest()}"
        download = images.download.model_copy(update={"checksum": checksum})
        self.replace(name, images=images.model_copy(update={"download": download}))
        return self.put(download.url, archive)


@contextmanager
def serving(folder, monkeypatch):
    mirror = Mirror(folder, monkeypatch)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *details):
            mirror.requests.append(self.path)

        def log_error(self, *details):
            pass

    class Server(ThreadingHTTPServer):
        def handle_error(self, *details):
            pass  # torchvision hangs up on its first request, which only looks for redirects.

    folder.mkdir()
    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mirror.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("CBMLAB_MIRROR", mirror.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            yield mirror
        finally:
            server.shutdown()


def archive_of(name, members):
    packed = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(packed, "w") as zipped:
            for path, data in members.items():
                zipped.writestr(path, data)
    else:
        with tarfile.open(fileobj=packed, mode="w" if name.endswith(".tar") else "w:gz") as tar:
            for path, data in members.items():
                info = tarfile.TarInfo(path)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def write_files(root, members):
    for path, data in members.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    return root


def pixels_of(number, size=8):
    return np.random.RandomState(number).randint(0, 256, (size, size, 3), dtype=np.uint8)


def jpeg(number):
    data = io.BytesIO()
    Image.fromarray(pixels_of(number)).save(data, "JPEG")
    return data.getvalue()


def python2_pickle(value):
    """As CIFAR's were written: text and bytes are both Python 2 strings, and NumPy has its old module names."""

    class Pickler(pickle._Pickler):
        def save_string(self, text):
            data = text.encode("latin1") if isinstance(text, str) else text
            self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

        dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}

    data = io.BytesIO()
    Pickler(data, 2).dump(value)
    return data.getvalue().replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n")


def cifar_batches(name, classes, train, test):
    """`train` and `test` hold a class, a file name and pixels for each image."""
    labels, names, meta = ("labels", "label_names", "batches.meta")
    top, batches = "cifar-10-batches-py", {f"data_batch_{n + 1}": train[n::5] for n in range(5)} | {"test_batch": test}
    if name == "cifar100":
        labels, names, meta = ("fine_labels", "fine_label_names", "meta")
        top, batches = "cifar-100-python", {"train": train, "test": test}
    members = {f"{top}/{meta}": python2_pickle({names: [known.replace(" ", "_") for known in classes]})}
    for batch, images in batches.items():
        members[f"{top}/{batch}"] = python2_pickle(
            {
                "data": np.stack([pixels.transpose(2, 0, 1).ravel() for _, _, pixels in images]),
                labels: [classes.index(known) for known, _, _ in images],
                "filenames": [file for _, file, _ in images],
            }
        )
    return members


@dataclass
class Miniature:
    archives: dict = field(default_factory=dict)
    """By name, its members."""
    unpacked: dict = field(default_factory=dict)
    expected: dict = field(default_factory=dict)
    """By split, class and file name: the bytes, or for CIFAR the pixels."""

    def write_archives(self, folder):
        return write_files(folder, {name: archive_of(name, members) for name, members in self.archives.items()})


# The archive, the folder in it, each class's name there, and how the split lists write an image.
_FILES = {
    "aircraft": (
        "fgvc-aircraft-2013b.tar.gz",
        "fgvc-aircraft-2013b/data/images/",
        {"707-320": "", "F-16A/B": "", "F/A-18": ""},
        "{n:07d}",
    ),
    "cub200": (
        "CUB_200_2011.tgz",
        "CUB_200_2011/images/",
        {
            "black footed albatross": "001.Black_footed_Albatross",
            "laysan albatross": "002.Laysan_Albatross",
            "acadian flycatcher": "037.Acadian_Flycatcher",
        },
        "{own}/Bird_{n:04d}_59.jpg",
    ),
    "dtd": (
        "dtd-r1.0.1.tar.gz",
        "dtd/images/",
        {"banded": "banded", "polka-dotted": "polka-dotted"},
        "{own}/{own}_{n:04d}.jpg",
    ),
    "flowers102": ("102flowers.tgz", "jpg/", {"passion flower": "", "colt's foot": ""}, "image_{n:05d}"),
    "food101": (
        "food-101.tar.gz",
        "food-101/images/",
        {"apple pie": "apple_pie", "waffles": "waffles"},
        "{own}/31{n:05d}.jpg",
    ),
    "ham10000": ("HAM10000_images_part_{part}.zip", "", {"melanoma": "", "melanocytic nevi": ""}, "ISIC_{n:07d}.jpg"),
    "resisc45": (
        "NWPU-RESISC45.zip",
        "NWPU-RESISC45/{own}/",
        {"railway": "railway", "railway station": "railway_station"},
        "{own}_{n:03d}.jpg",
    ),
    "ucf101": (
        "UCF-101-midframes.zip",
        "UCF-101-midframes/",
        {"apply eye makeup": "Apply_Eye_Makeup", "yo yo": "Yo_Yo"},
        "{own}/v_Clip_g{n:02d}_c03.jpg",
    ),
}
_CIFAR = {"cifar10": ["airplane", "cat", "truck"], "cifar100": ["aquarium fish", "baby", "girl", "train"]}


def miniature(mirror, name):
    """Publishes its small files, and its archive if it downloads. Each class's one concept is "like a CLASS"."""
    made, lists = Miniature(), {split: {} for split in SIZES}
    if name == "imagenet":
        _imagenet(mirror, made, lists)
    elif name in _CIFAR:
        _cifar(name, made, lists)
    else:
        _files(name, made, lists)
    by_line = dict(sorted((known.partition("/")[0], known) for known in lists["test"]))
    bank = {"concepts": [f"like a {known}" for known in by_line.values()], "concepts_to_class": [*range(len(by_line))]}
    mirror.publish(name, list(by_line), bank, lists)
    if catalog.entries()[name].downloads:
        ((archive, members),) = made.archives.items()
        mirror.offer(name, archive_of(archive, members))
    return made


def _images(classes):
    places = [(split, known) for known in classes for split, count in SIZES.items() for _ in range(count)]
    return zip(np.random.RandomState(0).permutation(len(places)).tolist(), places, strict=True)


def path_in_archive(name, listed):
    """Where the publisher's archive has an image that a split list names."""
    return _FILES[name][1].format(own=listed.rpartition("_")[0]) + listed.removesuffix(".jpg") + ".jpg"


def _files(name, made, lists):
    archive, top, classes, written = _FILES[name]
    for number, (split, known) in _images(classes):
        facts = {"n": number, "own": classes[known], "part": number % 2 + 1}
        lists[split].setdefault(known, []).append(written.format(**facts))
        path = (top + written).format(**facts).removesuffix(".jpg") + ".jpg"
        part = archive.format(**facts)
        made.archives.setdefault(part, {"README.txt": b"About"})[path] = jpeg(number)
        made.unpacked[path if top else f"{part.removesuffix('.zip')}/{path}"] = jpeg(number)
        made.expected[split, known, path.rpartition("/")[2]] = jpeg(number)


def _cifar(name, made, lists):
    official = {"train": [], "test": []}
    for number, (split, known) in _images(_CIFAR[name]):
        part = official["test" if split == "test" else "train"]
        # CIFAR-100's names repeat between classes, and between train and test.
        file = f"thing_s_{sum(image[0] == known for image in part) if name == 'cifar100' else number:06d}.png"
        part.append((known, file, pixels_of(number, 32)))
        lists[split].setdefault(known, []).append(file)
        made.expected[split, known, file] = pixels_of(number, 32).tobytes()
    made.unpacked = cifar_batches(name, _CIFAR[name], **official)
    made.archives[catalog.entries()[name].images.download.name] = made.unpacked


def imagenet_names():
    """WordNet's first word for each id, or where two share one, the published list's name."""
    from timm.data import ImageNetInfo

    words = {wnid: text.split(",")[0].lower() for wnid, text in ImageNetInfo().label_descriptions(as_dict=True).items()}
    return words | {
        "n02012849": "crane(bird)",
        "n03126707": "crane(machine)",
        "n02113186": "cardigan welsh corgi",
        "n02963159": "cardigan(cloth)",
        "n03710637": "maillot(tights for dancers)",
        "n03710721": "maillot(tank suit)",
    }


def _imagenet(mirror, made, lists):
    train, val = {}, {}
    for place, (wnid, known) in enumerate(imagenet_names().items()):
        own = {f"{wnid}_{number}.JPEG": f"{wnid} {number}".encode() for number in (7, 18)}
        file = f"ILSVRC2012_val_{place * 7 % 1000 + 1:08d}.JPEG"
        train[f"{wnid}.tar"], val[file] = archive_of(".tar", own), wnid.encode()
        lists["test"][known] = [f"val/{file}"]
        made.unpacked |= {f"train/{wnid}/{name}": data for name, data in own.items()} | {f"val/{file}": val[file]}
        made.expected |= {("train", known, name): data for name, data in own.items()} | {
            ("test", known, file): val[file]
        }
    made.archives = {"ILSVRC2012_img_train.tar": train, "ILSVRC2012_img_val.tar": val}
    mirror.replace("imagenet", sizes={"train": 2000, "test": 1000})
