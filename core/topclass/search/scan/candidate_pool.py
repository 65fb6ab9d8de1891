"""Selection of the best estimates in a pool, refining only as many tiles as that needs.

A row that has been taken is never returned again.
"""

from typing import NamedTuple

import numpy as np
from numba.typed import List

from topclass.jit.arrays import find_equal, gather_rows
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.mifile.residual_codec import TILE_SIZE
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.list_scanner import CandidatePool, ShardLists, estimate_tiles
from topclass.simd.selection import (
    MIN_VALUE,
    count_at_least,
    find_at_least,
    find_joint_threshold,
    find_maximum,
)


class EstimatedRows(NamedTuple):
    """Rows taken from a pool."""

    slots: np.ndarray  # (n,) int64
    estimates: np.ndarray  # (n,) float32
    probes: np.ndarray  # (n,) int64
    coarse_bounds: np.ndarray  # (n,) float32: the upper bounds of their tiles before refinement


@jit_entry
def wrap_shard(lists: ShardLists) -> list[ShardLists]:
    """Return a typed list that holds only `lists`."""
    shards = List()
    shards.append(lists)
    return shards


@jit_entry
def _append_shard(shards: list[ShardLists], lists: ShardLists) -> None:
    """Append `lists` to a typed list."""
    shards.append(lists)


def to_typed_list(shards: list[ShardLists]) -> list[ShardLists]:
    """Convert a non-empty list. Numba does not cache the methods of a typed list that Python builds."""
    typed_list = wrap_shard(shards[0])
    for lists in shards[1:]:
        _append_shard(typed_list, lists)
    return typed_list


@jit_internal
def _refine_tiles(shards: list[ShardLists], pool: CandidatePool, scan_indices: np.ndarray) -> None:
    """Refine the scanned tiles at the (n,) int64 `scan_indices`, shard by shard."""
    shard_indices = gather_rows(pool.shard_indices, gather_rows(pool.probes, scan_indices).astype(np.int64))
    for shard_index in range(len(shards)):
        shard_scan_indices = gather_rows(scan_indices, find_equal(shard_indices, shard_index))
        estimate_tiles(shards[shard_index], pool, shard_scan_indices, True)


@jit_internal
def _take_positions(pool: CandidatePool, positions: np.ndarray) -> EstimatedRows:
    """Remove and return the rows at the (n,) int64 `positions` of `pool.estimates`."""
    slots = np.empty(len(positions), np.int64)
    estimates = np.empty(len(positions), np.float32)
    probes = np.empty(len(positions), np.int64)
    coarse_bounds = np.empty(len(positions), np.float32)
    pool_bounds = pool.coarse_bounds
    scan_indices = pool.scan_indices
    pool_tiles = pool.tiles
    pool_probes = pool.probes
    pool_estimates = pool.estimates
    for i, position in enumerate(positions):
        scan_index = scan_indices[position // TILE_SIZE]
        slots[i] = pool_tiles[scan_index] * TILE_SIZE + position % TILE_SIZE
        probes[i] = pool_probes[scan_index]
        estimates[i] = pool_estimates[position]
        coarse_bounds[i] = pool_bounds[position // TILE_SIZE]
        pool_estimates[position] = -np.inf
    return EstimatedRows(slots, estimates, probes, coarse_bounds)


@jit_internal
def take_best(
    shards: list[ShardLists], pool: CandidatePool, count: int, taken_estimates: np.ndarray
) -> EstimatedRows:
    """Take the rows that are among the best `count`, counting the float32 `taken_estimates` of past calls."""
    counters = pool.counters[0]
    upper_bounds = pool.upper_bounds[: counters.scanned_tiles]
    threshold = find_maximum(upper_bounds)  # No unrefined tile exceeds it.
    is_exhausted = False
    while True:
        estimates = pool.estimates[: TILE_SIZE * counters.refined_tiles]
        missing_count = (
            count - count_at_least(taken_estimates, threshold) - count_at_least(estimates, threshold)
        )
        if missing_count <= 0 or is_exhausted:
            break
        tile_count = max(missing_count // 2, counters.refined_tiles // 8, PARAMETERS.min_refinement_tiles)
        threshold = find_joint_threshold(upper_bounds, upper_bounds[:0], tile_count, tile_count // 2)
        _refine_tiles(shards, pool, find_at_least(upper_bounds, threshold))
        is_exhausted = threshold == MIN_VALUE
    positions = find_at_least(estimates, threshold)
    values = gather_rows(estimates, positions)
    best = find_at_least(values, find_joint_threshold(values, taken_estimates, count, 0))
    return _take_positions(pool, gather_rows(positions, best))


@jit_internal
def take_at_least(shards: list[ShardLists], pool: CandidatePool, thresholds: np.ndarray) -> EstimatedRows:
    """Take every row whose estimate reaches its probe's element of the (probes,) float32 `thresholds`."""
    counters = pool.counters[0]
    upper_bounds = pool.upper_bounds[: counters.scanned_tiles]
    probes = pool.probes
    scan_indices = np.empty(len(upper_bounds) + 1, np.int64)
    count = 0
    for i in range(len(upper_bounds)):
        scan_indices[count] = i
        count += upper_bounds[i] >= thresholds[probes[i]]
    _refine_tiles(shards, pool, scan_indices[:count])
    positions = np.empty(TILE_SIZE * counters.refined_tiles + 1, np.int64)
    count = 0
    for tile in range(counters.refined_tiles):
        threshold = thresholds[probes[pool.scan_indices[tile]]]
        for position in range(TILE_SIZE * tile, TILE_SIZE * (tile + (threshold < np.inf))):
            positions[count] = position
            count += pool.estimates[position] >= threshold
    return _take_positions(pool, positions[:count])
