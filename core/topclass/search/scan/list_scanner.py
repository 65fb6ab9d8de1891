"""Estimation of every row in the probed cells, at one integer dot product per row and bit plane.

A scan reads only the coarse plane and keeps one upper bound per tile: its best estimate plus an error margin.
A tile whose bound is high enough is later refined: it is read again with the middle plane, and its rows'
estimates are kept. All estimates are float32 rank scores.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_internal
from topclass.mifile.coarse_quantizer import ReferenceIndex
from topclass.mifile.residual_codec import (
    HIGH_STEP,
    HIGH_ZERO_POINT,
    MIDDLE_DEVIATION,
    MIDDLE_MEAN,
    TILE_SIZE,
    Tiles,
)
from topclass.search.rank_score import compute_rank_score
from topclass.simd.instructions import LOG2_E, multiply_two_bit_codes, prefetch_element
from topclass.simd.lanes import (
    compute_exp2,
    load_lanes,
    mask_lanes,
    reduce_max,
    select_greater,
    store_lanes,
    unpack_bfloat16,
)
from topclass.simd.quantization import quantize_rows
from topclass.simd.selection import MIN_VALUE
from topclass.simd.vector_ir import MAX_SIGNED_BYTE

_PREFETCH_TILES = 12
_PREFETCH_CELLS = 4
_ZERO = np.float32(0)
_NO_ESTIMATE = np.float32(-np.inf)
_INFINITIES = np.full(TILE_SIZE, np.inf, np.float32)
_COUNTERS = np.dtype(
    [(name, "i8") for name in ("probes", "scanned_tiles", "refined_tiles", "rows")], align=True
)
_PROBE_TERMS = np.dtype(
    [(name, "f4") for name in ("squared_radius", "max_squared_norm", "log2_damping", "error_margin")],
    align=True,
)
_HYPERPLANE_TERMS = np.dtype(
    [
        (name, "f4")
        for name in ("scale", "byte_sum", "value", "convexity", "outer_slope", "inner_slope", "bias")
    ],
    align=True,
)


class ShardLists(NamedTuple):
    """A shard's `InvertedLists` and `CoarseQuantizer` as compiled functions take them, with its filter."""

    tiles: Tiles
    first_tiles: np.ndarray  # (cells,) int64
    sizes: np.ndarray  # (cells,) int64
    squared_radii: np.ndarray  # (cells,) float32
    mean_squared_radius: float
    references: np.ndarray  # (cells, width) float32
    dimension_scales: np.ndarray  # (width,) float32
    weights: np.ndarray  # (width,) float32
    typical_squared_norm: float
    reference_index: ReferenceIndex
    outlier_limit: float
    outlier_slots: np.ndarray  # (outliers,) int64; only the eligible ones
    mask: np.ndarray  # uint8, one bit per eligible row; empty if all rows are eligible


class Linearizations(NamedTuple):
    """The float32 terms of the estimator in `guided.local_model`, for some cells."""

    values: np.ndarray  # (hyperplanes, cells)
    gradients: np.ndarray  # (hyperplanes, cells, width), per unit of `dimension_scales`
    outer_slopes: np.ndarray  # (hyperplanes, cells)
    inner_slopes: np.ndarray  # (hyperplanes, cells)
    convexities: np.ndarray  # (hyperplanes, cells)
    bias: np.ndarray  # (hyperplanes,)
    damping: float
    max_squared_norm: float  # A row with a longer residual gets no estimate.


class CandidatePool(NamedTuple):
    """The state of one search's scans. A probe is the scan of one cell."""

    counters: np.ndarray  # (1,) _COUNTERS
    is_uncertain: bool
    refinement_deviations: float
    # By probe:
    shard_indices: np.ndarray  # int32
    probe_terms: np.ndarray  # _PROBE_TERMS
    # By probe and hyperplane:
    hyperplane_terms: np.ndarray  # _HYPERPLANE_TERMS
    packed_gradients: np.ndarray  # int32 words of four int8
    # By scanned tile:
    tiles: np.ndarray  # int32: the tile's number in its shard
    probes: np.ndarray  # int32
    lane_masks: np.ndarray  # int32, one bit per eligible row
    upper_bounds: np.ndarray  # float32; -inf once the tile is refined
    # By refined tile:
    scan_indices: np.ndarray  # int32: its index among the scanned tiles
    coarse_bounds: np.ndarray  # float32: the upper bound that it had
    estimates: np.ndarray  # float32, TILE_SIZE per tile; -inf if ineligible or taken


