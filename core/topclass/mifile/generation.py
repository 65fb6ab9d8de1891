"""Implements a generation: one RocksDB database of rows under one quantizer, and its in-memory index.

Each write is one segment: its pages, codes, id hashes, deletions and the new state go into one batch. Only
then does it become visible, atomically, as a new `Snapshot`. Rows are numbered in order of arrival, and a
replaced or deleted row is only marked deleted until a later generation omits it. One thread writes at a
time; any number may read.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from topclass import limits
from topclass.data.id_hash import hash_ids
from topclass.data.rows import Rows
from topclass.mifile.coarse_quantizer import CoarseQuantizer
from topclass.mifile.inverted_lists import InvertedLists
from topclass.mifile.posting_lists import PostingLists
from topclass.mifile.residual_codec import EncodedRows, count_code_words
from topclass.models.distances import Distance
from topclass.query.filters import Condition
from topclass.storage.attribute_index import AttributeIndex, copy_column_puts, create_column_puts
from topclass.storage.database import SEGMENTS, STATE, Database, Put, encode_key
from topclass.storage.growable_array import ensure_capacity
from topclass.storage.id_table import HashMatches, IdTable
from topclass.storage.pages import Pages, Tail

_STATE_KEY = b"state"
_QUANTIZER_KEY = b"references"
_CODES = b"c"
HEADER_RECORD = b"h"
_LOOKUP_BATCH_BYTES = 2**24
NO_ROWS = np.empty(0, np.int64)
NO_ID_HASHES = np.empty(0, np.uint64)


class State(msgspec.Struct, frozen=True):
    """The record that every write replaces. The encoded field names are part of the stored format."""

    row_count: int = msgspec.field(default=0, name="rows")  # including deleted rows
    segment_count: int = msgspec.field(default=0, name="runs")
    width: int = 0
    # The number of rows that the quantizer was trained for, and their mean squared residual norm.
    trained_row_count: int = msgspec.field(default=0, name="fitted_rows")
    trained_squared_error: float = msgspec.field(default=0.0, name="fitted_square")
    # Bounds on the L2 norms of all vectors.
    min_norm: float = msgspec.field(default=np.inf, name="shortest")
    max_norm: float = msgspec.field(default=0.0, name="longest")
    progress: dict[str, Any] = {}
    tail: Tail = Tail()


def read_state(database: Database) -> State:
    """Return the state after the last write to `database`."""
    (state,) = database.find_values(STATE, [_STATE_KEY])
    return msgspec.msgpack.decode(state, type=State) if state else State()


class SegmentHeader(msgspec.Struct, array_like=True):
    """A segment's uint64 id hashes, int32 list ids and int32 deleted rows, in stored field order."""

    id_hashes: bytes
    list_ids: bytes
    deleted_rows: bytes


