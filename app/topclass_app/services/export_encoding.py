"""Encodes the pages of an export as CSV, JSON Lines or Parquet, in bounded memory.

A table needs its columns before its first row. They are chosen from the first `limits.MAX_K` rows. If more
rows may follow, a last column holds, as JSON, any attribute that does not fit them.
"""

import io
import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from topclass import limits
from topclass.data.csv_cells import format_csv_rows
from topclass.query.results import Result

type _Record = dict[str, Any]

_OVERFLOW_COLUMN = "other_attributes"


async def encode_export(
    pages: AsyncIterator[Result], output_format: str, include: Any = (), page_fields: Sequence[str] = ()
) -> AsyncIterator[bytes]:
    """Yield the chunks of a file with the rows of `pages`. The first chunk follows the first rows.

    Args:
        pages: The results to encode.
        output_format: "csv", "jsonl" or "parquet".
        include: The attributes that the pages have: True for all, or their names.
        page_fields: The names of list attributes of each page, which become columns after the score.
    """
    batches = _iter_record_batches(pages, page_fields)
    if output_format == "jsonl":
        async for batch in batches:
            yield "".join(json.dumps(record) + "\n" for record in batch).encode()
        return
    first_batch: list[_Record] = await anext(batches, [])
    names = (
        [name for record in first_batch for name in record.get("attributes", ())]
        if include is True
        else include
    )
    layout = _Layout(
        fields=["id", "score", *page_fields],
        attribute_names=list(dict.fromkeys(names)),
        has_overflow_column=len(first_batch) >= limits.MAX_K
        and (include is True or (output_format == "parquet" and bool(include))),
    )
    encoder = _CsvEncoder(layout) if output_format == "csv" else _ParquetEncoder(layout, first_batch)
    yield encoder.encode_batch(first_batch)
    async for batch in batches:
        yield encoder.encode_batch(batch)
    yield encoder.finish_file()


async def _iter_record_batches(
    pages: AsyncIterator[Result], page_fields: Sequence[str]
) -> AsyncIterator[list[_Record]]:
    """Yield the rows of `pages` in batches. Only the last can have fewer than `limits.MAX_K`."""
    batch: list[_Record] = []
    async for page in pages:
        for index, record in enumerate(page.to_json()["results"]):
            batch.append(record | {name: getattr(page, name)[index] for name in page_fields})
        if len(batch) >= limits.MAX_K:
            yield batch
            batch = []
    if batch:
        yield batch


@dataclass(frozen=True, kw_only=True)
class _Layout:
    """The columns of a table."""

    fields: list[str]
    attribute_names: list[str]
    has_overflow_column: bool

    def get_headers(self) -> list[str]:
        reserved_names = {*self.fields, _OVERFLOW_COLUMN}
        headers = [f"attributes.{name}" if name in reserved_names else name for name in self.attribute_names]
        return [*self.fields, *headers, *([_OVERFLOW_COLUMN] if self.has_overflow_column else [])]

    def get_cells(self, record: _Record, column_values: dict[str, Any]) -> list[Any]:
        """Return the row for `record`. Its attributes that are not in `column_values` overflow."""
        cells = [*(record[name] for name in self.fields), *map(column_values.get, self.attribute_names)]
        if self.has_overflow_column:
            overflow = {
                name: value for name, value in record["attributes"].items() if name not in column_values
            }
            cells.append(json.dumps(overflow, ensure_ascii=False) if overflow else None)
        return cells


class _CsvEncoder:
    def __init__(self, layout: _Layout) -> None:
        self._layout = layout
        self._pending_rows = [layout.get_headers()]

    def encode_batch(self, batch: list[_Record]) -> bytes:
        rows = self._pending_rows
        self._pending_rows = []
        for record in batch:
            values = {name: record["attributes"].get(name) for name in self._layout.attribute_names}
            rows.append(self._layout.get_cells(record, values))
        return format_csv_rows(rows).encode()

    def finish_file(self) -> bytes:
        return b""


class _ParquetEncoder:
    """An attribute's column has the type of its values in the first batch, or else holds JSON text."""

    def __init__(self, layout: _Layout, first_batch: list[_Record]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._layout = layout
        self._types = {
            name: _infer_type([record["attributes"].get(name) for record in first_batch])
            for name in layout.attribute_names
        }
        field_types = {
            "id": pa.string(),
            "score": pa.float64(),
            "labelled": pa.bool_(),
            "tags": pa.list_(pa.string()),
        }
        arrow_types: dict[type | None, Any] = {
            bool: pa.bool_(),
            int: pa.int64(),
            float: pa.float64(),
            str: pa.string(),
            None: pa.string(),
        }
        column_types = [
            *(field_types[name] for name in layout.fields),
            *(arrow_types[type_] for type_ in self._types.values()),
            *([pa.string()] if layout.has_overflow_column else []),
        ]
        self._schema = pa.schema(zip(layout.get_headers(), column_types, strict=True))
        self._buffer = io.BytesIO()
        self._writer = pq.ParquetWriter(self._buffer, self._schema)

    def encode_batch(self, batch: list[_Record]) -> bytes:
        import pyarrow as pa

        rows = [self._layout.get_cells(record, self._get_column_values(record)) for record in batch]
        if rows:
            self._writer.write_table(pa.table(list(map(list, zip(*rows, strict=True))), schema=self._schema))
        return self._drain_buffer()

    def finish_file(self) -> bytes:
        self._writer.close()
        return self._drain_buffer()

    def _get_column_values(self, record: _Record) -> dict[str, Any]:
        values = {}
        for name, type_ in self._types.items():
            value = record["attributes"].get(name)
            if value is not None and type_ is None:
                values[name] = json.dumps(value, ensure_ascii=False)
            elif value is None or _fits_type(value, type_):
                values[name] = value
        return values

    def _drain_buffer(self) -> bytes:
        chunk = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return chunk


def _infer_type(values: list[Any]) -> type | None:
    """Return the scalar type that holds all `values` other than None without loss, if there is one."""
    for type_ in (str, bool, int, float):
        if all(value is None or _fits_type(value, type_) for value in values):
            return type_
    return None


def _fits_type(value: Any, type_: type | None) -> bool:
    if type(value) is int:
        return (type_ is int and -(2**63) <= value < 2**63) or (type_ is float and abs(value) <= 2**53)
    return type(value) is type_
