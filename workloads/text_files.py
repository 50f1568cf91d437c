"""Reading the text files that people write."""

import codecs

from cbm.errors import InputError
from workloads.places import Place


def read_text(path: Place, what: str) -> str:
    """Decode UTF-8, or UTF-16 where the file says so, with any line ending turned into a newline."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}.") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"the {what} {path} is not UTF-8 text (line {line}). Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"the {what} {path} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Place, what: str) -> list[str]:
    return [line.strip() for line in read_text(path, what).split("\n") if line.strip()]
