"""The image files under a folder, found in one way for datasets, pools and `predict`."""

import logging

from cbm.errors import listed
from workloads.images.decoding import EXTENSIONS, is_image
from workloads.parsing.file_trees import check_links, files_under
from workloads.storage import Place

log = logging.getLogger(__name__)


def images_under(root: Place) -> tuple[list[str], list[str]]:
    """The relative paths of the images at any depth, and of the other files. Refuses a broken link to a folder."""
    files = files_under(root)
    others = [file for file in files if not is_image(file)]
    check_links(root, others)
    return list(filter(is_image, files)), others


def warn_of_others(root: Place, others: list[str]) -> None:
    if others:
        log.warning("Left out, as not %s files: %s.", ", ".join(EXTENSIONS), listed([str(root / o) for o in others], 3))
