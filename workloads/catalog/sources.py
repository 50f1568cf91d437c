"""Where a catalog dataset's images are, and bringing them into a folder. Nothing here needs a published file."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from cbm.errors import InputError
from workloads.catalog import cifar
from workloads.catalog.archives import unpack
from workloads.catalog.downloads import download, remove_download
from workloads.catalog.schema import Entry, Remote
from workloads.parsing.file_trees import walk
from workloads.sources.image_folders import has_split_folders
from workloads.storage import VERSIONS, Home, Place, named, storage

Progress = Callable[[str, int, str], AbstractContextManager[Callable[[int], None]]]
"""Shows a progress bar with a title, a total and a unit, and yields the function that advances it."""


@dataclass(frozen=True)
class Source:
    """Where a catalog dataset's images come from: a folder, some archives, or a download."""

    entry: Entry
    folder: Place | None = None
    archives: tuple[Place, ...] = ()
    download: Remote | None = None
    ordinary: bool = False
    """Whether it is an image folder with classes and splits of its own, and not the publisher's layout."""

    @property
    def copy(self) -> str | None:
        """The name in the home of the unpacked or converted images, or None if the source is read in place."""
        if self.folder and (self.ordinary or self.entry.images.layout != "cifar"):
            return None
        if self.download:
            return f"sources/{named(self.entry.name, VERSIONS['source'], self.download.checksum)}"
        states = [(str(path), storage(path).state()) for path in self.archives or _marks(self.entry, self.folder)]
        return f"sources/{named(self.entry.name, VERSIONS['source'], states)}"

    def is_ready(self, home: Home) -> bool:
        return self.copy is None or home.local.exists(self.copy)


def by_hand(entry: Entry) -> str:
    return f"Get {entry.images.get}, and give the archive or its folder with --set datasets.{entry.name}.source=PATH"


def locate(entry: Entry, given: Place | None) -> Source:
    """Tell the publisher's layout from an ordinary image folder, by names alone."""
    images = entry.images
    if given is None:
        if images.download is None:
            raise InputError(f"{entry.title} does not download. {by_hand(entry)}.")
        return Source(entry, download=images.download)
    if given.is_file():
        return Source(entry, archives=(given,), ordinary=images.layout == "folder")
    if not given.is_dir():
        raise InputError(f"{given} is not a folder or an archive. {by_hand(entry)}.")
    # ImageNet is the only one whose publisher's images come in split folders.
    if images.archives and (images.layout == "imagenet" or not has_split_folders(given)):
        if any(_marks(entry, given)):
            return Source(entry, folder=given)
        if archives := [given / name for name in next(walk(given))[1] if images.archives.fullmatch(name)]:
            return Source(entry, archives=tuple(archives))
    return Source(entry, folder=given, ordinary=True)


def _marks(entry: Entry, root: Place | None) -> Iterator[Place]:
    """The files that are named and placed as the publisher's are."""
    assert root and entry.images.mark
    for folder, names in walk(root):
        last = Path(folder).name
        found = (root / folder / name for name in names if entry.images.mark.fullmatch(f"{last}/{name}"))
        yield from (file for file in found if file.is_file())


def image_folder(home: Home, source: Source, progress: Progress) -> Place:
    """The folder of a source's images, after downloading and unpacking whatever the home lacks."""
    name, home = source.copy, home.local
    if name is None:
        assert source.folder
        return source.folder
    if not home.exists(name):
        # A second run waits for the first one's download.
        with home.at(f"sources/.{source.entry.name}.lock").lock():
            if not home.exists(name):
                remote = source.download
                archives = (download(home, remote, by_hand(source.entry)),) if remote else source.archives
                with home.at(name).writing_folder() as folder:
                    _fill(home, source, archives, folder, progress)
    if source.download:
        remove_download(home, source.download)
    return home.path(name)


def _fill(home: Home, source: Source, archives: tuple[Place, ...], folder: Path, progress: Progress) -> None:
    entry = source.entry

    def unpack_all(into: Path) -> None:
        for archive in archives:
            with progress(f"Unpacking {archive.name}", storage(archive).state().size, "bytes") as advance:
                unpack(archive, into, entry.images.archives, advance)

    if entry.images.layout != "cifar":
        unpack_all(folder)
        return
    with home.scratch("unpack") as scratch:
        home.on_disk(scratch).mkdir(parents=True)
        unpack_all(home.on_disk(scratch))
        with progress(f"Converting {entry.name}", sum(entry.sizes.values()), "images") as advance:
            cifar.write_images(entry.name, source.folder or home.on_disk(scratch), folder, advance)
