"""The last stage of every strategy: exact scores, from stored vectors, for the rows that could win.

Reading the best candidates measures the error of their approximate scores. Reading continues while an unread
row is within a multiple of the largest error seen, so poor approximations cost time rather than correctness.
A candidate without a finite score is always read.
"""

import math
from collections.abc import Sequence

import numpy as np

from topclass.data.rows import Attributes, Rows
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import Result, Work, rank_indices
from topclass.search.candidates import Candidates, Shard
from topclass.search.parameters import PARAMETERS
from topclass.search.rerank.selection import MAX_BATCH_ROWS, RerankCriteria, select_next_batch

_MAX_READ_BYTES = 2**24
_NO_INDICES = np.empty(0, np.int64)
_NO_SCORES = np.empty(0)


def create_criteria(
    query: Query, error_multiplier: float, max_expected_misses: float = 0.0
) -> RerankCriteria:
    """Return the criteria of `query`. `RerankCriteria` describes the other arguments."""
    return RerankCriteria(
        k=query.k,
        is_uncertain=query.order == "uncertain",
        min_score=-math.inf if query.min_score is None else query.min_score,
        max_rank_score=query.max_rank_score,
        error_multiplier=error_multiplier,
        max_expected_misses=max_expected_misses,
    )


def rerank_candidates(
    shards: Sequence[Shard],
    candidates: Candidates,
    model: Model,
    query: Query,
    work: Work,
    error_multiplier: float,
    known_error: float = 0.0,
    max_expected_misses: float = 0.0,
) -> Result:
    """Return the best `query.k` candidates with exact scores.

    Args:
        candidates: The scores and error scales of those that are read are overwritten.
        work: Receives the count of rows read. The expected misses lower its recall.
        error_multiplier: See `RerankCriteria`.
        known_error: The largest error already measured, in units of the error scale.
        max_expected_misses: See `RerankCriteria`.
    """
    criteria = create_criteria(query, error_multiplier, max_expected_misses)
    batch_size = query.k + PARAMETERS.extra_read_rows + query.k // PARAMETERS.results_per_extra_read
    # With bounds, the best candidates may be out of range, and the first batch only measures the error.
    first_size = PARAMETERS.extra_read_rows if query.after or query.min_score is not None else batch_size
    indices = _NO_INDICES
    ids: list[str] = []
    scores = _NO_SCORES
    batch, rows, max_error, misses = select_next_batch(
        candidates, criteria, indices, scores, known_error, first_size
    )
    while len(batch):
        batch_ids, scores = _read_and_score(shards, candidates, batch, rows, model)
        indices = np.concatenate([indices, batch]) if ids else batch
        ids = ids + batch_ids
        work.read += len(batch)
        next_size = max(batch_size, work.read // 2)
        batch, rows, max_error, misses = select_next_batch(
            candidates, criteria, batch, scores, max_error, next_size
        )
        if not len(batch) or len(ids) > MAX_BATCH_ROWS:
            indices, ids, scores = _select_top_k(query, indices, ids, candidates.scores[indices])
    if work.estimated_recall is not None:
        work.estimated_recall = round(work.estimated_recall - misses / query.k, 6)
    attributes = _read_attributes(shards, candidates, indices, query) if query.include else None
    return Result(ids, scores, attributes, work)


def _read_and_score(
    shards: Sequence[Shard], candidates: Candidates, indices: np.ndarray, rows: np.ndarray, model: Model
) -> tuple[list[str], np.ndarray]:
    """Return the ids and exact scores of the candidates at `indices`, which are sorted by shard."""
    if len(rows) > (step := max(1, _MAX_READ_BYTES // (4 * model.width))):
        spans = (slice(start, start + step) for start in range(0, len(rows), step))
        chunks = (_read_and_score(shards, candidates, indices[span], rows[span], model) for span in spans)
        id_chunks, score_chunks = zip(*chunks, strict=True)
        return [id_ for chunk in id_chunks for id_ in chunk], np.concatenate(score_chunks)
    if len(shards) == 1:
        rows_by_shard = [rows]
    else:
        rows_by_shard = [rows[candidates.shard_indices[indices] == i] for i in range(len(shards))]
    stored = Rows.concatenate(
        [
            shard.snapshot.pages.read_rows(shard_rows)
            for shard, shard_rows in zip(shards, rows_by_shard, strict=True)
        ]
    )
    return stored.ids, model.score_rows(stored.vectors)


def _select_top_k(
    query: Query, indices: np.ndarray, ids: list[str], scores: np.ndarray
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return the best k of these rows that are within the query's bounds, in order."""
    if query.after or query.min_score is not None:
        eligible = np.flatnonzero(_check_bounds(query, ids, scores))
        indices = indices[eligible]
        ids = [ids[i] for i in eligible.tolist()]
        scores = scores[eligible]
    order = rank_indices(ids, query.compute_rank_scores(scores), query.k)
    return indices[order], [ids[i] for i in order.tolist()], scores[order]


def _check_bounds(query: Query, ids: list[str], scores: np.ndarray) -> np.ndarray:
    """Return whether each row reaches `query.min_score` and follows the cursor `query.after`."""
    is_eligible = np.full(len(ids), True) if query.min_score is None else scores >= query.min_score
    if query.after:
        cursor_score, cursor_id = query.after
        rank_scores = query.compute_rank_scores(scores)
        limit = query.compute_rank_scores(cursor_score)
        is_eligible &= rank_scores <= limit
        for i in np.flatnonzero(rank_scores == limit).tolist():
            is_eligible[i] &= ids[i] > cursor_id
    return is_eligible


def _read_attributes(
    shards: Sequence[Shard], candidates: Candidates, indices: np.ndarray, query: Query
) -> list[Attributes]:
    results: list[Attributes] = [{}] * len(indices)
    for shard_index, shard in enumerate(shards):
        positions = np.flatnonzero(candidates.shard_indices[indices] == shard_index)
        stored = shard.snapshot.pages.read_attributes(candidates.rows[indices[positions]])
        for position, attributes in zip(positions.tolist(), stored, strict=True):
            results[position] = query.select_attributes(attributes)
    return results
