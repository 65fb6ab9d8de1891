"""The table of the rows that a guided search has rescored, and the evidence that each gives."""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import concatenate_chunks, find_equal, gather_rows
from topclass.jit.compiler import jit_internal
from topclass.search.guided.cell_ranking import CellRanking
from topclass.search.guided.seed_candidates import Seeds, is_seed
from topclass.search.rank_score import compute_rank_score
from topclass.search.scan.candidate_pool import EstimatedRows
from topclass.search.scan.list_scanner import ShardLists
from topclass.search.scoring.quantized_model import PreparedModel
from topclass.search.scoring.row_scoring import score_slots


class RescoredRows(NamedTuple):
    """One element per row. The float32 fields are relative to `CellRanking.score_offset`."""

    shard_indices: np.ndarray  # int32
    slots: np.ndarray  # int64
    scores: np.ndarray  # float64
    error_scales: np.ndarray  # float64; inf if the score is unknown
    rank_scores: np.ndarray  # float32; -inf if the score is unknown
    estimates: np.ndarray  # float32: the threshold at which the row is taken from the pool; inf for a seed
    probes: np.ndarray  # int64; -1 for a seed


@jit_internal
def allocate_rows(shard_indices: np.ndarray, slots: np.ndarray) -> RescoredRows:
    """Return a table of seeds without scores, for (n,) int32 `shard_indices` and (n,) int64 `slots`."""
    count = len(slots)
    return RescoredRows(
        shard_indices=shard_indices,
        slots=slots,
        scores=np.empty(count),
        error_scales=np.empty(count),
        rank_scores=np.empty(count, np.float32),
        estimates=np.full(count, np.inf, np.float32),
        probes=np.full(count, -1, np.int64),
    )


@jit_internal
def allocate_estimated_rows(
    ranking: CellRanking, taken: EstimatedRows, seeds_by_shard: list[Seeds]
) -> RescoredRows:
    """Return a table without scores for those rows taken from `ranking.pool` that are not seeds."""
    rows = allocate_rows(gather_rows(ranking.pool.shard_indices, taken.probes), taken.slots)
    _, _, _, _, _, estimates, probes = rows
    for i, probe in enumerate(taken.probes):
        # A row is not taken until its tile is refined, so a low coarse bound is an error of its estimate too.
        estimates[i] = min(taken.estimates[i], taken.coarse_bounds[i])
        probes[i] = probe
    for shard_index, seeds in enumerate(seeds_by_shard):
        rows = remove_seeds(rows, seeds, shard_index)
    return rows


@jit_internal
def concatenate_rows(first: RescoredRows, second: RescoredRows) -> RescoredRows:
    """Return a table with the rows of both."""
    return RescoredRows(
        shard_indices=concatenate_chunks([first.shard_indices, second.shard_indices]),
        slots=concatenate_chunks([first.slots, second.slots]),
        scores=concatenate_chunks([first.scores, second.scores]),
        error_scales=concatenate_chunks([first.error_scales, second.error_scales]),
        rank_scores=concatenate_chunks([first.rank_scores, second.rank_scores]),
        estimates=concatenate_chunks([first.estimates, second.estimates]),
        probes=concatenate_chunks([first.probes, second.probes]),
    )


@jit_internal
def remove_seeds(rows: RescoredRows, seeds: Seeds, shard_index: int) -> RescoredRows:
    """Return those of `rows` that are not among the `seeds` of this shard."""
    if not len(seeds.slots):
        return rows
    shard_indices = rows.shard_indices
    lane_masks = seeds.lane_masks
    indices = np.empty(len(shard_indices), np.int64)
    count = 0
    for i, slot in enumerate(rows.slots):
        indices[count] = i
        count += not (shard_indices[i] == shard_index and is_seed(lane_masks, slot))
    indices = indices[:count]
    return RescoredRows(
        shard_indices=gather_rows(shard_indices, indices),
        slots=gather_rows(rows.slots, indices),
        scores=gather_rows(rows.scores, indices),
        error_scales=gather_rows(rows.error_scales, indices),
        rank_scores=gather_rows(rows.rank_scores, indices),
        estimates=gather_rows(rows.estimates, indices),
        probes=gather_rows(rows.probes, indices),
    )


@jit_internal
def rescore_rows(
    prepared: PreparedModel,
    shards: list[ShardLists],
    ranking: CellRanking,
    pruning_threshold: float,
    rows: RescoredRows,
) -> None:
    """Fill in the scores, error scales and rank scores of `rows`."""
    shard_indices, slots, scores, error_scales, rank_scores, _, _ = rows
    is_uncertain = ranking.pool.is_uncertain
    for shard_index, lists in enumerate(shards):
        indices = find_equal(shard_indices, shard_index)
        shard_scores, shard_error_scales = score_slots(
            prepared,
            ranking.model,
            ranking.upper_bound_model,
            pruning_threshold,
            lists,
            gather_rows(slots, indices),
        )
        for i, index in enumerate(indices):
            scores[index] = shard_scores[i]
            error_scales[index] = shard_error_scales[i]
            rank_score = compute_rank_score(shard_scores[i], is_uncertain) - ranking.score_offset
            rank_scores[index] = rank_score if rank_score < np.inf else -np.inf


@jit_internal
def rescore_seeds(
    prepared: PreparedModel,
    shards: list[ShardLists],
    ranking: CellRanking,
    pruning_threshold: float,
    seeds: Seeds,
    shard_index: int,
) -> RescoredRows:
    """Rescore one shard's `seeds`. Those that their codes cannot rank are left without a score."""
    rows = allocate_rows(np.full(len(seeds.slots), shard_index, np.int32), seeds.slots)
    rescore_rows(prepared, shards, ranking, pruning_threshold, rows)
    _, _, scores, error_scales, rank_scores, _, _ = rows
    for i, factor in enumerate(seeds.error_factors):
        error_scales[i] *= factor
        if factor == np.inf:
            scores[i] = np.nan
            rank_scores[i] = -np.inf
    return rows
