"""The choice of the candidates to read next, given the errors of those read so far.

A candidate that has been read holds its exact score and an error scale of zero. Errors are in units of the
error scale. Index arrays are (n,) int64 and refer to the candidates.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import gather_rows
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.search.candidates import Candidates
from topclass.search.parameters import PARAMETERS
from topclass.search.rank_score import compute_rank_score
from topclass.simd.selection import MIN_VALUE, count_at_least, find_at_least, find_threshold

MAX_BATCH_ROWS = 2**18
_FLOAT64_ROUNDING = 1e-15


class RerankCriteria(NamedTuple):
    """What a result must satisfy, and when reading stops."""

    k: int
    is_uncertain: bool
    min_score: float
    max_rank_score: float  # the cursor's, or inf
    error_multiplier: float  # An unread row within this multiple of the largest error may still win.
    max_expected_misses: float  # Reading stops when it is expected to change fewer results.


@jit_internal
def _find_highest(rank_scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest of (n,) float64 `rank_scores`, and of their ties.

    Selection is in float32. If that leaves ties, it is repeated relative to the first threshold.
    """
    threshold = MIN_VALUE
    shifted = np.empty(len(rank_scores), np.float32)
    for _ in range(2):
        pivot = threshold if MIN_VALUE < threshold < np.inf else np.float32(0)
        for i in range(len(rank_scores)):
            shifted[i] = max(rank_scores[i] - pivot, MIN_VALUE)
        threshold = find_threshold(shifted, count)
        if count_at_least(shifted, threshold) <= count:
            break
    return find_at_least(shifted, threshold)


@jit_internal
def _set_exact_scores(candidates: Candidates, indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Store the (n,) float64 exact `scores` at `indices`, and return the (n,) float64 errors."""
    errors = np.empty(len(indices))
    for i, index in enumerate(indices):
        difference = abs(candidates.scores[index] - scores[i]) + _FLOAT64_ROUNDING * abs(scores[i])
        errors[i] = difference / candidates.error_scales[index]
        candidates.scores[index] = scores[i]
        candidates.error_scales[index] = 0
    return errors


@jit_internal
def _update_max_error(errors: np.ndarray, max_error: float) -> float:
    """Return the maximum of `max_error` and the finite elements of (n,) float64 `errors`."""
    for error in errors:
        max_error = error if max_error < error < np.inf else max_error
    return max_error


@jit_entry
def measure_max_error(candidates: Candidates, scores: np.ndarray) -> float:
    """Store the (n,) float64 exact `scores` of all n candidates, and return the largest finite error."""
    return _update_max_error(_set_exact_scores(candidates, np.arange(len(scores)), scores), 0.0)


@jit_internal
def _find_kth_rank_score(candidates: Candidates, criteria: RerankCriteria) -> float:
    """Return the rank score that k of the rows read reach, or -inf. Ties with a cursor do not count."""
    _, _, scores, error_scales = candidates
    rank_scores = np.empty(len(scores) + 1)
    size = 0
    for i in range(len(scores)):
        rank_score = compute_rank_score(scores[i], criteria.is_uncertain)
        rank_scores[size] = rank_score
        size += (
            (error_scales[i] == 0)
            & (scores[i] >= criteria.min_score)
            & (rank_score < criteria.max_rank_score)
        )
    if size < criteria.k:
        return -np.inf
    threshold = np.inf
    for index in _find_highest(rank_scores[:size], criteria.k):
        threshold = min(threshold, rank_scores[index])
    return threshold


@jit_internal
def _select_unread(
    candidates: Candidates, criteria: RerankCriteria, threshold: float, error_bound: float, count: int
) -> np.ndarray:
    """Return the indices of the best `count` unread rows that may reach `threshold`, plus unscored rows."""
    _, _, scores, error_scales = candidates
    indices = np.empty(len(scores) + 1, np.int64)
    rank_scores = np.empty(len(scores) + 1)
    size = 0
    for i in range(len(scores)):
        rank_score = compute_rank_score(scores[i], criteria.is_uncertain)
        margin = error_bound * error_scales[i]
        is_unknown = not abs(scores[i]) + error_scales[i] < np.inf  # `isfinite` is unreliable under fastmath.
        may_win = (
            (threshold - margin <= rank_score)
            & (rank_score <= criteria.max_rank_score + margin)
            & (scores[i] >= criteria.min_score - margin)
        )
        indices[size] = i
        rank_scores[size] = np.inf if is_unknown else rank_score
        size += (is_unknown | may_win) & (error_scales[i] != 0)
        count += is_unknown
    return gather_rows(indices, _find_highest(rank_scores[:size], count)[:MAX_BATCH_ROWS])


@jit_internal
def _estimate_misses(
    candidates: Candidates, unread: np.ndarray, errors: np.ndarray, is_uncertain: bool, threshold: float
) -> float:
    """Estimate how many rows at the indices `unread` reach `threshold`, if they err upward like `errors`."""
    sample = gather_rows(errors, np.arange(0, len(errors), -(-len(errors) // PARAMETERS.error_sample_size)))
    misses = 0
    for index in unread:
        rank_score = compute_rank_score(candidates.scores[index], is_uncertain)
        required_error = (threshold - rank_score) / candidates.error_scales[index]
        for i in range(len(sample)):
            misses += not sample[i] < required_error
    return misses / len(sample)


@jit_entry
def select_next_batch(
    candidates: Candidates,
    criteria: RerankCriteria,
    indices: np.ndarray,
    scores: np.ndarray,
    max_error: float,
    count: int,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Store the (n,) float64 exact `scores` of the batch at `indices`, and select the next batch.

    The first batch ignores the bounds in `criteria`, because no error has been measured yet.

    Returns:
        The batch's int64 indices and row numbers, sorted by shard and row; the largest error so far; and
        the expected number of results left unread if the batch is empty.
        The batch has about `count` rows at most, or four times as many once k results are known.
    """
    errors = _set_exact_scores(candidates, indices, scores)
    max_error = _update_max_error(errors, max_error)
    threshold = -np.inf
    if len(indices):
        threshold = _find_kth_rank_score(candidates, criteria)
    else:
        criteria = RerankCriteria(criteria.k, criteria.is_uncertain, -np.inf, np.inf, 0.0, 0.0)
    has_k_results = threshold > -np.inf
    error_bound = criteria.error_multiplier * max_error
    batch = _select_unread(candidates, criteria, threshold, error_bound, count * (4 if has_k_results else 1))
    misses = 0.0
    if criteria.max_expected_misses > 0 and has_k_results:
        misses = _estimate_misses(candidates, batch, errors, criteria.is_uncertain, threshold)
        if misses < criteria.max_expected_misses:
            batch = batch[:0]
    keys = np.empty(len(batch), np.int64)
    for i, index in enumerate(batch):
        keys[i] = np.int64(candidates.shard_indices[index]) << 32 | candidates.rows[index]
    batch = gather_rows(batch, np.argsort(keys, kind="mergesort"))
    return batch, gather_rows(candidates.rows, batch), max_error, misses
