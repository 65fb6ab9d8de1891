"""Distances from points to their candidate rows, which are decoded from the residual codes."""

import numpy as np

from topclass.jit.compiler import jit_entry, jit_inline
from topclass.mifile.residual_codec import decode_slots
from topclass.models.distances import Distance
from topclass.search.scan.list_scanner import ShardLists

_PART = np.dtype([("start", "u8"), ("stop", "u8"), ("is_l1", "?"), ("is_l2", "?")], align=True)
_DECODE_BATCH_ROWS = 128


@jit_inline
def _compute_distance(
    parts: np.ndarray, factors: np.ndarray, rows: np.ndarray, row: int, points: np.ndarray, point: int
) -> np.float32:
    """Return the distance from `rows[row]` to `points[point]`. The arguments are as for `_measure_pairs`."""
    distance = np.float32(0)
    for part in range(len(parts)):
        total = np.float32(0)
        if parts[part].is_l1:
            for j in range(parts[part].start, parts[part].stop):
                total += abs((rows[row, j] - points[point, j]) * factors[j])
        else:
            for j in range(parts[part].start, parts[part].stop):
                difference = (rows[row, j] - points[point, j]) * factors[j]
                total += difference * difference
        distance += np.sqrt(total) if parts[part].is_l2 else total
    return distance


@jit_entry
def _measure_pairs(
    lists: ShardLists,
    parts: np.ndarray,
    factors: np.ndarray,
    points: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the distance of each pair of a row and a point to `out`, (points, count) float32.

    Args:
        parts: (parts,) `_PART`. A part that is neither L1 nor L2 is a squared L2 distance.
        factors: (width,) float32: the multiplier of each feature.
        points: (points, width) float32.
        pairs: (n,) int64, ascending. The high 32 bits are a slot, and the low 32 a flat index into `out`.
    """
    distances = out.reshape(-1)
    count = np.uint32(out.shape[1])
    slots = np.empty(_DECODE_BATCH_ROWS, np.int64)
    stops = np.empty(_DECODE_BATCH_ROWS, np.int64)  # The end of each slot's pairs.
    start = 0
    while start < len(pairs):
        stop = start
        size = 0
        while stop < len(pairs) and size < _DECODE_BATCH_ROWS:
            slots[size] = pairs[stop] >> 32
            stop += 1
            stops[size] = stop
            size += stop == len(pairs) or pairs[stop] >> 32 != slots[size]
        rows = decode_slots(lists.tiles, lists.references, lists.dimension_scales, slots[:size])
        row = 0
        for i in range(start, stop):
            index = np.uint32(pairs[i])
            distances[index] = _compute_distance(parts, factors, rows, row, points, index // count)
            row += i + 1 == stops[row]
        start = stop


def measure_slots(lists: ShardLists, points: np.ndarray, slots: np.ndarray, metric: Distance) -> np.ndarray:
    """Measure each point's distances to its candidates. A row that several points share is decoded once.

    Args:
        lists: The shard's inverted lists.
        points: (n, width) float32 preprocessed points.
        slots: (n, count) int64, in which -1 is padding.
        metric: The distance.

    Returns:
        (n, count) float32, with infinity for padding.
    """
    width = points.shape[1]
    parts = np.array(
        [(part.start, part.stop or width, part.kind == "l1", part.kind == "l2") for part in metric.parts],
        _PART,
    )
    pairs = slots.reshape(-1) << 32
    pairs |= np.arange(len(pairs))
    pairs.sort()
    distances = np.full(slots.shape, np.inf, np.float32)
    factors = metric.compute_factors(width).astype(np.float32)
    _measure_pairs(lists, parts, factors, points, pairs[pairs.searchsorted(0) :], distances)
    return distances
