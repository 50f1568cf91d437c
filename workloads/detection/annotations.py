"""The annotation files of VLG-CBM's authors, in place of a detector: one JSON list of boxes for each image."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import torch

from cbm.errors import InputError
from workloads.datasets.image_names import ImageNames
from workloads.datasets.listings import SPLIT_NAMES, Listing
from workloads.datasets.manifests import Manifest
from workloads.datasets.shards import sample_key
from workloads.detection.info import KIND, Detection, Detector
from workloads.features.encoding import EncodeJob
from workloads.features.store import write_features
from workloads.parsing.class_names import squashed
from workloads.parsing.file_trees import files_under, walk
from workloads.parsing.text_files import lines_of, read_text
from workloads.storage import Home, Place, digest, source, storage
from workloads.storage.home import READERS
from workloads.storage.places import reading

PREFIX = "annotations:"
_ORDER = "images.txt"


def annotation_folder(home: Home, name: str) -> Detector:
    """Identify a folder of annotations by its contents, so that a copy or a touched file keeps its stored boxes.

    Earlier versions hashed the files' sizes and times. In a home that may hold boxes under that hash, it stays the
    fingerprint of the contents that it is first seen with.
    """
    root = source(name.removeprefix(PREFIX))
    files = [file for file in files_under(root) if file.endswith((".json", _ORDER))]
    if not files:
        raise InputError(f"{root} holds no annotation. Give the folder of the authors' .json files.")
    stamps = digest([(file, storage(root).state(file)) for file in files])
    if known := home.find(_note_file(stamps), Detector):
        return Detector(name=name, fingerprint=known.fingerprint)
    with reading():
        hashes = home.map(lambda file: hashlib.sha256((root / file).read_bytes()).hexdigest(), files, threads=READERS)
    contents = digest(files, hashes)
    if not any(folder.startswith("features/boxes-") for folder in home.names("features")):
        return Detector(name=name, fingerprint=contents)
    known = home.find(_note_file(contents), Detector)
    detector = Detector(name=name, fingerprint=known.fingerprint if known else stamps)
    with suppress(OSError, InputError):  # A read-only home can still be planned on.
        for key in (contents, stamps):
            home.write(_note_file(key), detector)
    return detector


def _note_file(key: str) -> str:
    """Where the home records the fingerprint of the annotations whose contents, or sizes and times, have this hash."""
    return f"encoders/annotations-{key}.json"


def store_annotations(
    home: Home, detection: Detection, listing: Listing, manifest: Manifest, jobs: Sequence[EncodeJob]
) -> None:
    root, info = source(detection.name.removeprefix(PREFIX)), detection.info
    files = _files_by_row(root, listing)
    home.write(_note_file(detection.detector.fingerprint), detection.detector)
    for job in jobs:
        assert job.shard is not None
        place, offsets = manifest.shards.index(job.shard), job.offsets.get(KIND)
        rows = range(manifest.starts[place], manifest.starts[place + 1])
        scores_NW = torch.zeros(job.images, *info.shapes[KIND])
        for scores_W, row in zip(scores_NW, rows if offsets is None else (rows[o] for o in offsets), strict=True):
            concepts = list(map(_plain, detection.prompts[listing.classes[listing.labels[row]]][1:]))
            if row not in files:
                raise InputError(
                    f"{root} has no annotation that names {listing.paths[row]!r} and no other image, or has several. "
                    "Give each image one, and name it there as SPLIT/CLASS/FILE."
                )
            for label, score in _read_annotation(files[row])[1]:
                scores_W[: len(concepts)].clamp_(min=score * torch.tensor([label == concept for concept in concepts]))
        keys = [sample_key(listing.paths[row], manifest.hashes[row]) for row in rows]
        write_features(home, info, KIND, job.shard, keys, scores_NW.half(), offsets)


def _files_by_row(root: Place, listing: Listing) -> dict[int, Place]:
    """The annotation file of each image that has exactly one, which fits no other image.

    The split in a name counts only where class and file name are not enough, as the authors' splits may differ.
    """
    images, found = ImageNames([_ending(path, 3)] for path in listing.paths), dict[int, Place]()
    annotated = list(_annotated_paths(root))
    for depth in (3, 2):
        fitting = [(file, images.ending_in(_ending(path, depth))) for file, path in annotated]
        claims = Counter(row for _, rows in fitting for row in rows)
        found |= {rows[0]: file for file, rows in fitting if len(rows) == 1 and claims[rows[0]] == 1}
    return found


def _annotated_paths(root: Place) -> Iterator[tuple[Place, str]]:
    """Yield each annotation file, with the path of the image that it annotates."""
    for folder, names in walk(root):
        order = lines_of(read_text(root / folder / _ORDER, "list of images")) if _ORDER in names else []
        for file in (root / folder / name for name in names if name.endswith(".json")):
            number = file.name.removesuffix(".json")
            path = order[int(number)] if number.isdecimal() and int(number) < len(order) else _read_annotation(file)[0]
            path = path[0] if isinstance(path, list) and path else path
            if not isinstance(path, str) or not PurePosixPath(path).parts:
                raise InputError(
                    f"{file} has only a number, and no img_path. Put {_ORDER} beside it, with each image's "
                    "SPLIT/CLASS/FILE on the line of its number, counted from 0."
                )
            yield file, path.replace("\\", "/")


def _ending(path: str, depth: int) -> str:
    """The last parts of a path, with one spelling for each split and class."""
    *folders, file = PurePosixPath(path).parts[-depth:]
    return "/".join([*(SPLIT_NAMES.get(folder.lower(), squashed(folder)) for folder in folders), file])


def _read_annotation(file: Place) -> tuple[Any, list[tuple[str, float]]]:
    """An annotation's `img_path`, and each box's plain label and score."""
    text = read_text(file, "annotation")
    try:
        first, *boxes = json.loads(text)
        return first["img_path"], [(_plain(str(box["label"])), float(box["logit"])) for box in boxes]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(
            f"{file} is no annotation: a list of `img_path`, then each box's `label` and `logit`."
        ) from error


def _plain(text: str) -> str:
    """Text without case, punctuation, spaces or a first "a" or "an", all of which the authors' labels may change."""
    return re.sub(r"[\W_]", "", re.sub(r"^an? ", "", text.casefold()))
