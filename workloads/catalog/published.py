"""The published banks, class lists and split lists, which are downloaded on first use and stored in the home."""

from pathlib import Path

from cbm.errors import InputError
from workloads.catalog.downloads import download, has_checksum, remove_download
from workloads.catalog.pickles import read_pickle
from workloads.catalog.schema import Published, PublishedFile
from workloads.parsing.class_lists import read_class_list
from workloads.parsing.class_names import match_names
from workloads.storage import Home, Value


class SplitList(Value):
    FORMAT = "split list"
    images: dict[str, list[str]]
    """The image names of each class, in the published order."""


def stored_file(file: PublishedFile) -> str:
    """A published file's name in the home. A split list is stored as JSON, so that the home holds no pickle."""
    name = Path(file.path)
    return f"published/{file.sha256[:20]}/{name.with_suffix('.json').name if name.suffix == '.p' else name.name}"


def fetch(home: Home, published: Published, file: PublishedFile) -> Path:
    name, remote, pickled = stored_file(file), published.remote(file), file.path.endswith(".p")
    home = home.local
    if not home.exists(name):
        with home.at("published/.lock").lock():
            if not home.exists(name):
                path = download(home, remote)
                if pickled:
                    home.write(name, SplitList(images=read_pickle(path)))
                else:
                    home.write_bytes(name, path.read_bytes())
    if not pickled and not has_checksum(home.on_disk(name), remote):
        raise home.damaged(name, "it is not the published file")
    remove_download(home, remote)
    return home.on_disk(name)


def class_names(home: Home, published: Published) -> tuple[str, ...]:
    """The published class names, sorted as an image folder's are."""
    names = read_class_list(fetch(home, published, published.class_list))
    return tuple(sorted(published.aliases.get(name, name) for name in names))


def split_lists(home: Home, published: Published) -> dict[str, dict[str, list[str]]]:
    """The image names as published, by split and then by class. Classes keep each list's order."""
    classes, lists = class_names(home, published), {}
    for split, file in published.splits.items():
        fetch(home, published, file)
        images = home.local.read(stored_file(file), SplitList).images
        class_of = match_names(list(images), classes)
        if not len(images) == len(class_of) == len(classes):
            raise InputError(f"{home.on_disk(stored_file(file))} does not list the published classes. Delete it.")
        lists[str(split)] = {class_of[key]: names for key, names in images.items()}
    return lists
