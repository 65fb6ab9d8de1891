"""Stores rows by row number in pages of about 8 kB, so one row takes one read and a scan takes few.

A row never changes once written. A page holds its float32 vectors and then its ids in MessagePack;
attributes, if any, have a separate page. Rows that do not yet fill a page are stored in the generation's
state record, so every page is written exactly once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from topclass.data.rows import Attributes, Rows
from topclass.storage.database import PAGES, Database, Put, encode_key
from topclass.storage.page_decoder import Spans, extract_rows, group_spans

VECTOR_RECORD = b"v"
ATTRIBUTE_RECORD = b"a"
_PAGE_BYTES = 8192
_MAX_PAGE_ROWS = 32
_MIN_STAGED_BYTES = 2**24  # each staged batch makes a table file, and a reader opens them all
_PAGE_BATCH_SIZE = 32  # small enough that the three copies made in decoding stay in the CPU cache
_PAGES_PER_BLOCK = 128
_ATTRIBUTE_BATCH_SIZE = 256  # rows, whose attributes take at most 16 MiB
_MIN_ROWS_FOR_PAGE_DECODE = 4  # fewer rows of a page are decoded individually
_split_page = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class Tail(msgspec.Struct, frozen=True):
    """The rows after the last full page. The field names are part of the stored format."""

    vectors: bytes = b""
    ids: list[str] = []
    attributes: list[Attributes] = []


@dataclass(frozen=True)
class Pages:
    """An immutable view of the first `row_count` rows of a database."""

    database: Database
    width: int
    row_count: int
    tail: Tail

    @property
    def rows_per_page(self) -> int:
        return min(max(_PAGE_BYTES // (4 * self.width), 1), _MAX_PAGE_ROWS)

    def append_rows(self, rows: Rows) -> tuple[Pages, list[Put]]:
        """Return the view with `rows` appended, and the writes that must commit with it.

        The pages of a large batch are staged in the database instead, where no older view reads them.
        """
        ids = self.tail.ids + rows.ids
        attributes = self.tail.attributes + rows.attributes
        vectors = rows.vectors.astype("<f4", copy=False).reshape(-1).view(np.uint8).data
        puts = self._iter_page_puts(ids, vectors, attributes)
        if len(vectors) >= _MIN_STAGED_BYTES:
            self.database.stage_pages(puts)  # It exhausts the iterator.
        paged_count = len(ids) - len(ids) % self.rows_per_page
        if paged_count:
            tail_vectors = bytes(vectors[(paged_count - len(self.tail.ids)) * 4 * self.width :])
        else:
            tail_vectors = self.tail.vectors + vectors
        tail = Tail(tail_vectors, ids[paged_count:], attributes[paged_count:])
        return replace(self, row_count=self.row_count + len(rows), tail=tail), list(puts)

    def _iter_page_puts(
        self, ids: list[str], vectors: memoryview, attributes: list[Attributes]
    ) -> Iterator[Put]:
        """Yield the records of the full pages. Only `vectors` omits the rows of the tail."""
        rows_per_page = self.rows_per_page
        page_bytes = 4 * self.width * rows_per_page
        encode = msgspec.msgpack.encode
        prefix = self.tail.vectors
        offset = 0
        starts = range(0, len(ids) - rows_per_page + 1, rows_per_page)
        for page, start in enumerate(starts, self.row_count // rows_per_page):
            stop = start + rows_per_page
            if any(row_attributes := attributes[start:stop]):
                yield Put(PAGES, encode_key(page, ATTRIBUTE_RECORD), encode(row_attributes))
            end = offset + page_bytes - len(prefix)
            contents = b"".join((prefix, vectors[offset:end], encode(ids[start:stop])))
            yield Put(PAGES, encode_key(page, VECTOR_RECORD), contents)
            prefix = b""
            offset = end

    def remove_uncommitted_pages(self) -> None:
        """Remove the pages that an interrupted write staged, whose attributes later rows would inherit."""
        page = self.row_count // self.rows_per_page
        keys = [encode_key(page, ATTRIBUTE_RECORD), encode_key(page, VECTOR_RECORD)]
        if any(self.database.find_values(PAGES, keys)):
            self.database.remove_pages(page)

    def iter_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the float32 vectors of the row numbers `rows` in blocks. Ascending rows take the fewest
        reads.
        """
        block_size = _PAGES_PER_BLOCK * self.rows_per_page
        for start in range(0, len(rows), block_size):
            vectors, _ = self._read_vectors_and_ids(rows[start : start + block_size])
            yield vectors

    def read_rows(self, rows: np.ndarray, *, attributes: bool = False) -> Rows:
        """Read the row numbers `rows`, in order. Without `attributes`, each row's attributes are empty."""
        rows, permutation = _sort_by_page(rows)
        vectors, id_chunks = self._read_vectors_and_ids(rows)
        ids: list[str] = []
        for chunk in id_chunks:
            ids += msgspec.msgpack.decode(chunk.data)
        batch = Rows(ids, vectors, self._decode_attributes(rows) if attributes else [{}] * len(ids))
        return batch.select_rows(permutation) if permutation else batch

    def read_attributes(self, rows: np.ndarray) -> list[Attributes]:
        """Read the attributes of the row numbers `rows`, in order."""
        rows, permutation = _sort_by_page(rows)
        row_attributes = self._decode_attributes(rows)
        return [row_attributes[index] for index in permutation] if permutation else row_attributes

    def iter_attributes(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, list[Attributes]]]:
        """Yield slices of the row numbers `rows`, with their attributes, in batches of bounded size."""
        for start in range(0, len(rows), _ATTRIBUTE_BATCH_SIZE):
            batch = rows[start : start + _ATTRIBUTE_BATCH_SIZE]
            yield batch, self.read_attributes(batch)

    def iter_rows(self, rows: np.ndarray, batch_bytes: int) -> Iterator[tuple[np.ndarray, Rows]]:
        """Yield slices of the row numbers `rows`, with their contents, in batches of about `batch_bytes`."""
        start = 0
        size_bytes = 0
        attributes: list[Attributes] = []
        for _, chunk in self.iter_attributes(rows):
            attributes += chunk
            size_bytes += len(msgspec.msgpack.encode(chunk)) + len(chunk) * max(4 * self.width, 256)
            stop = start + len(attributes)
            if size_bytes >= batch_bytes or stop == len(rows):
                yield rows[start:stop], replace(self.read_rows(rows[start:stop]), attributes=attributes)
                start = stop
                size_bytes = 0
                attributes = []

    def _read_vectors_and_ids(self, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the vectors of `rows`, and their ids as a list of MessagePack arrays."""
        vectors = np.empty((len(rows), self.width), np.float32)
        id_chunks = []
        rows_per_page = self.rows_per_page
        spans = group_spans(rows, rows_per_page)
        for pages, starts in self._iter_page_batches(spans, VECTOR_RECORD, self.database.read_values):
            id_chunks.append(extract_rows(b"".join(pages), rows_per_page, starts, spans.row_indices, vectors))
        return vectors, id_chunks

    def _decode_attributes(self, rows: np.ndarray) -> list[Attributes]:
        row_attributes = list[Attributes]()
        spans = group_spans(rows, self.rows_per_page)
        row_indices = spans.row_indices.tolist()
        decode = msgspec.msgpack.decode
        for pages, starts in self._iter_page_batches(spans, ATTRIBUTE_RECORD, self.database.find_values):
            for page, (start, stop) in zip(pages, pairwise(starts.tolist()), strict=True):
                if not page:
                    row_attributes += [{} for _ in range(start, stop)]
                elif stop - start < _MIN_ROWS_FOR_PAGE_DECODE:
                    row_attributes += map(decode, map(_split_page(page).__getitem__, row_indices[start:stop]))
                else:
                    row_attributes += map(decode(page).__getitem__, row_indices[start:stop])
        return row_attributes

    def _iter_page_batches(
        self, spans: Spans, record_type: bytes, read_values: Callable[[str, list[bytes]], list[Any]]
    ) -> Iterator[tuple[list[Any], np.ndarray]]:
        """Yield the page of each span, in batches, with the matching slice of `spans.starts`."""
        tail_number = self.row_count // self.rows_per_page
        for batch_start in range(0, len(spans.page_numbers), _PAGE_BATCH_SIZE):
            page_numbers = spans.page_numbers[batch_start : batch_start + _PAGE_BATCH_SIZE].tolist()
            pages = read_values(
                PAGES,
                [
                    encode_key(page_number, record_type)
                    for page_number in page_numbers
                    if page_number != tail_number
                ],
            )
            if len(pages) < len(page_numbers):
                full_pages = iter(pages)
                tail_page = self._encode_tail_page(record_type)
                pages = [
                    tail_page if page_number == tail_number else next(full_pages)
                    for page_number in page_numbers
                ]
            yield pages, spans.starts[batch_start : batch_start + _PAGE_BATCH_SIZE + 1]

    def _encode_tail_page(self, record_type: bytes) -> bytes:
        """Encode the tail as a page. Callers decode it, so they never share the store's own dicts."""
        tail = self.tail
        encode = msgspec.msgpack.encode
        if record_type == ATTRIBUTE_RECORD:
            return encode(tail.attributes)
        return tail.vectors.ljust(self.rows_per_page * self.width * 4) + encode(tail.ids)


def _sort_by_page(rows: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Sort a large request so that each page is read once.

    Returns:
        The row numbers to read, and the permutation that restores their order (empty if unchanged).
    """
    if len(rows) <= _PAGES_PER_BLOCK or (rows[1:] >= rows[:-1]).all():
        return rows, []
    permutation = np.argsort(rows)
    return rows[permutation], np.argsort(permutation).tolist()
