"""The choice of the strategy that serves a query. Every strategy ends in exact reranking."""

import time
from collections.abc import Sequence

import numpy as np

from topclass.errors import InputError
from topclass.mifile.coarse_quantizer import compute_reference_count
from topclass.mifile.generation import Generation, Snapshot
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import Result, Work
from topclass.search.candidates import Shard, select_shards
from topclass.search.exact import strategy as exact
from topclass.search.guided import strategy as guided
from topclass.search.neighbours import strategy as neighbours
from topclass.search.parameters import PARAMETERS
from topclass.search.rerank.reranker import rerank_candidates
from topclass.search.scoring.approximate_scorer import (
    ApproximateScorer,
    compute_scale_factor,
    get_native_metric,
)
from topclass.search.secondary_lists import convert_shard


def run_search(generations: Sequence[Generation], model: Model, query: Query, share: float = 1.0) -> Result:
    """Find the best rows of several shards.

    Args:
        generations: The current generation of each shard.
        model: The decision function.
        query: Validated options.
        share: The fraction of the collection that these shards hold. `neighbours` scales `query.s` by it.

    Returns:
        At most `query.k` rows, in order, with exact scores.

    Raises:
        ModelError: The strategy is `neighbours` and does not apply to `model`.
        InputError: The strategy is `neighbours` and the order is `uncertain`.
    """
    start_s = time.perf_counter()
    if query.strategy == "neighbours" and generations:
        neighbours.validate_model(model, generations[0].metric)
        if query.order != "best":
            raise InputError(
                '"neighbours" looks only near positive examples; use "guided" for order="uncertain"'
            )
    shards = select_shards(generations, query)
    work = Work(query.strategy, sum(shard.count for shard in shards))
    if not shards:
        return Result([], np.empty(0), [] if query.include else None, work)
    with np.errstate(all="ignore"):  # Reranking reads the rows whose float32 scores overflow.
        result = (
            None if _needs_exact_scan(shards[0], query) else _search_codes(shards, model, query, share, work)
        )
        if result is None:
            result = exact.search_rows(shards, model, query, work)
    work.elapsed_ms = round(1000 * (time.perf_counter() - start_s), 3)
    return result


def _needs_exact_scan(largest_shard: Shard, query: Query) -> bool:
    if query.strategy == "neighbours":  # Its candidates may all precede the cursor.
        return query.after is not None
    return (
        query.strategy == "exact" or query.target_recall == 1 or _has_poor_quantizer(largest_shard.snapshot)
    )


def _has_poor_quantizer(snapshot: Snapshot) -> bool:
    """Return whether the cells are too few, or were trained on outliers without trimming."""
    lists = snapshot.inverted_lists
    return (
        len(lists.sizes) < PARAMETERS.min_reference_fraction * compute_reference_count(snapshot.count)
        or lists.quantizer.typical_squared_norm > PARAMETERS.max_scale_ratio * lists.mean_squared_radius
    )


def _search_codes(
    shards: Sequence[Shard], model: Model, query: Query, share: float, work: Work
) -> Result | None:
    """Run `guided` or `neighbours`. Return None if the residual codes cannot rank the rows for `model`."""
    if (metric := get_native_metric(model)) is None:
        return None
    snapshots = [shard.snapshot for shard in shards]
    if (scale_factor := compute_scale_factor(metric, snapshots)) is None:
        # Scanning the few rows that a selective filter keeps is cheaper than encoding all.
        if work.rows < PARAMETERS.fallback_cost_fraction * sum(snapshot.count for snapshot in snapshots):
            return None
        shards = [convert_shard(shard, metric) for shard in shards]
        scale_factor = 1.0
    scorer = ApproximateScorer(model, shards[0].snapshot.inverted_lists.quantizer.centre, scale_factor)
    if query.strategy == "guided":
        candidates = guided.find_candidates(shards, scorer, query, work)
    else:
        candidates = neighbours.find_candidates(shards, scorer, query, share, work)
        work.rescored += len(candidates.rows)
    if candidates is None:
        return None
    multiplier = PARAMETERS.approximate_error_multiplier
    # Reranking may use half of the misses that the search has left, because its own estimate is not high.
    max_misses = ((work.estimated_recall or 1.0) - query.target_recall) * query.k / 2
    result = rerank_candidates(
        shards, candidates, model, query, work, multiplier, max_expected_misses=max_misses
    )
    is_imprecise = work.rescored < work.rows and work.read > PARAMETERS.exact_fallback_ratio * work.rescored
    return None if query.strategy == "guided" and is_imprecise else result
