"""Reading other people's Parquet files, whose columns may hold whole images, as on the Hugging Face hub."""

import bisect
import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from cbm.errors import InputError
from search_spaces.study_file import limits
from workloads.storage import Place

_BATCH_ROWS = 64


def image_columns(path: Place) -> list[str]:
    """The columns that hold files: as bytes, or as Hugging Face's pairs of `bytes` and `path`."""
    with _opened(path) as file:
        return [field.name for field in file.schema_arrow if _holds_files(field.type)]


def plain_columns(path: Place) -> pa.Table:
    """The table without any image's bytes. A column of images has their paths, where the file keeps those."""
    with _opened(path) as file:
        images = {field.name: field.type for field in file.schema_arrow if _holds_files(field.type)}
        names = [name for name in file.schema_arrow.names if name not in images or "path" in _parts(images[name])]
        limits.within(file.metadata.num_rows * len(names), limits.TEXT_BYTES, "cells", path)
        groups = (file.metadata.row_group(number) for number in range(file.num_row_groups))
        chunks = (group.column(number) for group in groups for number in range(group.num_columns))
        size = sum(one.total_compressed_size for one in chunks if one.path_in_schema.partition(".")[0] not in images)
        limits.within(size, limits.TEXT_BYTES, "bytes besides its images", path)
        table = file.read([f"{name}.path" if name in images else name for name in names])
    columns = zip(table.column_names, table.columns, strict=True)
    return pa.table([own.flatten()[0] if name in images else own for name, own in columns], table.column_names)


def label_names(path: Place) -> dict[str, list[str]]:
    """The names that Hugging Face keeps in a file for the numbers of its columns, by column."""
    with _opened(path) as file:
        facts = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = facts.get("info", {}).get("features") or {}
        return {name: [*map(str, own["names"])] for name, own in features.items() if "names" in own}


def read_images(path: Place, column: str, rows: Sequence[int] | None = None) -> Iterator[bytes]:
    """Yield the bytes in these rows, or in all, and none for an empty cell. Ascending rows are read in one pass."""
    with _opened(path) as file:
        sizes = (file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))
        ends, start, stop = list(itertools.accumulate(sizes)), 0, 0
        batches, images = iter(()), pa.array([])
        for row in range(file.metadata.num_rows) if rows is None else rows:
            group = bisect.bisect_right(ends, row)
            first = ends[group - 1] if group else 0
            if row < start or stop <= first:
                batches, stop = file.iter_batches(_BATCH_ROWS, [group], [column], use_threads=False), first
            while row >= stop:
                images = next(batches).column(0)
                start, stop = stop, stop + len(images)
            image = images[row - start].as_py()
            yield (image["bytes"] if isinstance(image, dict) else image) or b""


@contextmanager
def _opened(path: Place) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as file:
            # With a buffer, a row group of many gigabytes is read a part at a time.
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise InputError(f"cannot read {path} as .parquet: {cause}.") from error


def _holds_files(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or "bytes" in _parts(kind)


def _parts(kind: pa.DataType) -> list[str]:
    return [field.name for field in kind] if pa.types.is_struct(kind) else []
