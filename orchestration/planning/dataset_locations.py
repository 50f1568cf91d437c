"""Where each of a study's datasets gets its images and its bank. Deciding that downloads and writes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cbm.banks import Bank
from cbm.errors import Damaged, InputError, Warn, listed, suggestion
from orchestration.progress import progress
from search_spaces.study_file.sections import Generation
from search_spaces.study_file.study import Study
from workloads import builtin, catalog
from workloads.banks.formats import Numbered, read_bank_file
from workloads.banks.joining import read_bank
from workloads.catalog.listings import list_source
from workloads.catalog.published import fetch, stored_file
from workloads.catalog.schema import Published, PublishedFile
from workloads.catalog.sources import Source, by_hand, locate
from workloads.datasets.listings import Listing
from workloads.parsing.documents import is_table, read_table
from workloads.sources.hints import Hints
from workloads.sources.image_sources import is_no_archive, list_given
from workloads.storage import Home, Place, place, source
from workloads.trials.inputs import requires_bank


def _later(warning: str) -> None:
    """Drop a warning from an early look at a bank. It comes again when the bank is read for the plan's cells."""


class Size(NamedTuple):
    classes: int
    images: int


@dataclass(frozen=True)
class DatasetLocation:
    name: str
    images: Source | Place | None
    """The source of a dataset of the catalog, the path of any other dataset, or None for a built-in one."""
    bank: Published | Generation | Place | None
    class_list: Place | None
    image_root: Place | None = None
    """Where a table's images are, if not beside it."""
    label_names: Place | None = None
    hints: Hints = field(default_factory=Hints)

    def _labels(self) -> Place | None:
        """The file that names the source's numbered labels, if any."""
        if self.label_names or not (self.class_list and isinstance(self.bank, Place)):
            return self.label_names or self.class_list
        try:
            read_bank_file(self.bank, warn=_later)
        except Numbered:
            return None  # The list is the bank's. If it named the source's numbers too, they would join by position.
        except InputError:
            pass  # Reading the bank for the dataset's classes reports what is still wrong.
        return self.class_list

    def missing_files(self, home: Home) -> list[tuple[Published, PublishedFile]]:
        """The published banks and lists that the dataset needs and the home lacks."""
        needed: list[tuple[Published, PublishedFile]] = []
        if isinstance(self.bank, Published):
            needed += [(self.bank, file) for file in (self.bank.bank, self.bank.class_list)]
        if published := self.published_split:
            needed += [(published, file) for file in (published.class_list, *published.splits.values())]
        by_name = {stored_file(file): (owner, file) for owner, file in needed}
        return [wanted for name, wanted in by_name.items() if not home.local.exists(name)]

    def missing_images(self, home: Home) -> Source | None:
        """Its source, if that is still to be downloaded, unpacked or converted."""
        return self.images if isinstance(self.images, Source) and not self.images.is_ready(home) else None

    @property
    def published_split(self) -> Published | None:
        return self.images.entry.published if isinstance(self.images, Source) and not self.images.ordinary else None

    def is_ready(self, home: Home) -> bool:
        """Whether it can be read with nothing downloaded or unpacked."""
        return not self.missing_files(home) and not self.missing_images(home)

    def size(self, home: Home) -> Size:
        """Its size, found without any download. A bank of the user's is checked too, as far as it can be by then."""
        known: tuple[str, ...] = ()
        if isinstance(self.images, Source) and (self.missing_images(home) or not self.images.ordinary):
            size = Size(self.images.entry.classes, sum(self.images.entry.sizes.values()))
        else:
            listing, _ = self.listing(home)
            known, size = listing.classes, Size(len(listing.classes), len(listing.paths))
        if isinstance(self.bank, Place):
            with naming_key(self.name, "concepts"):
                if is_table(self.bank) and not known:
                    read_table(self.bank, "concept bank")  # Only the classes' names tell its rows from its columns.
                else:
                    read_bank_file(self.bank, self.class_list, known, _later)
        return size

    def fetch_files(self, home: Home) -> None:
        with naming_key(self.name):
            for published, file in self.missing_files(home):
                fetch(home, published, file)

    def listing(self, home: Home) -> tuple[Listing, str | None]:
        """List the dataset's images. For a dataset of the catalog, also say which split they have."""
        with naming_key(self.name, "source"):
            if isinstance(self.images, Source):
                return list_source(home, self.images, progress, self.hints)
            given = self.images or builtin.source_folder(home, self.name)
            return list_given(home, given, self._labels(), self.image_root, hints=self.hints), None

    def read_bank(
        self, home: Home, classes: Sequence[str], warn: Warn = _later
    ) -> tuple[Bank, str] | tuple[None, None]:
        """Read the bank for these classes, and return it with its file's name. A generated or absent one is None."""
        if self.bank is None or isinstance(self.bank, Generation):
            return None, None
        published = entry.published if (entry := catalog.entries().get(self.name)) else None
        with naming_key(self.name, "concepts"):
            if isinstance(self.bank, Place):
                path, class_list, remedy = self.bank, self.class_list, None
            else:
                path, class_list = (fetch(home, self.bank, file) for file in (self.bank.bank, self.bank.class_list))
                remedy = "Name the folders as the published bank does, or give a bank as `concepts`."
            aliases = published.aliases if published else None
            return read_bank(path, classes, class_list, aliases, remedy, warn), path.name


