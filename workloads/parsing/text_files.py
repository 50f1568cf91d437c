"""Reading the text files that people write."""

import logging
import re

from ftfy import guess_bytes

from cbm.errors import InputError
from search_spaces import limits
from workloads.storage import Place

log = logging.getLogger(__name__)


def read_bytes(path: Place, what: str, most_bytes: int = limits.TEXT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the {what} {path}: {getattr(error, 'strerror', error)}.") from error
    limits.within(len(data), most_bytes, "bytes", f"the {what} {path}")
    return data


def read_text(path: Place, what: str, most_bytes: int = limits.TEXT_BYTES) -> str:
    """A file's text, as ftfy decodes it, with any line ending turned into a newline."""
    try:
        text, encoding = guess_bytes(read_bytes(path, what, most_bytes))
    except UnicodeError as error:
        raise InputError(f"cannot read the {what} {path}: {error}.") from error
    if not encoding.startswith("utf"):
        log.warning("%s is read as %s. If that is wrong, save it as UTF-8.", path, encoding.removeprefix("sloppy-"))
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def without_running_numbers(lines: list[str]) -> list[str]:
    """Strip line numbers, as in `1 001.Black_footed_Albatross`, but only if they count up through every line."""
    found = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})(?:[.:)]?\s+|[,;]\s*)(.+)", line))]
    running = [int(match[1]) for match in found] in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    return [match[2] for match in found] if running else lines
