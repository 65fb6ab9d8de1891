"""Nearest-neighbour candidates by Spearman's footrule, from the MI-File's posting lists.

The footrule sums, over a point's `ks` nearest references, the difference between their positions for
the point and for the row. A reference that the row lacks, or holds more than `mpd` positions away, costs
`positions + 1`. The code maximizes the *agreement*, which is the greatest possible sum minus that one.

The lists are processed one span of rows at a time, so that its blocks and counters stay in the CPU cache.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry, jit_internal
from topclass.mifile.posting_lists import PostingBlocks
from topclass.mifile.residual_codec import TILE_SIZE
from topclass.query.results import Work
from topclass.search.candidates import Shard
from topclass.search.scan.list_scanner import ShardLists


class _BestRows(NamedTuple):
    """Each point's best rows so far, in no order. Padding has row -1 and agreement 0."""

    rows: np.ndarray  # (points, count) int32
    agreements: np.ndarray  # (points, count) uint16


@jit_entry
def _map_rows_to_slots(lists: ShardLists, row_count: int) -> np.ndarray:
    """Return each row's slot, as (row_count + 1,) int32. The last element is -1, the slot of padding."""
    row_slots = np.empty(row_count + 1, np.int32)
    row_slots[row_count] = -1
    rows = lists.tiles.rows
    for cell in range(len(lists.sizes)):
        tile = lists.first_tiles[cell]
        for first in range(0, lists.sizes[cell], TILE_SIZE):
            for lane in range(min(TILE_SIZE, lists.sizes[cell] - first)):
                row_slots[rows[tile, lane]] = tile * TILE_SIZE + lane
            tile = lists.tiles.next_tiles[tile]
    return row_slots


@jit_internal
def _count_above(agreements: np.ndarray, threshold: np.uint16) -> int:
    """Count the 1-D uint16 `agreements` that exceed `threshold`."""
    count = np.int32(0)
    for i in range(len(agreements)):
        count = np.int32(count + (agreements[i] > threshold))
    return int(count)


@jit_internal
def _select_best(
    rows: np.ndarray, agreements: np.ndarray, out_rows: np.ndarray, out_agreements: np.ndarray
) -> None:
    """Fill the outputs with the best of the 1-D int32 `rows`, by their uint16 `agreements`.

    The inputs must be at least as long as the outputs.
    """
    count = np.uint64(len(out_rows))
    threshold = np.uint16(0)
    upper_bound = np.uint16(0)
    for i in range(len(agreements)):
        upper_bound = max(upper_bound, agreements[i])
    while threshold < upper_bound:  # Counting vectorizes, where a histogram does not.
        middle = np.uint16((threshold + upper_bound) // 2)
        if _count_above(agreements, middle) < count:
            upper_bound = middle
        else:
            threshold = np.uint16(middle + 1)
    tie_count = len(out_rows) - _count_above(agreements, threshold)  # The room left for ties.
    index = np.uint64(0)
    size = np.uint64(0)
    while size < count:
        agreement = agreements[index]
        out_rows[size] = rows[index]
        out_agreements[size] = agreement
        size += np.uint64(agreement + (tie_count > 0) > threshold)
        tie_count -= agreement == threshold
        index += np.uint64(1)


@jit_entry
def _merge_span(
    blocks: PostingBlocks,
    span: tuple[int, int],
    positions: int,
    list_ids: np.ndarray,
    max_difference: int,
    allowed: np.ndarray,
    best: _BestRows,
) -> int:
    """Merge the rows of one span into `best`, and return the number of postings read.

    Args:
        span: The first row of `blocks`, and the row after the last.
        list_ids: (points, ks) int64: the block of each of a point's references, nearest first.
        allowed: (rows,) bool: whether each row of the shard is eligible.
    """
    values, starts = blocks
    first_row, stop_row = span
    count = best.rows.shape[1]
    sums = np.empty(stop_row - first_row, np.uint16)
    rows = np.empty(count + len(sums) + 1, np.int32)
    agreements = np.empty(len(rows), np.uint16)
    posting_count = 0
    for point in range(len(list_ids)):
        sums[:] = 0
        threshold = np.uint16(0xFFFF)
        for i in range(count):
            rows[i] = best.rows[point, i]
            agreements[i] = best.agreements[point, i]
            threshold = min(threshold, agreements[i])
        size = np.uint64(count)
        for query_position in range(list_ids.shape[1]):
            block_start = starts[list_ids[point, query_position]]
            stop = block_start + positions
            for position in range(positions):
                start = stop
                stop += values[block_start + position]
                if abs(position - query_position) > max_difference:
                    continue
                posting_count += stop - start
                gain = np.uint16(positions + 1 - abs(position - query_position))
                for i in range(np.uint64(start), np.uint64(stop)):
                    row = values[i]
                    previous = sums[np.uint64(row - first_row)]
                    sums[np.uint64(row - first_row)] = previous + gain
                    # A row is kept as its sum passes the threshold. A branch would be mispredicted.
                    rows[size] = row
                    size += np.uint64(np.uint16(threshold - previous) < gain)
        for i in range(np.uint64(count), size):
            row = rows[i]
            agreements[i] = sums[np.uint64(row - first_row)] * allowed[np.uint64(row)]
        _select_best(rows[:size], agreements[:size], best.rows[point], best.agreements[point])
    return posting_count


def find_slots_by_footrule(
    shard: Shard, points: np.ndarray, count: int, ks: int, mpd: int, work: Work
) -> np.ndarray:
    """Find the eligible rows with the smallest footrule distances. Each list is read once for all points.

    Args:
        shard: A shard with posting lists.
        points: (n, width) preprocessed points.
        count: The number of rows for each point.
        ks: The number of references for each point.
        mpd: The maximum position difference.
        work: Receives the counts of lists and postings.

    Returns:
        (n, count) int64 slots, in no order. Elements are -1 where the lists hold too few rows.
    """
    postings = shard.snapshot.posting_lists
    assert postings is not None
    permutations = postings.compute_permutations(points, min(ks, len(postings.references)))
    # A distance that overflows leaves padding, for which any reference will do.
    references, list_ids = np.unique(np.maximum(permutations, 0), return_inverse=True)
    shape = (len(points), count)
    best = _BestRows(np.full(shape, -1, np.int32), np.zeros(shape, np.uint16))
    work.cells += list_ids.size
    for span, blocks in postings.iter_blocks(references):
        work.estimated += _merge_span(
            blocks,
            (span.start, span.stop),
            postings.positions,
            list_ids,
            min(mpd, postings.positions),
            shard.allowed,
            best,
        )
    return _map_rows_to_slots(shard.lists, postings.row_count).take(best.rows).astype(np.int64)
