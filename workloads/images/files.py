"""The image files under a folder, found in one way for datasets, pools and `predict`."""

from cbm.errors import listed
from workloads.images.decoding import is_image
from workloads.parsing.file_trees import check_links, files_under
from workloads.storage import Place


def images_under(root: Place) -> tuple[list[str], list[str]]:
    """The relative paths of the images at any depth, and of the other files. Refuses a broken link to a folder."""
    files = files_under(root)
    others = [file for file in files if not is_image(file)]
    check_links(root, others)
    return list(filter(is_image, files)), others


def skipped_notes(others: list[str]) -> tuple[str, ...]:
    """A sentence that names the files that are not images, if there are any."""
    if not others:
        return ()
    return (f"Files that were skipped, since their format is not read: {len(others):,} ({listed(others, 3)}).",)
