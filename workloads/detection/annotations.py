"""The annotation files of VLG-CBM's authors, in place of a detector: one JSON list of boxes for each image."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import torch

from cbm.errors import InputError
from workloads.datasets.listings import SPLIT_NAMES, Listing
from workloads.datasets.manifests import Manifest
from workloads.datasets.shards import sample_key
from workloads.detection.info import KIND, Detection, Detector
from workloads.features.encoding import EncodeJob
from workloads.features.store import write_features
from workloads.parsing.class_names import squashed
from workloads.parsing.file_trees import walk
from workloads.parsing.text_files import lines_of, read_text
from workloads.storage import Home, Place, digest, source, storage
from workloads.storage.home import READERS
from workloads.storage.places import reading

PREFIX = "annotations:"
_ORDER = "images.txt"
_Annotated = dict[str, list[tuple[tuple[str, ...], Place]]]


def annotation_folder(home: Home, name: str) -> Detector:
    """Identify a folder of annotations by its contents, so that a copy or a touched file keeps its stored boxes.

    Earlier versions hashed the files' sizes and times. In a home that may hold boxes under that hash, it stays the
    fingerprint of the contents that it is first seen with.
    """
    root = source(name.removeprefix(PREFIX))
    files = [folder + file for folder, names in walk(root) for file in names if file.endswith((".json", _ORDER))]
    if not files:
        raise InputError(f"{root} holds no annotation file.")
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
    files, own = _files_by_name(root), (_ending(PurePosixPath(path).parts) for path in listing.paths)
    endings = Counter(ending for parts in own for ending in {parts[-1:], parts[-2:], parts})
    home.write(_note_file(detection.detector.fingerprint), detection.detector)
    for job in jobs:
        assert job.shard is not None
        place, offsets = manifest.shards.index(job.shard), job.offsets.get(KIND)
        rows = range(manifest.starts[place], manifest.starts[place + 1])
        scores_NW = torch.zeros(job.images, *info.shapes[KIND])
        for scores_W, row in zip(scores_NW, rows if offsets is None else (rows[o] for o in offsets), strict=True):
            concepts = list(map(_plain, detection.prompts[listing.classes[listing.labels[row]]][1:]))
            file = _file_of(root, listing.paths[row], files, endings)
            for label, score in _read_annotation(file)[1]:
                scores_W[: len(concepts)].clamp_(min=score * torch.tensor([label == concept for concept in concepts]))
        keys = [sample_key(listing.paths[row], manifest.hashes[row]) for row in rows]
        write_features(home, info, KIND, job.shard, keys, scores_NW.half(), offsets)


def _files_by_name(root: Place) -> _Annotated:
    """The annotation files by image file name, each with the end of the path of the image that it annotates."""
    found = defaultdict(list)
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
            parts = PurePosixPath(path.replace("\\", "/")).parts
            found[parts[-1]].append((_ending(parts), file))
    return found


def _file_of(root: Place, path: str, files: _Annotated, endings: Counter[tuple[str, ...]]) -> Place:
    """Find an image's annotation file by file name and class, and by split too if another image shares both."""
    wanted = _ending(PurePosixPath(path).parts)
    found = [(parts, file) for parts, file in files.get(wanted[-1], []) if parts[-2:] in (wanted[-2:], wanted[-1:])]
    for depth in (1, 2, 3):
        same = [file for parts, file in found if parts[-depth:] == wanted[-depth:]]
        if len(same) == endings[wanted[-depth:]] == 1:
            return same[0]
    raise InputError(f"{root} has no annotation that is surely of {path!r}. Name each as SPLIT/CLASS/FILE.")


def _ending(parts: Sequence[str]) -> tuple[str, ...]:
    return (*(SPLIT_NAMES.get(part.lower(), squashed(part)) for part in parts[-3:-1]), parts[-1])


def _read_annotation(file: Place) -> tuple[Any, list[tuple[str, float]]]:
    """An annotation's `img_path`, and each box's plain label and score."""
    try:
        first, *boxes = json.loads(read_text(file, "annotation"))
        return first["img_path"], [(_plain(str(box["label"])), float(box["logit"])) for box in boxes]
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(
            f"{file} is no annotation: a list of `img_path`, then each box's `label` and `logit`."
        ) from error


def _plain(text: str) -> str:
    """Text without case, punctuation, spaces or a first "a" or "an", all of which the authors' labels may change."""
    return re.sub(r"[\W_]", "", re.sub(r"^an? ", "", text.casefold()))
