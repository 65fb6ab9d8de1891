"""The `exact` strategy: every eligible row is scored from its stored vector, unless a bound rules it out."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from topclass import limits
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import Result, Work
from topclass.search.candidates import Candidates, Shard, concatenate_candidates
from topclass.search.exact.code_bounds import screen_rows
from topclass.search.exact.paging_cache import get_paging_cache, make_unknown_scores
from topclass.search.exact.vector_scorer import VectorScorer
from topclass.search.parameters import PARAMETERS
from topclass.search.rerank.reranker import rerank_candidates
from topclass.search.scoring.row_scoring import ApproximateScores


def search_rows(shards: Sequence[Shard], model: Model, query: Query, work: Work) -> Result:
    """Return the true best `query.k` rows of `shards`."""
    work.strategy = "exact"
    work.estimated_recall = 1.0
    work.rescored += work.rows
    multiplier = PARAMETERS.exact_error_multiplier
    if work.rows <= max(PARAMETERS.max_unscreened_rows, query.k):
        chunks = [
            Candidates.from_shard(i, np.flatnonzero(shard.allowed), *make_unknown_scores(shard.count))
            for i, shard in enumerate(shards)
        ]
        return rerank_candidates(shards, concatenate_candidates(chunks), model, query, work, multiplier)
    scorer = VectorScorer(model, shards[0], work.rows, query.min_score)
    is_paged = query.after is not None or query.k == limits.MAX_K
    caches = [get_paging_cache(shard, model, query) for shard in shards] if is_paged else []
    chunks = []
    for shard_index, shard in enumerate(shards):
        if is_paged:
            next_rows, rows = caches[shard_index].split_rows(shard, query)
            chunks.append(Candidates.from_shard(shard_index, next_rows, *make_unknown_scores(len(next_rows))))
            scores = caches[shard_index].get_scores(rows, partial(_score_rows, shard, scorer))
        else:
            rows = np.flatnonzero(shard.allowed)
            scores = _score_rows(shard, scorer, rows)
        kept = np.flatnonzero(scores.error_scales != 0)
        chunks.append(Candidates.from_shard(shard_index, rows[kept], *(column[kept] for column in scores)))
    candidates = concatenate_candidates(chunks)
    result = rerank_candidates(shards, candidates, model, query, work, multiplier, scorer.known_error)
    is_read = candidates.error_scales == 0
    if len(result) == query.k and np.count_nonzero(is_read) > 2 * query.k + PARAMETERS.min_sorted_run_size:
        for shard_index, cache in enumerate(caches):
            indices = np.flatnonzero(is_read & (candidates.shard_indices == shard_index))
            cache.add_run(shards[shard_index], query, candidates.rows[indices], candidates.scores[indices])
    return result


def _score_rows(shard: Shard, scorer: VectorScorer, rows: np.ndarray) -> ApproximateScores:
    """Score the ascending row numbers `rows`. A row that a bound rules out gets an error scale of 0."""
    out = ApproximateScores(np.zeros(len(rows)), np.zeros(len(rows)))
    pending = np.arange(len(rows))
    if scorer.min_score is not None and len(rows):
        pending = pending[screen_rows(shard.snapshot, scorer.model, rows, scorer.min_score)]
    for vectors in shard.snapshot.pages.iter_blocks(rows[pending]):
        indices = pending[: len(vectors)]
        out.scores[indices], out.error_scales[indices] = scorer.score_vectors(vectors)
        pending = pending[len(vectors) :]
    return out
