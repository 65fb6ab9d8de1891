"""The `guided` strategy: the model ranks the cells, and its gradient ranks the rows of each cell."""

import math
from collections.abc import Sequence

import numpy as np

from topclass.query.options import Query
from topclass.query.results import Work
from topclass.search.candidates import Candidates, Shard, collect_lists
from topclass.search.guided.cell_ranking import RankingOptions
from topclass.search.guided.local_model import Corrections, compute_sharpness
from topclass.search.guided.precise_rescoring import narrow_candidates
from topclass.search.guided.probe_loop import SearchBudget, SlotAddresses, run_probe_loop
from topclass.search.guided.termination import MissModel
from topclass.search.neighbours.knn import find_neighbour_slots
from topclass.search.parameters import PARAMETERS
from topclass.search.scoring.approximate_scorer import ApproximateScorer
from topclass.search.scoring.quantized_model import PreparedModel
from topclass.simd.blocks import PANEL_WIDTH

_NO_NEIGHBOURS = SlotAddresses(np.empty(0, np.int32), np.empty(0, np.int64))


def _choose_ranking_options(
    prepared: PreparedModel, shard: Shard, query: Query, sharpness: float
) -> RankingOptions:
    is_uncertain = query.order == "uncertain"
    term_count = prepared.coefficients.shape[1]
    positive_count = prepared.positive_term_count
    is_cheap = shard.lists.references.size * term_count <= PARAMETERS.max_full_gradient_products
    is_large = term_count * len(prepared.multipliers) >= PARAMETERS.min_int8_products
    is_linear = prepared.is_linear  # Its gradient is the same in every cell, and it is never quantized.
    upper_bound_term_count = 0
    is_sharp = sharpness > PARAMETERS.upper_bound_model_sharpness
    if is_sharp and not is_uncertain and 2 * max(positive_count, PANEL_WIDTH) <= term_count:
        preferred_count = math.ceil(PARAMETERS.upper_bound_term_ratio * positive_count)
        upper_bound_term_count = max(min(preferred_count, term_count // 2), PANEL_WIDTH)
    corrections = Corrections(
        PARAMETERS.convexity_factor, PARAMETERS.long_residual_bonus, PARAMETERS.short_residual_bonus
    )
    if is_uncertain:  # A bonus would move an estimate across the boundary as often as towards it.
        corrections = corrections._replace(long_residual_bonus=0.0, short_residual_bonus=0.0)
    return RankingOptions(
        is_uncertain=is_uncertain,
        has_peaks=not is_linear,
        corrections=corrections,
        use_all_gradients=is_cheap and not is_linear,
        try_low_precision=is_large and not is_cheap and not is_linear,
        upper_bound_term_count=upper_bound_term_count,
    )


def _compute_budget(shards: Sequence[Shard], query: Query, row_count: int) -> SearchBudget:
    # A filter thins out every cell, so proportionally more cells hold as many rows.
    selectivity = row_count / sum(shard.snapshot.count for shard in shards)
    # Far fewer than k rows may reach `min_score`, so the window starts small and grows with the results.
    window_size = max(query.k if query.min_score is None else 0, PARAMETERS.min_window_size)
    rescore_count = PARAMETERS.rescored_rows_per_result * window_size + PARAMETERS.initial_rescore_count
    affordable_count = int(PARAMETERS.fallback_cost_fraction * row_count) - PARAMETERS.fixed_cost_rows
    max_miss_fraction = (1 - PARAMETERS.rerank_miss_share) * (1 - query.target_recall)
    return SearchBudget(
        k=query.k,
        min_score=-math.inf if query.min_score is None else query.min_score,
        max_rank_score=query.max_rank_score,
        max_miss_fraction=max_miss_fraction,
        initial_probe_count=math.ceil(PARAMETERS.initial_probe_count * math.sqrt(len(shards)) / selectivity),
        initial_rescore_count=rescore_count,
        fallback_rescore_count=max(affordable_count, 2 * rescore_count),
        fallback_miss_fraction=max(PARAMETERS.fallback_miss_fraction, max_miss_fraction),
        miss_model=MissModel(
            PARAMETERS.tail_sample_size,
            PARAMETERS.max_tail_exponent,
            PARAMETERS.band_prior,
            PARAMETERS.min_band_ratio,
            PARAMETERS.min_band_growth,
        ),
    )


def _find_neighbours(shards: Sequence[Shard], points: np.ndarray, k: int, work: Work) -> SlotAddresses:
    """Return the nearest rows to the positive support vectors `points`, as seeds for a sharp kernel."""
    s = max(PARAMETERS.seed_neighbour_count, math.ceil(4 * max(k, PARAMETERS.min_window_size) / len(points)))
    slots = find_neighbour_slots(shards, points, s, work, min_probe_count=PARAMETERS.seed_probe_count)
    shard_indices = np.arange(len(slots), dtype=np.int32).repeat(list(map(len, slots)))
    return SlotAddresses(shard_indices, np.concatenate(slots))


def find_candidates(
    shards: Sequence[Shard], scorer: ApproximateScorer, query: Query, work: Work
) -> Candidates | None:
    """Return the rescored candidates, or None if `exact` is the cheaper way to `query.target_recall`.

    `work` receives the counts and the estimated recall.
    """
    budget = _compute_budget(shards, query, work.rows)
    if budget.initial_rescore_count > PARAMETERS.fallback_cost_fraction * work.rows:
        return None
    prepared = scorer.prepared
    if prepared.is_linear:  # Its estimates err only by quantization, which needs no extra rows to show.
        budget = budget._replace(
            initial_rescore_count=budget.initial_rescore_count - PARAMETERS.initial_rescore_count
        )
    lists = collect_lists(shards)
    sharpness = compute_sharpness(prepared, lists)
    points = prepared.positive_support_vectors
    neighbours = _NO_NEIGHBOURS
    if sharpness > PARAMETERS.high_sharpness and len(points):
        neighbours = _find_neighbours(shards, points, query.k, work)
    options = _choose_ranking_options(prepared, shards[0], query, sharpness)
    result = run_probe_loop(prepared, lists, options, budget, neighbours)
    work.cells += result.probe_count
    work.estimated += result.estimated_count
    candidates = result.candidates
    work.rescored += len(candidates.rows)
    if result.has_given_up:
        return None
    work.estimated_recall = 1 - result.miss_fraction
    if options.is_uncertain and result.is_low_precision:
        candidates = narrow_candidates(shards, candidates, scorer, query)
    for shard_index, shard in enumerate(shards):
        indices = np.flatnonzero(candidates.shard_indices == shard_index)
        candidates.rows[indices] = shard.snapshot.inverted_lists.get_rows(candidates.rows[indices])
    return candidates
