"""Extracts selected rows from pages without decoding the other ids, which would cost as much as the read."""

from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry_with_gil, jit_inline
from topclass.simd.copying import ARRAY_32, HEADER_BYTES, copy_bytes, write_msgpack_header

# MessagePack type bytes.
_ARRAY_16 = 0xDC
_STR_8 = 0xD9
_STR_16 = 0xDA


class Spans(NamedTuple):
    """Requested rows, grouped into spans of consecutive entries that share a page."""

    page_numbers: np.ndarray  # (spans,) int64
    starts: np.ndarray  # (spans + 1,) int64: the start of each span in the request, then the end
    row_indices: np.ndarray  # (rows,) int64: the index of each row within its page


@jit_entry_with_gil
def _fill_spans(rows: np.ndarray, rows_per_page: int, table: np.ndarray) -> int:
    """Group row numbers into spans, and return the number of spans.

    Args:
        rows: (n,) int64 row numbers.
        rows_per_page: The number of rows in a full page.
        table: (3, n + 1) int64. Its rows receive the fields of `Spans`, in order.
    """
    page_numbers = table[0]
    starts = table[1]
    row_indices = table[2]
    span_count = 0
    for i, row in enumerate(rows):
        if not span_count or not 0 <= row - page_numbers[span_count - 1] * rows_per_page < rows_per_page:
            page_numbers[span_count] = row // rows_per_page
            starts[span_count] = i
            span_count += 1
        row_indices[i] = row - page_numbers[span_count - 1] * rows_per_page
    starts[span_count] = len(rows)
    return span_count


def group_spans(rows: np.ndarray, rows_per_page: int) -> Spans:
    """Group the row numbers `rows` into spans that share a page."""
    table = np.empty((3, len(rows) + 1), np.int64)
    span_count = _fill_spans(np.ascontiguousarray(rows, np.int64), rows_per_page, table)
    return Spans(table[0, :span_count], table[1, : span_count + 1], table[2, :-1])


@jit_inline
def _skip_string(pages: np.ndarray, offset: int) -> int:
    """Return the byte offset after the MessagePack string at `offset` in `pages`, a (bytes,) uint8 array.

    Ids are too short to need a 32-bit length. The result never exceeds `len(pages)`.
    """
    size_bytes = np.int64(pages[offset] & 31) + 1 if offset < len(pages) else np.int64(0)
    if offset + 2 < len(pages) and pages[offset] == _STR_16:
        size_bytes = 3 + 256 * np.int64(pages[offset + 1]) + np.int64(pages[offset + 2])
    elif offset + 1 < len(pages) and pages[offset] == _STR_8:
        size_bytes = 2 + np.int64(pages[offset + 1])
    return min(offset + int(size_bytes), len(pages))


@jit_inline
def _read_array_header(pages: np.ndarray, offset: int) -> tuple[int, int]:
    """Parse the MessagePack array header at byte `offset` in `pages`, a (bytes,) uint8 array.

    Returns:
        The byte offset of the first element, and the number of elements.
    """
    if offset + 2 < len(pages) and pages[offset] == _ARRAY_16:
        return offset + 3, 256 * pages[offset + 1] + pages[offset + 2]
    return min(offset + 1, len(pages)), pages[offset] & 15 if offset < len(pages) else 0


@jit_entry_with_gil
def extract_rows(
    page_bytes: bytes, rows_per_page: int, starts: np.ndarray, row_indices: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Copy the selected rows' vectors to `out`, and extract their ids.

    Args:
        page_bytes: The concatenated pages, one for each span.
        rows_per_page: The number of rows in a full page.
        starts: (spans + 1,) int64, the slice of `Spans.starts` for these pages.
        row_indices: (n,) int64, the whole of `Spans.row_indices`.
        out: (n, width) float32. Only rows `starts[0]` to `starts[-1]` are written.

    Returns:
        A (bytes,) uint8 array that holds the ids as a MessagePack array.
    """
    pages = np.frombuffer(page_bytes, np.uint8)
    out_bytes = out.reshape(-1).view(np.uint8)
    row_bytes = 4 * out.shape[1]
    id_offsets = np.empty(rows_per_page + 1, np.int64)
    id_ranges = np.empty((starts[-1] - starts[0], 2), np.int64)
    offset = 0
    total_bytes = HEADER_BYTES
    for span in range(len(starts) - 1):
        id_offsets[0], id_count = _read_array_header(pages, offset + rows_per_page * row_bytes)
        for row_index in range(rows_per_page):
            id_offsets[row_index + 1] = (
                _skip_string(pages, id_offsets[row_index]) if row_index < id_count else id_offsets[row_index]
            )
        for row in range(starts[span], starts[span + 1]):
            row_index = row_indices[row]
            id_index = row - starts[0]
            copy_bytes(
                pages,
                offset + row_index * row_bytes,
                min(offset + (row_index + 1) * row_bytes, len(pages)),
                out_bytes,
                row * row_bytes,
            )
            id_ranges[id_index, 0] = id_offsets[row_index]
            id_ranges[id_index, 1] = id_offsets[row_index + 1]
            total_bytes += id_offsets[row_index + 1] - id_offsets[row_index]
        offset = id_offsets[rows_per_page]
    ids = np.empty(total_bytes, np.uint8)
    offset = write_msgpack_header(ARRAY_32, len(id_ranges), ids, 0)
    for id_index in range(len(id_ranges)):
        offset = copy_bytes(pages, id_ranges[id_index, 0], id_ranges[id_index, 1], ids, offset)
    return ids