@jit_internal
def count_tiles(lists: ShardLists, cells: np.ndarray) -> int:
    """Return the number of tiles that hold the rows of the (n,) int64 `cells`."""
    count = 0
    for cell in cells:
        count += -(-lists.sizes[cell] // TILE_SIZE)
    return count


@jit_internal
def create_pool(
    lists: ShardLists,
    hyperplane_count: int,
    max_probes: int,
    max_tiles: int,
    is_uncertain: bool,
    refinement_deviations: float,
) -> CandidatePool:
    """Return an empty pool of the given capacity. Memory that is never written costs nothing."""
    return CandidatePool(
        counters=np.zeros(1, _COUNTERS),
        is_uncertain=is_uncertain,
        refinement_deviations=refinement_deviations,
        shard_indices=np.empty(max_probes, np.int32),
        probe_terms=np.empty(max_probes, _PROBE_TERMS),
        hyperplane_terms=np.empty(max_probes * hyperplane_count, _HYPERPLANE_TERMS),
        packed_gradients=np.empty((max_probes * hyperplane_count, 4 * lists.tiles.middle.shape[1]), np.int32),
        tiles=np.empty(max_tiles, np.int32),
        probes=np.empty(max_tiles, np.int32),
        lane_masks=np.empty(max_tiles, np.int32),
        upper_bounds=np.empty(max_tiles, np.float32),
        scan_indices=np.empty(max_tiles, np.int32),
        coarse_bounds=np.empty(max_tiles, np.float32),
        estimates=np.empty(max_tiles * TILE_SIZE, np.float32),
    )


@jit_internal
def estimate_tiles(lists: ShardLists, pool: CandidatePool, scan_indices: np.ndarray, refine: bool) -> None:
    """Compute the upper bounds of the scanned tiles at the (n,) int64 `scan_indices`, or `refine` them."""
    # Reading a tuple's array field updates a reference count, so it is done outside the loop.
    coarse = lists.tiles.coarse
    middle = lists.tiles.middle
    probe_terms = pool.probe_terms
    hyperplane_terms = pool.hyperplane_terms
    gradients = pool.packed_gradients
    tiles = pool.tiles
    probes = pool.probes
    lane_masks = pool.lane_masks
    upper_bounds = pool.upper_bounds
    refined_scan_indices = pool.scan_indices
    coarse_bounds = pool.coarse_bounds
    estimates = pool.estimates
    is_uncertain = pool.is_uncertain
    hyperplane_count = np.uint64(len(hyperplane_terms) // len(probe_terms))
    words_per_tile = coarse.shape[1] * TILE_SIZE
    zero_point = np.float32(HIGH_ZERO_POINT if refine else HIGH_ZERO_POINT - MIDDLE_MEAN)
    refined_count = np.uint64(pool.counters[0].refined_tiles)
    for i in range(len(scan_indices)):
        index = np.uint64(scan_indices[i])
        upcoming_tile = tiles[np.uint64(scan_indices[min(i + _PREFETCH_TILES, len(scan_indices) - 1)])]
        tile = tiles[index]
        probe = np.uint64(probes[index])
        prefetch_element(coarse, upcoming_tile * words_per_tile)
        vector_scales, squared_norms = unpack_bfloat16(load_lanes(coarse, tile * words_per_tile))
        excess = squared_norms - probe_terms[probe].squared_radius
        attenuation = compute_exp2(probe_terms[probe].log2_damping * excess)
        scores = load_lanes(_INFINITIES, 0)
        for h in range(probe * hyperplane_count, (probe + np.uint64(1)) * hyperplane_count):
            terms = hyperplane_terms[h]
            product = multiply_two_bit_codes(coarse, tile, 1, upcoming_tile, gradients, h) * np.float32(4)
            if refine:
                product = product + multiply_two_bit_codes(middle, tile, 0, upcoming_tile, gradients, h)
            change = (product - zero_point * terms.byte_sum) * (vector_scales * terms.scale)
            change = change + terms.convexity * change * select_greater(change, _ZERO, change, _ZERO)
            slope = select_greater(excess, _ZERO, terms.outer_slope, terms.inner_slope)
            estimate = attenuation * (terms.value + change) + (slope * excess + terms.bias)
            scores = select_greater(estimate, scores, scores, estimate)
        scores = compute_rank_score(scores, is_uncertain)
        if not refine:
            scores = scores + attenuation * vector_scales * probe_terms[probe].error_margin
        scores = select_greater(scores, MIN_VALUE, scores, MIN_VALUE)
        scores = select_greater(squared_norms, probe_terms[probe].max_squared_norm, _NO_ESTIMATE, scores)
        scores = mask_lanes(np.uint16(lane_masks[index]), scores)
        if refine:
            store_lanes(estimates, refined_count * np.uint64(TILE_SIZE), scores)
            refined_scan_indices[refined_count] = index
            coarse_bounds[refined_count] = upper_bounds[index]
            upper_bounds[index] = -np.inf
            refined_count += np.uint64(1)
        else:
            upper_bounds[index] = reduce_max(scores)
    pool.counters[0].refined_tiles = refined_count


@jit_internal
def _record_probes(
    lists: ShardLists,
    shard_index: int,
    cells: np.ndarray,
    linearizations: Linearizations,
    pool: CandidatePool,
) -> None:
    """Append the terms and the int8 gradients of the (n,) int64 `cells` to `pool`."""
    values, gradients, outer_slopes, inner_slopes, convexities, bias, damping, max_squared_norm = (
        linearizations
    )
    width = gradients.shape[2]
    words, row_terms = quantize_rows(gradients.reshape((-1, width)), 0, width, MAX_SIGNED_BYTE)
    first_probe = pool.counters[0].probes
    shard_indices = pool.shard_indices
    probe_terms = pool.probe_terms
    hyperplane_terms = pool.hyperplane_terms
    packed_gradients = pool.packed_gradients
    for i, cell in enumerate(cells):
        probe = first_probe + i
        max_squared_gradient = np.float32(0)
        for h in range(len(bias)):
            source = h * len(cells) + i
            target = probe * len(bias) + h
            terms = hyperplane_terms[target]
            terms.scale = HIGH_STEP * row_terms[source].scale
            terms.byte_sum = row_terms[source].byte_sum
            terms.value = values[h, i]
            terms.convexity = convexities[h, i]
            terms.outer_slope = outer_slopes[h, i]
            terms.inner_slope = inner_slopes[h, i]
            terms.bias = bias[h]
            max_squared_gradient = max(max_squared_gradient, row_terms[source].addend)
            for word in range(packed_gradients.shape[1]):
                packed_gradients[target, word] = words[source, word] if word < words.shape[1] else 0
        shard_indices[probe] = shard_index
        probe_terms[probe].squared_radius = lists.squared_radii[cell]
        probe_terms[probe].max_squared_norm = max_squared_norm
        probe_terms[probe].log2_damping = -LOG2_E * damping
        probe_terms[probe].error_margin = (
            pool.refinement_deviations * HIGH_STEP * MIDDLE_DEVIATION * np.sqrt(max_squared_gradient)
        )


@jit_internal
def _apply_filter(lists: ShardLists, pool: CandidatePool, start: int, stop: int) -> int:
    """Apply `lists.mask` to the scanned tiles `start:stop`, drop the empty ones, and return the new stop."""
    rows = lists.tiles.rows
    mask = lists.mask
    tiles = pool.tiles
    probes = pool.probes
    lane_masks = pool.lane_masks
    last_row = np.uint32(8 * len(mask) - 1)
    end = start
    for i in range(start, stop):
        prefetch_element(rows, tiles[min(i + _PREFETCH_TILES, stop - 1)] * TILE_SIZE)
        allowed = np.uint32(0)
        tile = tiles[i]
        for lane in range(TILE_SIZE):
            row = min(
                np.uint32(rows[tile, lane]), last_row
            )  # The tile may hold rows newer than the snapshot.
            allowed |= np.uint32((mask[row >> np.uint32(3)] >> (row & np.uint32(7)) & 1) << lane)
        tiles[end] = tile
        probes[end] = probes[i]
        lane_masks[end] = lane_masks[i] & allowed
        end += lane_masks[end] != 0
    return end


@jit_internal
def scan_lists(
    lists: ShardLists,
    shard_index: int,
    cells: np.ndarray,
    linearizations: Linearizations,
    pool: CandidatePool,
) -> None:
    """Add the tiles of the (n,) int64 `cells` to `pool`, with their upper bounds."""
    _record_probes(lists, shard_index, cells, linearizations, pool)
    next_tiles = lists.tiles.next_tiles
    first_tiles = lists.first_tiles
    sizes = lists.sizes
    tiles = pool.tiles
    probes = pool.probes
    lane_masks = pool.lane_masks
    counters = pool.counters[0]
    start = counters.scanned_tiles
    end = start
    for i, cell in enumerate(cells):
        upcoming_tile = first_tiles[cells[min(i + _PREFETCH_CELLS, len(cells) - 1)]]
        for line in range(4):
            prefetch_element(next_tiles, upcoming_tile + 16 * line)
        tile = first_tiles[cell]
        probe = counters.probes
        for remaining_rows in range(sizes[cell], 0, -TILE_SIZE):
            index = np.uint64(end)
            tiles[index] = tile
            probes[index] = probe
            lane_masks[index] = (1 << min(remaining_rows, TILE_SIZE)) - 1
            tile = next_tiles[np.uint64(tile)]
            end += 1
        counters.probes = probe + 1
        counters.rows += sizes[cell]
    counters.scanned_tiles = _apply_filter(lists, pool, start, end) if len(lists.mask) else end
    estimate_tiles(lists, pool, np.arange(start, counters.scanned_tiles), False)
