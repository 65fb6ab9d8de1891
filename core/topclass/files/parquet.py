"""Reads Parquet files whose vector is one column of lists or one column for each component."""

import datetime
import decimal
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from topclass.errors import InputError
from topclass.files.blocks import BLOCK_ROWS, BLOCK_VALUES, Block, ReadOptions, RowErrors, stack_vectors
from topclass.files.column_roles import (
    ColumnKind,
    assign_roles,
    decode_text,
    flatten_attributes,
    gather_attributes,
)
from topclass.files.datasets import parse_partition_values


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    with open_parquet(path) as file:
        yield from _read_batches(file, parse_partition_values(path), options)


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Open `path`, and raise InputError if reading it fails within the block."""
    with path.open("rb") as source:
        try:
            # Without a buffer size, Arrow holds a whole row group, which may be the whole file.
            yield pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
            raise InputError(f"it is not valid Parquet ({error!s:.200}); save or copy it again") from None


def _read_batches(
    file: pq.ParquetFile, partition_values: dict[str, Any], options: ReadOptions
) -> Iterator[Block]:
    if not file.metadata.num_rows:
        return
    names = file.schema_arrow.names
    types = file.schema_arrow.types
    kinds = [_infer_kind(type_) for type_ in types]
    # pandas stores its row index under this prefix.
    kinds = [
        "other" if name.startswith("__index_level_") else kind
        for name, kind in zip(names, kinds, strict=True)
    ]
    roles = assign_roles(names, kinds, options)
    for index in roles.vector:
        if kinds[index] == "other":
            raise InputError(f"the column {names[index]!r} holds {types[index]}; name columns of numbers")
    used_columns = {
        names[index] for index in (roles.id, *roles.vector, *roles.attributes) if index is not None
    }
    rows_read = 0
    for batch in iter_batches(file, sorted(used_columns)):
        row_count = batch.num_rows
        errors: RowErrors = {}
        if roles.has_list_column:
            lists = _unwrap_extension(batch[names[roles.vector[0]]])
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            row_numbers = range(rows_read, rows_read + row_count)
            vectors, errors = stack_vectors(
                _to_numpy(lists.flatten()), lengths, "row", row_numbers, options.width
            )
        else:
            vectors = np.stack([_to_numpy(batch[names[index]]) for index in roles.vector]).T
        attributes = convert_attributes(batch, [names[index] for index in roles.attributes], options)
        if partition_values:
            attributes = [partition_values | row for row in attributes or [{}] * row_count]
        ids = None if roles.id is None else convert_column(batch, names[roles.id], options)
        yield Block(vectors, ids, attributes, errors=errors, vector_columns=roles.vector_names)
        rows_read += row_count


def iter_batches(file: pq.ParquetFile, column_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Yield these columns in non-empty batches of bounded size."""
    batches = file.iter_batches(_choose_batch_size(file.metadata), columns=column_names, use_threads=False)
    return (batch for batch in batches if batch.num_rows)


def convert_attributes(
    batch: pa.RecordBatch, column_names: Sequence[str], options: ReadOptions
) -> list[dict[str, Any]] | None:
    """Return the attributes of each row, or None if `column_names` is empty."""
    attributes = gather_attributes({name: convert_column(batch, name, options) for name in column_names})
    return attributes and [flatten_attributes(row) for row in attributes]


def _choose_batch_size(metadata: pq.FileMetaData) -> int:
    batch_size = BLOCK_ROWS
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        value_count = sum(group.column(index).num_values for index in range(group.num_columns))
        if group.num_rows:
            batch_size = min(
                batch_size, BLOCK_VALUES * group.num_rows // max(value_count, group.total_byte_size // 8, 1)
            )
    return max(batch_size, 1)


def _infer_kind(type_: pa.DataType) -> ColumnKind:
    type_ = getattr(type_, "storage_type", type_)
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return "number"
    is_list = isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return "list" if is_list and _infer_kind(type_.value_type) == "number" else "other"


def _unwrap_extension(column: pa.Array) -> pa.Array:
    return getattr(column, "storage", column)


def _to_numpy(column: pa.Array) -> np.ndarray:
    """Convert a numeric column. A null becomes NaN, which validation rejects with its row number."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    return column.to_numpy(zero_copy_only=False)


def convert_column(batch: pa.RecordBatch, name: str, options: ReadOptions) -> list[Any]:
    """Return the column `name` as JSON values. Binary data that is not text becomes None."""
    column = batch[name]
    if pa.types.is_timestamp(column.type):  # Python's dates stop at microseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.to_pylist()
    source = f"the column {name!r:.40}"
    return [_to_json_value(value, source, options) for value in column.to_pylist(maps_as_pydicts="strict")]


def _to_json_value(value: Any, source: str, options: ReadOptions) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, uuid.UUID | datetime.timedelta):
        return str(value)
    if isinstance(value, bytes):  # older writers store text as binary
        return decode_text(value, source, options)
    if isinstance(value, dict):
        items = ((name, _to_json_value(item, source, options)) for name, item in value.items())
        return {name: item for name, item in items if item is not None}
    return [_to_json_value(item, source, options) for item in value] if isinstance(value, list) else value
