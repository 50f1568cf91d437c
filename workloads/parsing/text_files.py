"""Reading the text files that people write."""

import codecs
import re

from cbm.errors import InputError
from search_spaces.study_file import limits
from workloads.storage import Place

_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",  # It starts with UTF-16's mark, so it comes first.
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_REMEDY = 'Save it as UTF-8, which Excel calls "CSV UTF-8".'


def read_bytes(path: Place, what: str, most_bytes: int = limits.TEXT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the {what} {path}: {getattr(error, 'strerror', error)}.") from error
    limits.within(len(data), most_bytes, "bytes", f"the {what} {path}")
    return data


def read_text(path: Place, what: str, most_bytes: int = limits.TEXT_BYTES) -> str:
    return decoded(read_bytes(path, what, most_bytes), f"the {what} {path}")


def decoded(data: bytes, origin: str) -> str:
    """The text in UTF-8, or in the encoding that its byte order mark names. Every line ending becomes a newline."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "UTF-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        raise InputError(f"{origin} is not {encoding} text (line {line}: {error.reason}). {_REMEDY}") from error
    if "\0" in text:
        raise InputError(f"{origin} has the control character NUL, as UTF-16 with no byte order mark does. {_REMEDY}")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def without_running_numbers(lines: list[str]) -> list[str]:
    """Strip line numbers, as in `1 001.Black_footed_Albatross`, but only if they count up through every line."""
    found = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})(?:[.:)]?\s+|[,;]\s*)(.+)", line))]
    running = [int(match[1]) for match in found] in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    return [match[2] for match in found] if running else lines