@dataclass(frozen=True)
class Snapshot:
    """An immutable view of a generation after one write.

    `alive` (bool) and `id_hashes` (uint64) have one element per row number. `count` is the number of live
    rows.
    """

    metric: Distance
    state: State
    pages: Pages
    attribute_index: AttributeIndex
    inverted_lists: InvertedLists
    posting_lists: PostingLists | None  # None if each row has one position
    alive: np.ndarray
    id_hashes: np.ndarray
    count: int
    search_cache: list[Any] = field(default_factory=list, repr=False)  # cached by the first search

    def match_rows(self, conditions: Sequence[Condition]) -> np.ndarray:
        """Return the mask of the live rows that satisfy all `conditions`."""
        return self.attribute_index.match_rows(conditions, self.state.segment_count, self.alive)

    def has_attribute(self, name: str) -> bool:
        """Return whether any live row has a value for the attribute `name`."""
        return self.attribute_index.has_attribute(name, self.state.segment_count, self.alive)

    def read_matches(
        self, ids: Sequence[str], matches: HashMatches, *, attributes: bool = False
    ) -> tuple[Rows, HashMatches]:
        """Read the rows in `matches` and discard hash collisions.

        Returns:
            The rows whose stored id equals the requested one in `ids`, and their entries of `matches`.
        """
        rows = self.pages.read_rows(matches.rows, attributes=attributes)
        requested_ids = [ids[index] for index in matches.id_indices.tolist()]
        if rows.ids == requested_ids:
            return rows, matches
        confirmed = [index for index, id_ in enumerate(requested_ids) if id_ == rows.ids[index]]
        return rows.select_rows(confirmed), matches.select_matches(confirmed)

    def resolve_matches(self, ids: Sequence[str], matches: HashMatches) -> np.ndarray:
        """Return the row number of each id, or -1, reading `matches` in batches of bounded size."""
        row_numbers = np.full(len(ids), -1, np.int64)
        batch_size = max(1, _LOOKUP_BATCH_BYTES // (4 * self.pages.width))
        for start in range(0, len(matches.rows), batch_size):
            _, confirmed = self.read_matches(ids, matches.select_matches(slice(start, start + batch_size)))
            row_numbers[confirmed.id_indices] = confirmed.rows
        return row_numbers


class Generation:
    """A database and its current `snapshot`, which is None until it has a quantizer and has been loaded."""

    def __init__(self, database: Database, metric: Distance, positions: int = 1) -> None:
        self.database = database
        self._positions = positions
        self.metric = metric
        self.snapshot: Snapshot | None = None
        self._publish_lock = threading.Lock()
        self._id_table = IdTable()
        self._alive = np.zeros(0, bool)
        self.state = read_state(database)
        self._quantizer_bytes = database.read_values(STATE, [_QUANTIZER_KEY])[0] if self.state.width else b""
        self._attribute_index = AttributeIndex(self._create_pages())

    def set_quantizer(
        self, quantizer: CoarseQuantizer, width: int, trained_row_count: int, trained_squared_error: float
    ) -> None:
        """Store `quantizer` durably, with the training statistics that the rebuild policy compares
        against.
        """
        self._quantizer_bytes = quantizer.to_bytes()
        self._quantizer = quantizer
        state = msgspec.structs.replace(
            self.state,
            width=width,
            trained_row_count=trained_row_count,
            trained_squared_error=trained_squared_error,
        )
        self._commit_state(state, [Put(STATE, _QUANTIZER_KEY, self._quantizer_bytes)], durable=True)

    def load_snapshot(self) -> None:
        """Build the in-memory index. Until then, writes go only to the database and are not durable."""
        if not self._quantizer_bytes:
            return
        width = self.metric.preprocess_vectors(np.zeros((1, self.state.width), np.float32)).shape[1]
        self._quantizer = CoarseQuantizer.from_bytes(self._quantizer_bytes, width)
        headers = [
            msgspec.msgpack.decode(header, type=SegmentHeader)
            for header in self._iter_segment_records(HEADER_RECORD, 1024)
        ]
        id_hashes = np.frombuffer(bytearray().join(header.id_hashes for header in headers), "<u8")
        list_ids = np.frombuffer(bytearray().join(header.list_ids for header in headers), "<i4")
        deleted_rows = np.frombuffer(bytearray().join(header.deleted_rows for header in headers), "<i4")
        del headers
        # A rebuild precedes growth beyond this capacity, so the tiles are never copied.
        inverted_lists = InvertedLists.create_empty(
            self._quantizer, 5 * max(self.state.row_count, self.state.trained_row_count)
        )
        inverted_lists = inverted_lists.reserve_slots(list_ids)
        first_row = 0
        for codes in self._iter_segment_records(
            _CODES, max(1, 2**16 * self.state.segment_count // max(self.state.row_count, 2**10))
        ):
            encoded = _unpack_codes(codes, list_ids[first_row:], count_code_words(width))
            inverted_lists = inverted_lists.append_rows(encoded, first_row)
            first_row = first_row + len(encoded.cells)
        self._publish_snapshot(inverted_lists, id_hashes, deleted_rows)

    def match_id_hashes(self, id_hashes: np.ndarray) -> tuple[Snapshot | None, HashMatches]:
        """Return the current snapshot, and its live rows that have these `id_hashes`."""
        with self._publish_lock:
            snapshot = self.snapshot
            return snapshot, self._id_table.find_matches(id_hashes, self._alive)

    def locate_ids(
        self, ids: Sequence[str], id_hashes: np.ndarray | None = None
    ) -> tuple[Snapshot | None, np.ndarray]:
        """Return the current snapshot, and the row number of each id in it, or -1."""
        if not ids:
            return self.snapshot, NO_ROWS
        snapshot, matches = self.match_id_hashes(hash_ids(ids) if id_hashes is None else id_hashes)
        return snapshot, snapshot.resolve_matches(ids, matches) if snapshot else np.full(len(ids), -1)

    def append_segment(
        self,
        rows: Rows,
        id_hashes: np.ndarray,
        deleted_rows: np.ndarray,
        progress: dict[str, Any] | None = None,
    ) -> None:
        """Write one segment.

        Args:
            rows: The new rows, with distinct ids.
            id_hashes: The hash of each new row's id.
            deleted_rows: The distinct numbers of the live rows to delete.
            progress: The checkpoint to store, or None to keep the current one.
        """
        previous = self.state
        state = previous if progress is None else msgspec.structs.replace(previous, progress=progress)
        if not len(rows) and not len(deleted_rows):
            if state != previous:
                self._commit_state(state, [], durable=True)
            return
        limits.require_at_most(
            "the count of rows", previous.row_count + len(rows), limits.MAX_SHARD_ROWS, "use more shards"
        )
        vectors = rows.vectors.reshape(-1, previous.width)
        # The pages come first, so that a large batch is flushed during encoding.
        pages, puts = self._create_pages().append_rows(rows)
        encoded, posting_puts = self._encode_vectors(vectors, previous.row_count)
        puts += posting_puts
        puts += create_column_puts(previous.segment_count, previous.row_count, rows.attributes)
        puts += _create_segment_puts(
            previous.segment_count, encoded, id_hashes.tobytes(), deleted_rows.astype("<i4").tobytes()
        )
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        state = msgspec.structs.replace(
            state,
            row_count=pages.row_count,
            segment_count=previous.segment_count + 1,
            min_norm=float(norms.min(initial=previous.min_norm)),
            max_norm=float(norms.max(initial=previous.max_norm)),
            # The round trip copies the attributes, which the caller could otherwise mutate.
            tail=msgspec.msgpack.decode(msgspec.msgpack.encode(pages.tail), type=Tail),
        )
        self._commit_state(state, puts, durable=self.snapshot is not None)
        if self.snapshot is not None:
            self._publish_snapshot(
                self.snapshot.inverted_lists.append_rows(encoded, previous.row_count), id_hashes, deleted_rows
            )

    def reencode_segments(self, source: Database) -> Iterator[None]:
        """Encode every row with the new quantizer, yielding after each segment so that the caller can
        cancel.

        This generation's database must be a checkpoint of `source`.
        """
        self.database.clear_family(SEGMENTS)
        pages = self._create_pages()
        first_row = 0
        for segment in range(self.state.segment_count):
            header = msgspec.msgpack.decode(
                source.read_values(SEGMENTS, [encode_key(segment, HEADER_RECORD)])[0], type=SegmentHeader
            )
            rows = np.arange(first_row, first_row + len(header.list_ids) // 4)
            blocks = pages.iter_blocks(rows) if len(rows) else [Rows.create_empty(pages.width).vectors]
            encoded_blocks = []
            for block in blocks:
                encoded, posting_puts = self._encode_vectors(block, first_row)
                if posting_puts:  # The next block extends them.
                    self.database.write_batch(posting_puts, durable=False)
                encoded_blocks.append(encoded)
                first_row += len(block)
            encoded = EncodedRows(*map(np.concatenate, zip(*encoded_blocks, strict=True)))
            puts = _create_segment_puts(
                segment, encoded, header.id_hashes, header.deleted_rows
            ) + copy_column_puts(source, segment)
            self.database.write_batch(puts, durable=False)
            yield

    def _encode_vectors(self, vectors: np.ndarray, first_row: int) -> tuple[EncodedRows, list[Put]]:
        """Return the codes of the rows from `first_row` onward, and the records of their postings."""
        preprocessed = self.metric.preprocess_vectors(vectors)
        posting_lists = self._create_posting_lists(first_row)
        puts = posting_lists.create_puts(preprocessed) if posting_lists else []
        return self._quantizer.encode_rows(preprocessed), puts

    def _create_posting_lists(self, row_count: int) -> PostingLists | None:
        if self._positions == 1:
            return None
        references = self._quantizer.references
        return PostingLists(self.database, self.metric, references, self._positions, row_count)

    def _create_pages(self) -> Pages:
        return Pages(self.database, self.state.width, self.state.row_count, self.state.tail)

    def _iter_segment_records(self, record_type: bytes, batch_size: int) -> Iterator[bytes]:
        for start in range(0, self.state.segment_count, batch_size):
            segments = range(start, min(start + batch_size, self.state.segment_count))
            yield from self.database.read_values(
                SEGMENTS, [encode_key(segment, record_type) for segment in segments]
            )

    def _commit_state(self, state: State, puts: list[Put], *, durable: bool) -> None:
        self.database.write_batch(
            [*puts, Put(STATE, _STATE_KEY, msgspec.msgpack.encode(state))], durable=durable
        )
        self.state = state

    def _publish_snapshot(
        self, inverted_lists: InvertedLists, id_hashes: np.ndarray, deleted_rows: np.ndarray
    ) -> None:
        row_count = self.state.row_count
        # Deletions are copy-on-write, because earlier snapshots share the mask.
        alive = ensure_capacity(self._alive.copy() if len(deleted_rows) else self._alive, row_count)
        alive[row_count - len(id_hashes) : row_count] = True
        alive[deleted_rows] = False
        live_count = (self.snapshot.count if self.snapshot else 0) + len(id_hashes) - len(deleted_rows)
        with self._publish_lock:
            self._alive = alive
            self._attribute_index.pages = self._create_pages()
            self._id_table.append_rows(id_hashes, alive)
            self.snapshot = Snapshot(
                metric=self.metric,
                state=self.state,
                pages=self._attribute_index.pages,
                attribute_index=self._attribute_index,
                inverted_lists=inverted_lists,
                posting_lists=self._create_posting_lists(row_count),
                alive=alive[:row_count],
                id_hashes=self._id_table.id_hashes[:row_count],
                count=live_count,
            )


def _create_segment_puts(
    segment: int, encoded: EncodedRows, id_hashes: bytes, deleted_rows: bytes
) -> list[Put]:
    codes = msgspec.msgpack.encode([array.reshape(-1).data for array in encoded[1:]])
    header = msgspec.msgpack.encode(SegmentHeader(id_hashes, encoded.cells.tobytes(), deleted_rows))
    return [
        Put(SEGMENTS, encode_key(segment, _CODES), codes),
        Put(SEGMENTS, encode_key(segment, HEADER_RECORD), header),
    ]


def _unpack_codes(codes: bytes, list_ids: np.ndarray, word_count: int) -> EncodedRows:
    vector_scales, squared_norms, high_bits, low_bits = msgspec.msgpack.decode(codes, type=list[bytearray])
    return EncodedRows(
        list_ids[: len(vector_scales) // 4],
        np.frombuffer(vector_scales, "<f4"),
        np.frombuffer(squared_norms, "<f4"),
        np.frombuffer(high_bits, "<u4").reshape(-1, word_count),
        np.frombuffer(low_bits, "<u4").reshape(-1, word_count),
    )