def _check_sources(study: Study) -> None:
    """Refuse datasets that lack a source. All are named at once, since each may take a day to get."""
    known, faults = catalog.entries(), []
    for name, dataset in study.datasets.items():
        if dataset.source or name in builtin.NAMES:
            continue
        if name not in known:
            hint = suggestion(name, [*known, *builtin.NAMES])
            faults.append(
                f"datasets.{name}.source is missing, and no dataset of that name is in the catalog or built in. "
                f"{hint} Or give the folder of its images."
            )
        elif not known[name].downloads:
            faults.append(f"datasets.{name}.source is missing. {by_hand(known[name])}.")
    if faults:
        raise InputError(" ".join(faults))


def locate_dataset(study: Study, name: str) -> DatasetLocation:
    """Decide where a dataset's images and bank come from.

    A dataset of the catalog with no `concepts` gets the published bank if a row needs one, or if its images are the
    publisher's. What the home holds plays no part, so a study means the same on every machine.
    """
    dataset, entry = study.datasets[name], catalog.entries().get(name)
    rows_with_bank = [row.name for row in study.rows(name) if requires_bank(row.definition, bool(dataset.words))]
    concepts = place(dataset.concepts) if isinstance(dataset.concepts, str) else dataset.concepts
    class_list = place(dataset.classes) if dataset.classes else None
    given = source(dataset.source) if dataset.source else None
    if given is None:
        _check_sources(study)
    images: Source | Place | None = given
    bank: Published | Generation | Place | None = concepts
    if entry:
        with naming_key(name, "source"):
            images = given if given and is_no_archive(given) else locate(entry, given)
        if concepts is None and (rows_with_bank or (isinstance(images, Source) and not images.ordinary)):
            bank = entry.published
    elif given is None:
        bank = concepts or builtin.bank_path(name)
    if rows_with_bank and bank is None:
        cause = f", and none is published for {entry.title}" if entry else ""
        raise InputError(
            f"datasets.{name}.concepts is missing{cause}. Give a concept bank for {listed(rows_with_bank)}, "
            "or have one generated."
        )
    if class_list and isinstance(bank, Published) and isinstance(images, Source):
        # A list in another order would hand each class another's concepts.
        raise InputError(
            f"datasets.{name}.classes is given without `concepts`, but the published bank has its own class list. "
            "Remove it, or give the bank that it belongs to."
        )
    hints = Hints(dataset.columns, dataset.splits, dataset.class_folders)
    if isinstance(images, Source) and not images.ordinary and hints != Hints():
        raise InputError(
            f"datasets.{name}: `class_folders`, `columns` and `splits` do not apply to {images.entry.title} as the "
            "catalog reads it. Remove them, or give a table as `source`."
        )
    root, labels = (source(path) if path else None for path in (dataset.images, dataset.label_names))
    return DatasetLocation(name, images, bank, class_list, root, labels, hints)


def naming_key(name: str, key: str | None = None) -> AbstractContextManager[None]:
    return prefixed(f"datasets.{name}.{key}" if key else f"datasets.{name}")


@contextmanager
def prefixed(where: str) -> Iterator[None]:
    """Put `where`, such as a key of the study file, before the message of an InputError."""
    try:
        yield
    except Damaged:
        raise
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
