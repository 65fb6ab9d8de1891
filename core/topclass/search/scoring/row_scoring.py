"""Approximate scores of rows, from their vectors or from their residual codes."""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import gather_rows
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.mifile.residual_codec import decode_slots
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.list_scanner import ShardLists
from topclass.search.scoring.kernel_evaluation import QuantizedModel, evaluate_model
from topclass.search.scoring.quantized_model import PreparedModel

_DECODE_BATCH_VALUES = 2**14  # So many decoded values stay in the CPU cache.
_MIN_DECODE_BATCH_ROWS = 64


class ApproximateScores(NamedTuple):
    """Approximations of f."""

    scores: np.ndarray  # (n,) float64; NaN or infinite where float32 overflowed
    error_scales: np.ndarray  # (n,) float64, proportional to the scores' errors


@jit_internal
def _write_scores(
    prepared: PreparedModel,
    model: QuantizedModel,
    rows: np.ndarray,
    indices: np.ndarray,
    out: ApproximateScores,
) -> None:
    """Score (n, width) float32 `rows`, and write the results at the (n,) int64 `indices` of `out`."""
    empty = np.empty(0, np.float32)
    sums = evaluate_model(model, rows, empty, empty, empty, 0).sums
    bias = prepared.bias
    scores, error_scales = out
    for i, index in enumerate(indices):
        score = sums[0, i] + bias[0]
        for hyperplane in range(1, len(bias)):
            score = np.minimum(score, sums[hyperplane, i] + bias[hyperplane])
        scores[index] = score
        error_scales[index] = sums[-1, i] + prepared.min_error_scale if len(sums) > len(bias) else 1


@jit_entry
def score_rows(prepared: PreparedModel, model: QuantizedModel, rows: np.ndarray) -> ApproximateScores:
    """Score (n, width) float32 preprocessed `rows`."""
    out = ApproximateScores(np.empty(len(rows)), np.empty(len(rows)))
    _write_scores(prepared, model, rows, np.arange(len(rows)), out)
    return out


@jit_internal
def score_slots(
    prepared: PreparedModel,
    model: QuantizedModel,
    upper_bound_model: QuantizedModel,
    pruning_threshold: float,
    lists: ShardLists,
    slots: np.ndarray,
) -> ApproximateScores:
    """Score the rows in the (n,) int64 `slots` from their codes.

    A row that `upper_bound_model` scores well below `pruning_threshold` keeps that bound as its score. A
    threshold of -inf disables pruning.
    """
    out = ApproximateScores(np.empty(len(slots)), np.empty(len(slots)))
    scores, error_scales = out
    batch_size = max(_MIN_DECODE_BATCH_ROWS, _DECODE_BATCH_VALUES // len(lists.dimension_scales)) // 16 * 16
    for start in range(0, len(slots), batch_size):
        rows = decode_slots(
            lists.tiles, lists.references, lists.dimension_scales, slots[start : start + batch_size]
        )
        indices = np.arange(start, start + len(rows))
        if pruning_threshold > -np.inf:
            _write_scores(prepared, upper_bound_model, rows, indices, out)
            count = 0
            for index in range(start, start + len(rows)):
                indices[count] = index
                count += (
                    not scores[index] + PARAMETERS.pruning_margin * error_scales[index] < pruning_threshold
                )
            indices = indices[:count]
            rows = gather_rows(rows, indices - start)
        _write_scores(prepared, model, rows, indices, out)
    return out
