"""The ranking of all shards' cells by the model, and the probing of the best of them."""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import concatenate_chunks
from topclass.jit.compiler import jit_internal
from topclass.search.guided.local_model import (
    CellGeometry,
    Corrections,
    calibrate_model,
    compute_cell_bounds,
    compute_cell_geometry,
    compute_linearizations,
    evaluate_cells,
)
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.list_scanner import CandidatePool, ShardLists, count_tiles, create_pool, scan_lists
from topclass.search.scoring.kernel_evaluation import QuantizedModel
from topclass.search.scoring.quantized_model import PreparedModel, truncate_model
from topclass.simd.selection import MIN_VALUE, find_at_least, find_threshold


class RankingOptions(NamedTuple):
    """How the cells are ranked."""

    is_uncertain: bool
    has_peaks: bool  # whether f may peak at the positive support vectors
    corrections: Corrections
    use_all_gradients: bool  # Otherwise the deviations are extrapolated from a sample of cells.
    try_low_precision: bool
    upper_bound_term_count: int  # 0 disables the upper-bound model.


class CellRanking(NamedTuple):
    """The state of a guided search. Its float32 rank scores are relative to `score_offset`."""

    model: QuantizedModel
    upper_bound_model: QuantizedModel
    geometries: list[CellGeometry]  # by shard
    corrections: Corrections
    score_offset: float
    bias: np.ndarray  # (hyperplanes,) float32
    pool: CandidatePool
    # By cell, with the shards concatenated:
    priorities: np.ndarray
    upper_bounds: np.ndarray
    pending_priorities: np.ndarray  # -inf once the cell is probed
    # By probe:
    probe_priorities: np.ndarray


@jit_internal
def _compute_deviation_proxies(
    geometry: CellGeometry, lists: ShardLists, sums: np.ndarray, hyperplane_count: int
) -> np.ndarray:
    """Return (cells,) float64 values about proportional to the deviations: radius times error scale.

    `sums` is (sums, cells) float32.
    """
    proxies = np.empty(len(geometry.cell_variances))
    for cell in range(len(proxies)):
        proxies[cell] = np.sqrt(geometry.cell_variances[cell] * lists.typical_squared_norm)
        proxies[cell] *= sums[hyperplane_count, cell] if len(sums) > hyperplane_count else 1
    return proxies


@jit_internal
def rank_cells(prepared: PreparedModel, shards: list[ShardLists], options: RankingOptions) -> CellRanking:
    """Compute every cell's priority and upper bound, and create an empty pool."""
    is_uncertain = options.is_uncertain
    hyperplane_count = len(prepared.bias)
    score_offset = 0.0
    if not is_uncertain:
        score_offset = np.inf
        for constant in prepared.bias:
            score_offset = min(score_offset, constant)
    bias = np.empty(hyperplane_count, np.float32)
    for hyperplane in range(hyperplane_count):
        bias[hyperplane] = prepared.bias[hyperplane] - score_offset
    geometries = [compute_cell_geometry(prepared, lists) for lists in shards]
    model, sample_cells, sample_deviations = calibrate_model(
        prepared, geometries[0], shards[0], bias, options.try_low_precision
    )
    term_count = options.upper_bound_term_count
    upper_bound_model = truncate_model(model, term_count) if term_count else model
    shard_priorities = [bias] * len(shards)  # Placeholders of the right type.
    shard_bounds = [bias] * len(shards)
    deviation_ratios = np.empty(hyperplane_count)
    tile_count = 0
    for shard_index, lists in enumerate(shards):
        cells = np.arange(len(lists.sizes))
        geometry = geometries[shard_index]
        if options.use_all_gradients:
            linearizations, deviations = compute_linearizations(
                model, geometry, lists, cells, bias, options.corrections
            )
            sums = linearizations.values
        else:
            sums = evaluate_cells(upper_bound_model, geometry, lists, cells, 0).sums
            proxies = _compute_deviation_proxies(geometry, lists, sums, hyperplane_count)
            deviations = np.empty_like(sums)
            for hyperplane in range(hyperplane_count):
                if shard_index == 0:
                    deviation_sum = 0.0
                    proxy_sum = 0.0
                    for i, cell in enumerate(sample_cells):
                        deviation_sum += sample_deviations[hyperplane, i]
                        proxy_sum += proxies[cell]
                    deviation_ratios[hyperplane] = deviation_sum / max(proxy_sum, 1e-300)
                for cell in cells:
                    deviations[hyperplane, cell] = deviation_ratios[hyperplane] * proxies[cell]
        shard_priorities[shard_index] = compute_cell_bounds(
            sums, bias, deviations, PARAMETERS.priority_deviations, is_uncertain
        )
        shard_bounds[shard_index] = compute_cell_bounds(
            sums, bias, deviations, PARAMETERS.upper_bound_deviations, is_uncertain
        )
        tile_count += count_tiles(lists, cells)
    priorities = concatenate_chunks(shard_priorities)
    cell_count = len(priorities)
    pending_priorities = np.empty(cell_count, np.float32)
    for cell in range(cell_count):
        priorities[cell] = (
            priorities[cell] if priorities[cell] > MIN_VALUE else MIN_VALUE
        )  # Replaces NaN too.
        pending_priorities[cell] = priorities[cell]
    return CellRanking(
        model=model,
        upper_bound_model=upper_bound_model,
        geometries=geometries,
        corrections=options.corrections,
        score_offset=score_offset,
        bias=bias,
        pool=create_pool(
            shards[0],
            hyperplane_count,
            cell_count,
            tile_count,
            is_uncertain,
            PARAMETERS.refinement_deviations,
        ),
        priorities=priorities,
        upper_bounds=concatenate_chunks(shard_bounds),
        pending_priorities=pending_priorities,
        probe_priorities=np.empty(cell_count, np.float32),
    )


@jit_internal
def probe_cells(shards: list[ShardLists], ranking: CellRanking, probe_count: int) -> None:
    """Scan those of the best `probe_count` cells that have not been probed."""
    threshold = find_threshold(ranking.priorities, probe_count)
    pool = ranking.pool
    start = 0
    for shard_index, lists in enumerate(shards):
        pending_priorities = ranking.pending_priorities[start : start + len(lists.sizes)]
        start += len(lists.sizes)
        cells = find_at_least(pending_priorities, threshold)
        if not len(cells):
            continue
        linearizations, _ = compute_linearizations(
            ranking.model, ranking.geometries[shard_index], lists, cells, ranking.bias, ranking.corrections
        )
        probe_priorities = ranking.probe_priorities[pool.counters[0].probes :]
        for i, cell in enumerate(cells):
            probe_priorities[i] = pending_priorities[cell]
            pending_priorities[cell] = -np.inf
        scan_lists(lists, shard_index, cells, linearizations, pool)
