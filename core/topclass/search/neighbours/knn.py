"""Approximate nearest-neighbour search in the inverted lists.

A similarity is a negated distance. Points are (n, width) float32, in the space of the preprocessed rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry, jit_internal
from topclass.models.distances import Distance
from topclass.query.options import Query
from topclass.query.results import Work
from topclass.search.candidates import Shard
from topclass.search.neighbours.decoded_distances import measure_slots
from topclass.search.neighbours.footrule import find_slots_by_footrule
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.candidate_pool import take_best, wrap_shard
from topclass.search.scan.list_scanner import (
    CandidatePool,
    Linearizations,
    ShardLists,
    count_tiles,
    create_pool,
    scan_lists,
)

POINT_BATCH_SIZE = 256
_MAX_BATCH_SLOTS = 2**20


class _Neighbours(NamedTuple):
    slots: np.ndarray  # (points, count) int64
    similarities: np.ndarray  # (points, count) float32; -inf where there are too few rows


@jit_internal
def scan_distances(
    lists: ShardLists, points: np.ndarray, cells: np.ndarray, refinement_deviations: float
) -> CandidatePool:
    """Estimate the negated squared L2 distance to each row of the (n,) int64 `cells`.

    `points` holds one point for all cells, or one per cell.
    """
    references = lists.references
    dimension_scales = lists.dimension_scales
    weights = lists.weights
    shape = (1, len(cells))
    values = np.empty(shape, np.float32)
    gradients = np.empty((*shape, len(weights)), np.float32)
    for i in range(len(cells)):
        squared_distance = lists.squared_radii[cells[i]]
        point = points[i % len(points)]
        reference = references[cells[i]]
        gradient = gradients[0, i]
        for j in range(len(point)):
            difference = (point[j] - reference[j]) * weights[j]
            squared_distance += difference * difference
            gradient[j] = np.float32(2) * difference * weights[j] * dimension_scales[j]
        values[0, i] = -squared_distance
    slopes = np.full(shape, -1, np.float32)
    linearizations = Linearizations(
        values=values,
        gradients=gradients,
        outer_slopes=slopes,
        inner_slopes=slopes,
        convexities=np.zeros(shape, np.float32),
        bias=np.zeros(1, np.float32),
        damping=0.0,
        max_squared_norm=np.inf,
    )
    pool = create_pool(lists, 1, len(cells), count_tiles(lists, cells), False, refinement_deviations)
    scan_lists(lists, 0, cells, linearizations, pool)
    return pool


@jit_entry
def _search_cells(lists: ShardLists, points: np.ndarray, cells: np.ndarray, count: int) -> _Neighbours:
    """Find each point's `count` nearest rows in its row of `cells`, (points, probes) int64."""
    slots = np.zeros((len(points), count), np.int64)
    similarities = np.empty((len(points), count), np.float32)
    shards = wrap_shard(lists)
    no_estimates = np.empty(0, np.float32)
    for i in range(len(points)):
        pool = scan_distances(lists, points[i : i + 1], cells[i], PARAMETERS.refinement_deviations)
        best = take_best(shards, pool, count, no_estimates)
        min_estimate = np.float32(np.inf)
        for estimate in best.estimates:
            min_estimate = min(min_estimate, estimate)
        size = 0
        for is_tie in (False, True):  # Ties for the last rank may not all fit, so they come last.
            for j, estimate in enumerate(best.estimates):
                if size < count and (estimate == min_estimate) == is_tie:
                    slots[i, size] = best.slots[j]
                    similarities[i, size] = estimate
                    size += 1
        similarities[i, size:] = -np.inf
    return _Neighbours(slots, similarities)


