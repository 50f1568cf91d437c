"""ImageNet: training folders by WordNet id, and the official validation set as test."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from cbm.errors import InputError, listed
from workloads.catalog.papers_split import Incomplete, Lists, place
from workloads.datasets.image_names import file_finder
from workloads.datasets.listings import ListedImage
from workloads.parsing.class_names import match_names
from workloads.parsing.file_trees import walk
from workloads.storage import Place

SPLIT = "test is the official validation set, and validation is a tenth of train"
_ID = re.compile(r"n\d{8}")


def wordnet_ids(names: Sequence[str]) -> dict[str, str]:
    """The WordNet id of each published class name, matched by name since the published lists are in other orders."""
    from timm.data import ImageNetInfo

    ids = ImageNetInfo().label_names()
    name_of = match_names(ids, names)
    if unknown := sorted({*names} - {*name_of.values()}):
        raise InputError(f"ImageNet's published classes {listed(unknown, 3)} have no WordNet id in timm. Upgrade timm.")
    if absent := [wnid for wnid in ids if wnid not in name_of]:
        raise InputError(f"ImageNet's published list has no class for {listed(absent, 3)}.")
    return {name: wnid for wnid, name in name_of.items()}


def place_images(root: Place, lists: Lists, ids: Mapping[str, str], train_size: int) -> Iterator[ListedImage]:
    """Yield ImageNet's images, each with its split and class. `ids` is the result of `wordnet_ids`."""
    train: dict[str, tuple[str, list[str]]] = {}
    validation: list[str] = []
    for folder, names in walk(root):
        validation += [folder + name for name in names if name.startswith("ILSVRC2012_val_")]
        wnid = PurePosixPath(folder).name
        if _ID.fullmatch(wnid) and (own := [n for n in names if n.startswith(f"{wnid}_") and n.endswith(".JPEG")]):
            if wnid in train:
                raise InputError(f"{root} holds {wnid} twice: {train[wnid][0]} and {folder}. Give one copy's folder.")
            train[wnid] = folder, own
    if absent := [wnid for wnid in ids.values() if wnid not in train]:
        raise Incomplete(f"{root} has no training images of {listed(absent, 3)}.")
    if (found := sum(len(train[wnid][1]) for wnid in ids.values())) != train_size:
        raise Incomplete(f"{root} has {found:,} training images, where ImageNet has {train_size:,}.")

    for class_name, wnid in sorted(ids.items()):
        folder, names = train.pop(wnid)
        for name in names:
            yield ListedImage("train", class_name, f"train/{class_name}/{name}", folder + name)

    find_file = file_finder(root, validation)

    def find(split: str, class_name: str, name: str) -> str | None:
        file = find_file(name.rpartition("/")[2])
        wnid = PurePosixPath(file).parent.name if file else ""
        if _ID.fullmatch(wnid) and wnid != ids[class_name]:
            raise InputError(
                f"{root / str(file)} is published as {class_name!r}, which is {ids[class_name]}. "
                "Unpack the validation images again; they need no class folders."
            )
        return file

    yield from place(root, lists, find)
