"""WebDataset shards: a sample is an image's original bytes, and JSON with its original path and class."""

import hashlib
import itertools
import json
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from workloads.storage import VERSIONS, Home, digest, named
from workloads.storage.checksums import parse_versioned


@dataclass(frozen=True)
class Sample:
    path: str
    """The image's name, which ends in the class and the original file name."""
    image: bytes
    class_name: str = ""


def shard_file(shard: str) -> str:
    return f"shards/{shard}.tar"


def sample_key(path: str, sha256: str) -> str:
    """A sample's key in its shard. It is a hash and not the file's name, since WebDataset ends a key at a dot."""
    return digest(path, sha256)


def shard_holds(shard: str, keys: Sequence[str]) -> bool:
    """Whether these are exactly the shard's samples, in order. Its name ends in their hash."""
    return shard.endswith(digest(VERSIONS["shard"], keys))


def write_shard(home: Home, samples: Sequence[Sample]) -> tuple[str, list[str]]:
    """Store the samples unless the same are stored already. Returns the shard and each image's SHA-256."""
    from webdataset import TarWriter

    hashes = [hashlib.sha256(sample.image).hexdigest() for sample in samples]
    keys = [sample_key(sample.path, sha256) for sample, sha256 in zip(samples, hashes, strict=True)]
    shard = named(str(PurePosixPath(samples[0].path).parent), VERSIONS["shard"], keys)
    if not home.exists(shard_file(shard)):
        with (
            home.at(shard_file(shard)).writing() as partial,
            partial.open("wb") as file,
            TarWriter(file, encoder=False, mtime=0) as writer,
        ):
            for sample, key in zip(samples, keys, strict=True):
                path = PurePosixPath(sample.path)
                facts = {"format": VERSIONS["shard"], "path": sample.path, "class": sample.class_name}
                writer.write(
                    {"__key__": key, path.suffix[1:].lower(): sample.image, "json": json.dumps(facts).encode()}
                )
    return shard, hashes


def read_shard(home: Home, shard: str) -> Iterator[tuple[str, Sample]]:
    """Stream a shard's keys and samples. Raises Damaged at the end unless they were exactly those packed."""
    name, keys = shard_file(shard), []
    try:
        opened = home.path(name).open("rb", buffering=2**22)
    except FileNotFoundError as error:
        raise home.damaged(name, "it is missing") from error
    with opened as file:
        try:
            for members in _samples_members(file):
                facts = parse_versioned(home.path(name), members["json"], "shard")
                path = facts["path"]
                image = members[PurePosixPath(path).suffix[1:].lower()]
                keys.append(sample_key(path, hashlib.sha256(image).hexdigest()))
                yield keys[-1], Sample(path, image, facts["class"])
        except (tarfile.TarError, KeyError, TypeError) as error:
            raise home.damaged(name, error.args[0]) from error
    # A tar that is cut at a header reads as a shorter one, without complaint.
    if not shard_holds(shard, keys):
        raise home.damaged(name, "its samples are not those that were packed")


def _samples_members(file: IO[bytes]) -> Iterator[dict[str, bytes]]:
    """Yield each sample's contents by extension."""
    # webdataset's own reader rewrites the arguments of any error that passes through it, such as one of S3.
    with tarfile.open(fileobj=file, mode="r|") as tar:
        for _, members in itertools.groupby(tar, lambda member: member.name.partition(".")[0]):
            yield {one.name.partition(".")[2]: content.read() for one in members if (content := tar.extractfile(one))}