def _search_shard(
    shard: Shard, points: np.ndarray, count: int, min_probe_count: int, metric: Distance | None, work: Work
) -> _Neighbours:
    """Find about the `count` nearest rows to each point. With a `metric`, score them by decoded distance."""
    lists = shard.snapshot.inverted_lists
    count = min(count, shard.count)
    cell_count = len(lists.sizes)
    inverse_selectivity = len(shard.allowed) / shard.count
    probe_count = max(
        min_probe_count,
        PARAMETERS.knn_probe_factor * math.sqrt(cell_count * inverse_selectivity),
        PARAMETERS.knn_rows_per_neighbour * count * cell_count / shard.count,
    )
    cells = lists.quantizer.find_nearest_references(points, min(math.ceil(probe_count), cell_count))
    slots, similarities = _search_cells(shard.lists, points, cells, count)
    work.cells += cells.size
    work.estimated += int(lists.sizes[cells].sum())
    if len(
        incomplete := np.flatnonzero(similarities[:, -1] == -np.inf)
    ):  # A filter left too few rows nearby.
        all_cells = np.tile(np.arange(cell_count), (len(incomplete), 1))
        slots[incomplete], similarities[incomplete] = _search_cells(
            shard.lists, points[incomplete], all_cells, count
        )
        work.cells += all_cells.size
        work.estimated += len(incomplete) * len(shard.allowed)
    return _Neighbours(slots, -measure_slots(shard.lists, points, slots, metric) if metric else similarities)


def find_neighbour_slots(
    shards: Sequence[Shard],
    points: np.ndarray,
    s: int,
    work: Work,
    metric: Distance | None = None,
    min_probe_count: int = 1,
) -> list[np.ndarray]:
    """Return, for each shard, the sorted slots that are among the `s` nearest to any of `points`.

    Args:
        work: Receives the counts of probed cells and estimated rows.
        metric: The distance. None ranks by the estimated L2 distance alone.
        min_probe_count: The least number of cells to probe for each point in each shard.
    """
    min_count = PARAMETERS.knn_min_estimated_count
    if (
        metric
        and len(metric.parts) == 1
        and metric.parts[0].kind != "l1"
        and min(s, points.shape[1]) >= min_count
    ):
        metric = None
    count = PARAMETERS.knn_amplification * max(s, min_count) if metric else s

    def search_batch(batch: slice) -> list[_Neighbours]:
        return [_search_shard(shard, points[batch], count, min_probe_count, metric, work) for shard in shards]

    return _merge_neighbours(search_batch, len(shards), len(points), count, s)


def find_footrule_slots(
    shards: Sequence[Shard], points: np.ndarray, s: int, query: Query, work: Work
) -> list[np.ndarray]:
    """Like `find_neighbour_slots`, but from the shards' posting lists, with `query`'s ks, mpd and amp."""
    metric = shards[0].snapshot.metric
    count = query.amp * s

    def search_batch(batch: slice) -> list[_Neighbours]:
        results = []
        for shard in shards:
            slots = find_slots_by_footrule(
                shard, points[batch], min(count, shard.count), query.ks, query.mpd, work
            )
            # A filter may leave too few rows in the lists. The cells then supply them.
            if len(incomplete := np.flatnonzero((slots >= 0).sum(axis=1) < min(s, shard.count))):
                slots[incomplete] = _search_shard(
                    shard, points[batch][incomplete], count, 1, None, work
                ).slots
            results.append(_Neighbours(slots, -measure_slots(shard.lists, points[batch], slots, metric)))
        return results

    return _merge_neighbours(search_batch, len(shards), len(points), count, s)


def _merge_neighbours(
    search_batch: Callable[[slice], list[_Neighbours]], shard_count: int, point_count: int, count: int, s: int
) -> list[np.ndarray]:
    """Keep each point's `s` nearest of the `count` candidates that `search_batch` finds in each shard."""
    chunks_by_shard: list[list[np.ndarray]] = [[] for _ in range(shard_count)]
    batch_size = max(1, min(POINT_BATCH_SIZE, _MAX_BATCH_SLOTS // (count * shard_count)))
    for start in range(0, point_count, batch_size):
        results = search_batch(slice(start, start + batch_size))
        similarities = np.concatenate([result.similarities for result in results], axis=1)
        rank = max(similarities.shape[1] - s, 0)
        thresholds = np.partition(similarities, rank)[:, rank, None]
        for chunks, result in zip(chunks_by_shard, results, strict=True):
            chunks.append(result.slots[(result.similarities >= thresholds) & (result.slots >= 0)])
    return [deduplicate_slots(np.concatenate(chunks)) for chunks in chunks_by_shard]


def deduplicate_slots(slots: np.ndarray) -> np.ndarray:
    """Return the distinct `slots` in order. Sorting is ten times as fast as `np.unique`, which hashes."""
    slots = np.sort(slots)
    return slots[np.diff(slots, prepend=-1) > 0]
