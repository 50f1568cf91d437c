"""Applying the published split lists to a publisher's files, by original file name."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from cbm.errors import InputError, listed
from workloads.datasets.listings import ListedImage
from workloads.storage import Place

Lists = Mapping[str, Mapping[str, Sequence[str]]]
"""The published image names, by split and then by class."""


def place(root: Place, lists: Lists, find: Callable[[str, str, str], str | None]) -> Iterator[ListedImage]:
    """Yield each listed image, then raise if any is missing. `find` maps (split, class, listed name) to a file."""
    missing, total = [], 0
    for split in ("train", "val", "test"):
        for class_name, names in sorted(lists.get(split, {}).items()):
            total += len(names)
            for name in sorted(names):
                # Aircraft's and Flowers' lists leave out the extension.
                name = name if "." in name.rpartition("/")[2] else f"{name}.jpg"
                if file := find(split, class_name, name):
                    yield ListedImage(split, class_name, f"{split}/{class_name}/{name.rpartition('/')[2]}", file)
                else:
                    missing.append(name)
    if missing:
        raise Incomplete(f"{root} lacks {len(missing):,} of {total:,} listed images: {listed(missing, 3)}.")


class Incomplete(InputError):
    """A source that has only part of its dataset. The caller adds the remedy."""
