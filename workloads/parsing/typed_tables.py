"""The rows of Parquet, JSON Lines and .xlsx files, as the text that a CSV of them would hold."""

import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cbm.errors import InputError, listed
from search_spaces.study_file import limits
from workloads.parsing.parquet_files import plain_columns
from workloads.parsing.text_files import read_bytes, read_text
from workloads.storage import Place

_Rows = list[tuple[int, Sequence[Any]]]


def typed_rows(path: Place, kind: str, what: str) -> list[tuple[int, list[str]]]:
    """Each row's number and cells, the header first. `kind` is a key of `READERS`."""
    try:
        return [(line, [as_cell(value) for value in values]) for line, values in READERS[kind](path, what)]
    except InputError:
        raise
    except Exception as error:  # Each library raises many kinds.
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"cannot read the {what} {path} as .{kind}: {cause}.") from error


def as_cell(value: Any) -> str:
    """A value as the text that a CSV would hold. A list gets a line for each item."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(as_cell, value)))
    if isinstance(value, dict):
        return json.dumps({key: as_cell(own) for key, own in value.items()}, ensure_ascii=False)
    if isinstance(value, bytes):
        raise ValueError("it holds bytes. Save images as files, and give their paths as text")
    return "" if value is None or value != value else str(value).strip()


def _of_parquet(path: Place, what: str) -> _Rows:
    table = plain_columns(path)
    # pandas stores an unnamed index last. In its CSV that comes first, under no name.
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    columns = sorted(zip(names, table.columns, strict=True), key=lambda pair: bool(pair[0]))
    return list(enumerate(zip(*([name, *own.to_pylist()] for name, own in columns), strict=True)))


def _of_json_lines(path: Place, what: str) -> _Rows:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError(f"line {line} has a key twice")
        return record

    parse = json.JSONDecoder(object_pairs_hook=unique, parse_int=str, parse_float=str).decode
    records: dict[int, Any] = {}
    for line, text in enumerate(read_text(path, what).split("\n"), 1):
        try:
            records |= {line: parse(text)} if text.strip() else {}
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {line}: not JSON ({error.msg}). Give each row one line.") from error
    if odd := [line for line, record in records.items() if not isinstance(record, dict)]:
        raise InputError(f'{path}, line {odd[0]}: not an object. Write each row as {{"column": value, ...}}.')
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    limits.within(len(header) * len(records), limits.TEXT_BYTES, "cells", path)
    return [(0, header), *((line, [record.get(key) for key in header]) for line, record in records.items())]


def _of_workbook(path: Place, what: str) -> _Rows:
    from openpyxl import load_workbook

    def filled(sheet: Any) -> _Rows:
        sheet.reset_dimensions()  # Some programs state a wrong size, at which reading would stop.
        rows: Iterable[Sequence[Any]] = sheet.iter_rows(values_only=True)
        return [(line, values) for line, values in enumerate(rows, 1) if any(map(as_cell, values))]

    data = io.BytesIO(read_bytes(path, what))
    limits.within(sum(part.file_size for part in zipfile.ZipFile(data).infolist()), limits.MEMBER_BYTES, "bytes", path)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of styles and extensions that it drops.
        book = load_workbook(data, read_only=True, data_only=True)
        sheets = {own.title: rows for own in book.worksheets if own.sheet_state == "visible" and (rows := filled(own))}
    if len(sheets) > 1:
        raise InputError(f"{path} has the sheets {listed(list(sheets))}. Hide or remove all but the {what}.")
    return next(iter(sheets.values()), [])


READERS: dict[str, Callable[[Place, str], _Rows]] = {
    "parquet": _of_parquet,
    "jsonl": _of_json_lines,
    "ndjson": _of_json_lines,
    "xlsx": _of_workbook,
}
"""The reader for each suffix."""
