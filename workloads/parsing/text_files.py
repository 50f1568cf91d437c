"""Reading the text files that people write."""

import logging
import re

from ftfy import guess_bytes

from cbm.errors import InputError
from search_spaces import limits
from workloads.storage.places import Place

log = logging.getLogger(__name__)


def read_text(path: Place, what: str, most_bytes: int = limits.TEXT_BYTES) -> str:
    """UTF-8, UTF-16 or Windows-1252, with any line ending turned into a newline."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
        limits.within(len(data), most_bytes, "bytes", f"the {what} {path}")
        text, encoding = guess_bytes(data)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        text, encoding = "\0", "utf-16"
    guessed = not encoding.startswith("utf")
    # Western text has an accent here and there. A run of them is another script's code page, or UTF-8 that is mixed in.
    if "\0" in text or (guessed and re.search(r"[^\0-\x7f]{4}|[ÂÃ][^\0-\x7f]|â€", text)):
        raise InputError(f"the {what} {path} is not UTF-8 text. Save it as UTF-8.")
    if guessed:
        sample = re.findall(r"\S*[^\0-\x7f]\S*", text)[0]
        log.warning(
            "%s is not UTF-8, and is read as %s, which gives %r.", path, encoding.removeprefix("sloppy-"), sample
        )
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def read_lines(path: Place, what: str) -> list[str]:
    return lines_of(read_text(path, what))


def without_running_numbers(lines: list[str]) -> list[str]:
    """As in `1 001.Black_footed_Albatross`. A number is a running one only if every line has the next."""
    found = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})(?:[.:)]?\s+|[,;]\s*)(.+)", line))]
    running = [int(match[1]) for match in found] in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    return [match[2] for match in found] if running else lines
