"""What the catalog records of a dataset. Each file in `datasets/` is one entry."""

import re
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field


class _Facts(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Remote(_Facts):
    """A file to download."""

    url: str
    checksum: str = Field(pattern=r"^(md5|sha256):[0-9a-f]+$")
    megabytes: int | None = None
    """The approximate size, given for an archive of images."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name


class Images(_Facts):
    layout: Literal["files", "cifar", "imagenet", "folder"]
    """How the images come: as files that split lists name, CIFAR's batches, WordNet folders or an ordinary folder."""
    get: str
    """What to fetch by hand and where, worded to follow "Get "."""
    archives: re.Pattern[str] | None = None
    """The names of the publisher's archives, and of any inside them."""
    mark: re.Pattern[str] | None = None
    """A "folder/file" pattern. One match shows that a source is the publisher's. The top folder has an empty name."""
    download: Remote | None = None


class PublishedFile(_Facts):
    path: str
    sha256: str


class Published(_Facts):
    """The files of the PS-CBM authors' repository. Its split lists are LaBo's."""

    repository: str
    commit: str
    bank: PublishedFile
    class_list: PublishedFile
    aliases: dict[str, str] = {}
    """The true name of each class that the class list misspells."""
    splits: dict[Literal["train", "val", "test"], PublishedFile]

    def remote(self, file: PublishedFile) -> Remote:
        url = f"https://raw.githubusercontent.com/{self.repository}/{self.commit}/{file.path}"
        return Remote(url=url, checksum=f"sha256:{file.sha256}")


class Entry(_Facts):
    name: str
    title: str
    credit: str
    classes: int
    sizes: dict[Literal["train", "val", "test"], int]
    """The number of images in each split. Without `val`, validation is drawn from train."""
    images: Images
    published: Published | None = None

    @property
    def downloads(self) -> bool:
        """Whether the images come without the user's help."""
        return self.images.download is not None


@cache
def entries() -> dict[str, Entry]:
    """The catalog's entries by name, in alphabetical order."""
    found = {file.name.removesuffix(".yaml"): file for file in (files(__package__) / "datasets").iterdir()}
    return {
        name: Entry(name=name, **yaml.safe_load(file.read_text(encoding="utf-8")))
        for name, file in sorted(found.items())
    }
