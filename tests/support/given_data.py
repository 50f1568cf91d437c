"""Writing small sources whose images are just their names, and reading them as a study does."""

import io
import tarfile

from orchestration.planning.slices import dataset_slices
from orchestration.planning.study_files import load_study
from workloads.storage import Home

THREE = ("train", "val", "test")


def write(root, files):
    """Write texts by name, or images whose bytes are their names."""
    for name, content in (files if isinstance(files, dict) else {name: name for name in files}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members:
            info, data = tarfile.TarInfo(name), content if isinstance(content, bytes) else content.encode()
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def slice_of(root, source, name="d", **keys):
    dataset = {"source": root / source} | keys
    study = load_study({"name": "s", "datasets": {name: dataset}, "methods": {"majority": {}}})
    return dataset_slices(study, Home(root / "home"), name)[0]


def read(root, source, **keys):
    """Each image's split and class, by its bytes."""
    listing = slice_of(root, source, **keys).listing
    images = zip(listing.read(range(len(listing.paths))), listing.splits, listing.labels, strict=True)
    return {data.decode(): (split, listing.classes[label]) for data, split, label in images}


def table(root, header, rows, name="t.csv"):
    """Write a table, and the images that its first column names."""
    write(root, [row[0] for row in rows])
    write(root, {name: "\n".join([header, *(",".join(map(str, row)) for row in rows)])})
