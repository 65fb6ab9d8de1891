"""Seeds: the rows that are rescored whatever their estimates, because no linearization describes them.

They are the outliers, and the rows near the positive support vectors, where f has its peaks.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import concatenate_chunks
from topclass.jit.compiler import jit_internal
from topclass.mifile.residual_codec import TILE_SIZE, get_squared_norm
from topclass.search.neighbours.duplicates import find_near_rows
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.list_scanner import ShardLists


class Seeds(NamedTuple):
    """The distinct seeds of one shard."""

    slots: np.ndarray  # (n,) int64
    error_factors: np.ndarray  # (n,) float64: multiplies the error scale; inf if the code cannot rank the row
    lane_masks: np.ndarray  # (tiles,) uint16, one bit per seed; empty if there are no seeds


@jit_internal
def is_seed(lane_masks: np.ndarray, slot: int) -> bool:
    """Return whether the bit of `slot` is set in `Seeds.lane_masks`."""
    return len(lane_masks) > 0 and lane_masks[slot // TILE_SIZE] >> slot % TILE_SIZE & 1 == 1


@jit_internal
def find_seeds(lists: ShardLists, points: np.ndarray, neighbour_slots: np.ndarray) -> Seeds:
    """Collect the outliers, the rows near the (n, width) float32 `points` and the int64 `neighbour_slots`."""
    near_rows = find_near_rows(lists, points)
    slots = concatenate_chunks([near_rows.duplicates, near_rows.slots, lists.outlier_slots, neighbour_slots])
    error_factors = np.empty(len(slots))
    lane_masks = np.zeros(len(lists.tiles.rows) if len(slots) else 0, np.uint16)
    coarse = lists.tiles.coarse
    count = 0
    for i, slot in enumerate(slots):
        if is_seed(lane_masks, slot):
            continue
        lane_masks[slot // TILE_SIZE] |= 1 << slot % TILE_SIZE
        # A code's error is proportional to the length of the residual.
        squared_norm = get_squared_norm(coarse, slot)
        factor = np.sqrt(squared_norm / lists.outlier_limit) if squared_norm > lists.outlier_limit else 1.0
        is_unranked = i < len(near_rows.duplicates) or not factor <= PARAMETERS.max_outlier_factor
        slots[count] = slot
        error_factors[count] = np.inf if is_unranked else factor
        count += 1
    return Seeds(slots[:count], error_factors[:count], lane_masks)
