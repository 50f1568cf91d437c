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
    """Roughly, for an archive of images."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name


class Images(_Facts):
    layout: Literal["files", "cifar", "imagenet", "folder"]
    """Files that the split lists name; CIFAR's batches; folders by WordNet id; or only ever an ordinary folder."""
    get: str
    """Completes "Get ...": what to fetch by hand, and where."""
    archives: re.Pattern[str] | None = None
    """The names of the publisher's archives, and of any inside them."""
    mark: re.Pattern[str] | None = None
    """One such "folder/file" shows that a source is the publisher's. The source's own folder has an empty name."""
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
    """Images by split. Without `val`, validation is drawn from train."""
    images: Images
    published: Published | None = None

    @property
    def downloads(self) -> bool:
        """Whether the images come without the user's help."""
        return self.images.download is not None


@cache
def entries() -> dict[str, Entry]:
    """By name, in alphabetical order."""
    found = {file.name.removesuffix(".yaml"): file for file in (files(__package__) / "datasets").iterdir()}
    return {
        name: Entry(name=name, **yaml.safe_load(file.read_text(encoding="utf-8")))
        for name, file in sorted(found.items())
    }
