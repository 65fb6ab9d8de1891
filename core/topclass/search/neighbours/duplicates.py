"""Rows at or near given points, which are a model's positive support vectors.

A duplicate of a support vector, such as a training example taken from the index, receives a whole term of f.
An SVM gives all of them nearly the same score, which quantization can only lower, so only their stored
vectors can rank them. Near rows receive enough of the term to exceed their linear estimates.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import concatenate_chunks, gather_rows
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.mifile.coarse_quantizer import MAX_TIED_CELLS, compute_squared_distance, find_tied_cells
from topclass.mifile.residual_codec import decode_slots, get_vector_scale
from topclass.search.neighbours.knn import POINT_BATCH_SIZE, scan_distances
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.candidate_pool import take_at_least, wrap_shard
from topclass.search.scan.list_scanner import ShardLists


class NearRows(NamedTuple):
    """The slots of eligible rows in one shard. Both are 1-D int64 and may have repeats."""

    duplicates: np.ndarray
    slots: np.ndarray  # includes the duplicates


@jit_internal
def _scan_cells(lists: ShardLists, points: np.ndarray, cells: np.ndarray) -> NearRows:
    """Match each of the (n, width) float32 `points` in its element of the (n,) int64 `cells`."""
    thresholds = np.empty(len(points), np.float32)
    for i, cell in enumerate(cells):
        squared_norm = compute_squared_distance(points[i], lists.references[cell], lists.weights)
        error_bound = PARAMETERS.duplicate_estimate_error * squared_norm / np.sqrt(points.shape[1])
        thresholds[i] = -PARAMETERS.near_row_radius * lists.squared_radii[cell] - error_bound
    pool = scan_distances(lists, points, cells, PARAMETERS.duplicate_refinement_deviations)
    slots, _, probes, _ = take_at_least(wrap_shard(lists), pool, thresholds)
    duplicates = np.empty(len(slots) + 1, np.int64)
    count = 0
    for start in range(0, len(slots), POINT_BATCH_SIZE):
        batch = slots[start : start + POINT_BATCH_SIZE]
        rows = decode_slots(lists.tiles, lists.references, lists.dimension_scales, batch)
        for i, slot in enumerate(batch):
            # The squared length of one quantization step in every feature.
            tolerance = lists.typical_squared_norm * get_vector_scale(lists.tiles.low, slot) ** 2
            duplicates[count] = slot
            count += compute_squared_distance(rows[i], points[probes[start + i]], lists.weights) <= tolerance
    return NearRows(duplicates[:count], slots)


@jit_entry
def find_near_rows(lists: ShardLists, points: np.ndarray) -> NearRows:
    """Find the rows near the (n, width) float32 `points`, in the cells to which they would be assigned."""
    tied_cells = find_tied_cells(points, lists.reference_index, MAX_TIED_CELLS).reshape(-1)
    point_indices = np.empty(len(tied_cells), np.int64)
    cells = np.empty(len(tied_cells), np.int64)
    count = 0
    for i, cell in enumerate(tied_cells):
        point_indices[count] = i // MAX_TIED_CELLS
        cells[count] = cell
        count += cell >= 0
    duplicates = [cells[:0]]
    slots = [cells[:0]]
    for start in range(0, count, POINT_BATCH_SIZE):
        stop = min(start + POINT_BATCH_SIZE, count)
        matches = _scan_cells(lists, gather_rows(points, point_indices[start:stop]), cells[start:stop])
        duplicates.append(matches.duplicates)
        slots.append(matches.slots)
    return NearRows(concatenate_chunks(duplicates), concatenate_chunks(slots))
