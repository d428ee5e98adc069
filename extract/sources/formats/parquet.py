"""Parquet tables, with the class names that Hugging Face's datasets keep in them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mintood.extract.sources.formats.records import Record, from_records
from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, first_line, format_list
from mintood.runtime.limits import check_limit
from mintood.runtime.tables import Table, check_size
from mintood.runtime.text import DIVIDE

ROWS_PER_BATCH = 256
MAX_VALUES_IN_A_CELL = 100
"""A longer list is an embedding or a waveform."""


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            reader = pyarrow.parquet.ParquetFile(file)
            check_size(path, reader.metadata.num_rows, reader.metadata.num_columns)
            columns, bulky = _choose_columns(path, reader)
            notes = [f"columns not read: {format_list(bulky)}"] if bulky else []
            table = from_records(path, enumerate(_records(path, reader, columns), 1), notes)
    except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
        raise MintoodError(
            f"{path} is not Parquet, or is damaged ({first_line(error)}). Write or copy it again."
        ) from error
    return replace(table, embeds_media=any(name.endswith((".bytes", ".array")) for name in bulky))


def _choose_columns(path: Path, reader: Any) -> tuple[list[str], list[str]]:
    """The columns to read, and those that are left out for holding bytes or long lists."""
    metadata, columns, bulky, size = reader.metadata, [], [], 0
    for index, column in enumerate(reader.schema):
        chunks = [metadata.row_group(n).column(index) for n in range(metadata.num_row_groups)]
        is_binary = column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"
        name = column.path.partition(".list.")[0]
        if (
            is_binary
            or sum(c.num_values for c in chunks) > MAX_VALUES_IN_A_CELL * metadata.num_rows
        ):
            is_empty = all(c.statistics and c.statistics.null_count == c.num_values for c in chunks)
            bulky += [] if is_empty else [name]
        else:
            columns.append(column.path)
            size += sum(chunk.total_uncompressed_size for chunk in chunks)
    check_limit(path, size, limits.MAX_FILE_BYTES, "bytes unpacked", DIVIDE)
    return columns, bulky


def _records(path: Path, reader: Any, columns: list[str]) -> Iterator[Record]:
    classes, size = _class_names(reader.schema_arrow.metadata or {}), 0
    for batch in reader.iter_batches(ROWS_PER_BATCH, columns=columns):
        # A value that is stored once can fill every row.
        check_limit(
            path, size := size + batch.nbytes, limits.MAX_FILE_BYTES, "bytes unpacked", DIVIDE
        )
        for record in batch.to_pylist():
            yield record | {
                k: classes[k].get(record[k]) for k in classes if type(record.get(k)) is int
            }


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """For each `ClassLabel` column, its names by number. -1 has none."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            name: dict(enumerate(feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}
