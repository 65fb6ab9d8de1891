"""The MI-File's posting lists on disk, for collections that index each row under several references.

A row's *permutation* is its nearest references by the collection's distance, nearest first. Permutations are
stored in row order, and each full *span* of rows is also stored inverted: one block per reference, ordered by
position. A query reads one block per span and reference, and inverts the last, incomplete span itself.
Records only gain rows at their end, so an older snapshot reads them without a lock. Deleted rows keep their
postings until a rebuild, and queries skip them.
"""

import dataclasses
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry
from topclass.models.distances import Distance
from topclass.models.pairwise import Distances
from topclass.storage.database import STATE, Database, Put

# Both are part of the stored format. A write replaces one record of permutations, so records are small.
# A query makes one read per span and reference, so spans are large.
RECORD_ROWS = 2**9
SPAN_ROWS = 2**17
_DISTANCE_BATCH_ROWS = 128  # Their distances to all references stay in the CPU cache.

_encode_record_key = partial(struct.Struct(">12sI").pack, b"permutations")  # (record)
_encode_block_key = partial(struct.Struct(">8sII").pack, b"postings")  # (span, reference)


class PostingBlocks(NamedTuple):
    """Blocks of postings. Each is a count of rows for each position, and then those rows' numbers."""

    values: np.ndarray  # (total,) int32: all blocks, one after another
    starts: np.ndarray  # (blocks + 1,) int64: where each begins


@jit_entry
def _select_nearest(distances: np.ndarray, out: np.ndarray) -> None:
    """Write to `out`, (n, count) int32, the nearest columns of the (n, references) float64 `distances`.

    They are in ascending order of distance, and padded with -1 if there are too few references.
    """
    count = out.shape[1]
    nearest = np.empty(count)
    for i in range(len(out)):
        nearest[:] = np.inf
        out[i, :] = -1
        limit = np.inf
        for reference in range(distances.shape[1]):
            distance = distances[i, reference]
            if distance < limit:
                position = count - 1
                while position and nearest[position - 1] > distance:
                    nearest[position] = nearest[position - 1]
                    out[i, position] = out[i, position - 1]
                    position -= 1
                nearest[position] = distance
                out[i, position] = reference
                limit = nearest[count - 1]


@jit_entry
def _invert_permutations(
    permutations: np.ndarray, first_row: int, list_ids: np.ndarray, list_count: int
) -> PostingBlocks:
    """Return a block per list, from the (n, positions) int32 `permutations` of rows `first_row` onward.

    `list_ids`, (references + 1,) int64, has each reference's list, or `list_count` to omit it. Its last
    element omits the padding.
    """
    positions = permutations.shape[1]
    cursors = np.zeros((list_count + 1, positions), np.int64)
    for i in range(len(permutations)):
        for position in range(positions):
            cursors[list_ids[permutations[i, position]], position] += 1
    values = np.empty(list_count * positions + permutations.size, np.int32)
    starts = np.empty(list_count + 1, np.int64)
    end = 0
    for list_id in range(list_count):
        starts[list_id] = end
        end += positions
        for position in range(positions):
            size = cursors[list_id, position]
            values[starts[list_id] + position] = size
            cursors[list_id, position] = end
            end += size
    starts[list_count] = end
    cursors[list_count] = end  # Omitted postings go past the end, because a branch would be mispredicted.
    for i in range(len(permutations)):
        for position in range(positions):
            list_id = list_ids[permutations[i, position]]
            values[cursors[list_id, position]] = first_row + i
            cursors[list_id, position] += 1
    return PostingBlocks(values[:end], starts)


@dataclass(frozen=True)
class PostingLists:
    """The posting lists of a generation's first `row_count` rows. It holds none of them in memory."""

    database: Database
    metric: Distance
    references: np.ndarray  # (references, width) float32, in the space of the preprocessed rows
    positions: int
    row_count: int

    def compute_permutations(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return the `count` nearest references of (n, width) preprocessed `rows`, as (n, count) int32."""
        metric = dataclasses.replace(self.metric, decoder=None)
        exponent = 2 if [part.kind for part in metric.parts] == ["l2"] else 1  # It saves the square roots.
        references = self.references.astype(np.float64)
        permutations = np.empty((len(rows), count), np.int32)
        for start in range(0, len(rows), _DISTANCE_BATCH_ROWS):
            batch = slice(start, start + _DISTANCE_BATCH_ROWS)
            _select_nearest(Distances(metric, rows[batch])(references, exponent), permutations[batch])
        return permutations

    def create_puts(self, rows: np.ndarray) -> list[Put]:
        """Return the records that append the (n, width) preprocessed `rows`."""
        if not len(rows):
            return []
        stop = self.row_count + len(rows)
        full_spans = range(self.row_count // SPAN_ROWS, stop // SPAN_ROWS)
        record_start = self.row_count - self.row_count % RECORD_ROWS
        start = full_spans.start * SPAN_ROWS if full_spans else record_start
        permutations = np.concatenate(
            [self._read_permutations(start), self.compute_permutations(rows, self.positions)]
        )
        puts = [
            Put(
                STATE,
                _encode_record_key(row // RECORD_ROWS),
                permutations[row - start :][:RECORD_ROWS].tobytes(),
            )
            for row in range(record_start, stop, RECORD_ROWS)
        ]
        for span in full_spans:
            first_row = span * SPAN_ROWS
            blocks = self._invert(
                permutations[first_row - start :][:SPAN_ROWS], first_row, np.arange(len(self.references))
            )
            for reference, block in enumerate(np.split(blocks.values, blocks.starts[1:-1])):
                puts.append(Put(STATE, _encode_block_key(span, reference), block.tobytes()))
        return puts

    def iter_blocks(self, references: np.ndarray) -> Iterator[tuple[range, PostingBlocks]]:
        """Yield the rows of each span, with one block for each of the distinct `references`."""
        span_count = self.row_count // SPAN_ROWS
        for span in range(span_count):
            keys = [_encode_block_key(span, reference) for reference in references.tolist()]
            stored = self.database.read_values(STATE, keys)
            values = np.frombuffer(bytearray().join(stored), "<i4")
            starts = np.cumsum([0, *map(len, stored)]) // 4
            yield range(span * SPAN_ROWS, (span + 1) * SPAN_ROWS), PostingBlocks(values, starts)
        rows = range(span_count * SPAN_ROWS, self.row_count)
        yield rows, self._invert(self._read_permutations(rows.start), rows.start, references)

    def _invert(self, permutations: np.ndarray, first_row: int, references: np.ndarray) -> PostingBlocks:
        list_ids = np.full(len(self.references) + 1, len(references))
        list_ids[references] = np.arange(len(references))
        return _invert_permutations(permutations, first_row, list_ids, len(references))

    def _read_permutations(self, first_row: int) -> np.ndarray:
        """Return the permutations from `first_row`, which begins a record, to the last row."""
        keys = [
            _encode_record_key(row // RECORD_ROWS) for row in range(first_row, self.row_count, RECORD_ROWS)
        ]
        values = np.frombuffer(bytearray().join(self.database.read_values(STATE, keys)), "<i4")
        return values.reshape(-1, self.positions)[: self.row_count - first_row]
