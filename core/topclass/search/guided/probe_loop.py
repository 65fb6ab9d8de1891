"""The loop of `guided`: probe cells and rescore the best estimates until few misses are expected.

The loop is one compiled call, because interpreter overhead would otherwise double its time.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import concatenate_chunks, find_equal, gather_rows
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.search.candidates import Candidates
from topclass.search.guided.cell_ranking import CellRanking, RankingOptions, probe_cells, rank_cells
from topclass.search.guided.rescored_rows import (
    RescoredRows,
    allocate_estimated_rows,
    allocate_rows,
    concatenate_rows,
    remove_seeds,
    rescore_rows,
    rescore_seeds,
)
from topclass.search.guided.seed_candidates import Seeds, find_seeds
from topclass.search.guided.termination import (
    MissModel,
    ResultWindow,
    compute_band_growth,
    estimate_misses,
    find_distinct,
)
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.candidate_pool import EstimatedRows, take_at_least, take_best
from topclass.search.scan.list_scanner import ShardLists
from topclass.search.scoring.quantized_model import PreparedModel
from topclass.search.scoring.row_scoring import score_rows
from topclass.simd.selection import MIN_VALUE, count_at_least, find_threshold

_ROUNDING_TOLERANCE = 1e-9  # Without it, the sum could exceed the limit while neither order grows.


class SearchBudget(NamedTuple):
    """The goal and the limits of one search, in rows and cells over all shards."""

    k: int
    min_score: float  # or -inf
    max_rank_score: float  # the cursor's, or inf
    max_miss_fraction: float
    initial_probe_count: int
    initial_rescore_count: int
    # The search gives up if it would rescore more rows than this while it expects more misses than this:
    fallback_rescore_count: int
    fallback_miss_fraction: float
    miss_model: MissModel


class SlotAddresses(NamedTuple):
    """Rows of several shards."""

    shard_indices: np.ndarray  # (n,) int32
    slots: np.ndarray  # (n,) int64


class ProbeResult(NamedTuple):
    """The rescored rows, and the work that finding them took."""

    candidates: Candidates  # with slots in place of row numbers
    is_low_precision: bool
    probe_count: int
    estimated_count: int
    miss_fraction: float  # the expected fraction of the results that was not rescored
    has_given_up: bool


class _Assessment(NamedTuple):
    """What the rescored rows say about the results."""

    probe_miss_fraction: float  # the expected fraction of the results that is in unprobed cells
    rescore_miss_fraction: float  # the same for the rows of the probed cells that have not been rescored
    threshold: np.float32  # the lowest rank score in the window
    pruning_threshold: np.float32  # A row below it cannot plausibly be a result.
    window_size: int
    cell_error_multiplier: float


@jit_internal
def _assess_results(
    ranking: CellRanking, rescored: RescoredRows, taken_estimates: np.ndarray, budget: SearchBudget
) -> _Assessment:
    """Apply the stopping rule. `taken_estimates` are those of all rows taken from the pool."""
    rank_scores = rescored.rank_scores
    min_rank_score = np.float32(budget.min_score - ranking.score_offset)
    if ranking.pool.is_uncertain:  # `min_score` does not end this order, but removes rows from it.
        min_rank_score = MIN_VALUE
        for i, score in enumerate(rescored.scores):
            rank_scores[i] = -np.inf if score < budget.min_score else rank_scores[i]
    distinct = find_distinct(rank_scores)
    scores = gather_rows(rank_scores, distinct)
    cursor = np.float32(budget.max_rank_score - ranking.score_offset)
    kth_score = max(
        find_threshold(rank_scores, count_at_least(rank_scores, cursor) + budget.k), min_rank_score
    )
    start = count_at_least(scores, cursor)
    window = ResultWindow(start, max(count_at_least(scores, kth_score), start + PARAMETERS.min_window_size))
    size = window.stop - window.start
    band_growth = compute_band_growth(budget.max_miss_fraction * size, budget.miss_model)
    counters = ranking.pool.counters[0]
    probe_priorities = ranking.probe_priorities
    priorities = np.empty(len(distinct), np.float32)
    for i, probe in enumerate(gather_rows(rescored.probes, distinct)):
        priorities[i] = probe_priorities[probe] if probe >= 0 else np.inf
    probe_misses = estimate_misses(
        scores,
        priorities,
        ranking.priorities,
        counters.probes,
        len(ranking.priorities),
        window,
        band_growth,
        budget.miss_model,
    )
    rescore_misses = estimate_misses(
        scores,
        gather_rows(rescored.estimates, distinct),
        taken_estimates,
        max(len(taken_estimates), 1),
        counters.rows,
        window,
        band_growth,
        budget.miss_model,
    )
    unfilled = max(window.stop - len(scores), 0)
    return _Assessment(
        probe_miss_fraction=probe_misses / size,
        rescore_miss_fraction=(rescore_misses + unfilled) / size,
        threshold=find_threshold(scores, window.stop),
        pruning_threshold=find_threshold(scores, int(PARAMETERS.pruning_rank_factor * window.stop)),
        window_size=size,
        # One cell's misses matter less if many are allowed.
        cell_error_multiplier=max(PARAMETERS.cell_error_multiplier * (band_growth - 1), 1.0),
    )


@jit_internal
def _select_peaks(prepared: PreparedModel, ranking: CellRanking, threshold: float) -> np.ndarray:
    """Return all positive support vectors if f reaches `threshold` at any of a sample, and otherwise none."""
    vectors = prepared.positive_support_vectors
    sample = np.arange(0, len(vectors), len(vectors) // PARAMETERS.support_vector_sample_size + 1)
    is_reached = False
    for score in score_rows(prepared, ranking.model, gather_rows(vectors, sample)).scores:
        is_reached |= not score < threshold
    return vectors[: len(vectors) if is_reached else 0]


@jit_internal
def _take_underestimated(
    shards: list[ShardLists],
    ranking: CellRanking,
    rescored: RescoredRows,
    assessment: _Assessment,
    min_score: float,
) -> EstimatedRows:
    """Take the rows that would reach the threshold if they erred like the worst row rescored in their cell.

    Rank scores below `min_score` are ignored, because a pruned row has only an upper bound.
    """
    _, _, _, _, rank_scores, estimates, probes = rescored
    threshold = assessment.threshold
    multiplier = assessment.cell_error_multiplier
    thresholds = np.full(ranking.pool.counters[0].probes, threshold, np.float32)
    for i, probe in enumerate(probes):
        if probe >= 0 and rank_scores[i] >= min_score:
            error = rank_scores[i] - estimates[i]
            thresholds[probe] = min(thresholds[probe], max(threshold - multiplier * error, MIN_VALUE))
    return take_at_least(shards, ranking.pool, thresholds)


@jit_internal
def _grow_depth(depth: int, miss_fraction: float, other_miss_fraction: float, budget: SearchBudget) -> int:
    """Return the next depth of an order. The other order keeps its misses, up to half of those allowed."""
    allowed = budget.max_miss_fraction - min(other_miss_fraction, budget.max_miss_fraction / 2)
    if miss_fraction <= allowed:
        return depth
    growth = (miss_fraction / allowed) ** (1 / budget.miss_model.max_tail_exponent)  # Less cannot suffice.
    growth = growth if growth < PARAMETERS.max_depth_growth else PARAMETERS.max_depth_growth
    return int(depth * max(growth, PARAMETERS.min_depth_growth)) + 1


@jit_entry
def run_probe_loop(
    prepared: PreparedModel,
    shards: list[ShardLists],
    options: RankingOptions,
    budget: SearchBudget,
    neighbours: SlotAddresses,
) -> ProbeResult:
    """Search all `shards`. The `neighbours` are added to the seeds."""
    ranking = rank_cells(prepared, shards, options)
    counters = ranking.pool.counters[0]
    cell_count = len(ranking.priorities)
    is_pruning = options.upper_bound_term_count > 0
    pruning_threshold = -np.inf
    probe_count = min(budget.initial_probe_count, cell_count)
    # Pruning needs a threshold, so its first pass is smaller.
    rescore_count = budget.initial_rescore_count - is_pruning * PARAMETERS.initial_rescore_count
    rescored = allocate_rows(neighbours.shard_indices[:0], neighbours.slots[:0])
    seeds_by_shard = [Seeds(rescored.slots, rescored.scores, np.empty(0, np.uint16))][:0]  # Typed and empty.
    taken_estimates = np.empty(0, np.float32)
    assessment = _Assessment(0.0, 1.0, MIN_VALUE, MIN_VALUE, 0, 0.0)
    miss_fraction = 1.0
    has_converged = False
    has_given_up = False
    while True:
        if has_converged:
            min_score = pruning_threshold - ranking.score_offset
            taken = _take_underestimated(shards, ranking, rescored, assessment, min_score)
        else:
            if counters.probes < probe_count:
                probe_cells(shards, ranking, probe_count)
            taken = take_best(shards, ranking.pool, rescore_count, taken_estimates)
            taken_estimates = concatenate_chunks([taken_estimates, taken.estimates])
        rows = allocate_estimated_rows(ranking, taken, seeds_by_shard)
        if has_converged and not len(rows.slots):
            break
        is_expensive = len(rescored.slots) + len(rows.slots) > budget.fallback_rescore_count
        if is_expensive and not miss_fraction <= budget.fallback_miss_fraction:
            has_given_up = True
            break
        rescore_rows(prepared, shards, ranking, pruning_threshold, rows)
        rescored = concatenate_rows(rescored, rows)
        assessment = _assess_results(ranking, rescored, taken_estimates, budget)
        threshold = assessment.pruning_threshold + ranking.score_offset
        pruning_threshold = threshold if is_pruning else -np.inf
        if not len(seeds_by_shard):
            peaks = _select_peaks(prepared, ranking, threshold if options.has_peaks else np.inf)
            for shard_index, lists in enumerate(shards):
                slots = gather_rows(neighbours.slots, find_equal(neighbours.shard_indices, shard_index))
                seeds = find_seeds(lists, peaks, slots)
                seeds_by_shard.append(seeds)
                if len(seeds.slots):
                    rows = rescore_seeds(prepared, shards, ranking, pruning_threshold, seeds, shard_index)
                    rescored = concatenate_rows(remove_seeds(rescored, seeds, shard_index), rows)
                    assessment = _assess_results(ranking, rescored, taken_estimates, budget)
        miss_fraction = assessment.probe_miss_fraction + assessment.rescore_miss_fraction
        # One cell can hold many results, which its upper bound predicts and the bands do not.
        probe_count = max(counters.probes, count_at_least(ranking.upper_bounds, assessment.threshold))
        min_rescore_count = max(
            budget.initial_rescore_count, PARAMETERS.rescored_rows_per_result * assessment.window_size
        )
        has_converged = False
        if len(taken_estimates) < rescore_count:  # The probed cells have no more rows.
            if counters.probes == cell_count:
                miss_fraction = 0.0
                break
            probe_count = min(2 * probe_count, cell_count)
        elif probe_count > counters.probes or rescore_count * PARAMETERS.min_depth_growth < min_rescore_count:
            rescore_count = max(rescore_count, min_rescore_count)
        elif miss_fraction <= budget.max_miss_fraction * (1 + _ROUNDING_TOLERANCE):
            has_converged = True
        else:
            probe_misses = assessment.probe_miss_fraction
            rescore_misses = assessment.rescore_miss_fraction
            probe_count = min(_grow_depth(probe_count, probe_misses, rescore_misses, budget), cell_count)
            rescore_count = _grow_depth(len(taken_estimates), rescore_misses, probe_misses, budget)
    candidates = Candidates(rescored.shard_indices, rescored.slots, rescored.scores, rescored.error_scales)
    return ProbeResult(
        candidates,
        ranking.model.is_low_precision,
        counters.probes,
        counters.rows,
        miss_fraction,
        has_given_up,
    )
