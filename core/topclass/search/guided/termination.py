"""The stopping rule: the expected number of results that the search has not reached.

The search follows two predicted orders, of cells by priority and of rows by estimate. The rescored rows show
how far each order errs. Errors are measured in ranks, so the rule needs no calibrated estimate and is
invariant under monotonic transformations of f. For an order that has been followed to depth d:

1. Take two bands of depths, (d/g^2, d/g] and (d/g, d]. The growth g is 2 unless the window is large.
2. In a band, the number of rows whose true rank is at most q is modelled as a power of q. Fitting it to the
   band's best rows gives the expected number of results there, even if none was observed.
3. The number of results per band is modelled as geometric, which gives the sum over all deeper bands.

Scores and keys are 1-D float32, and higher is better.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import gather_rows
from topclass.jit.compiler import jit_internal
from topclass.simd.instructions import cast_float32_to_bits
from topclass.simd.selection import MIN_VALUE, count_at_least, find_at_least, find_threshold

_HASH_MULTIPLIER = 0x9E3779B1  # 2^32 divided by the golden ratio.
_MAX_BAND_GROWTH = 2.0


class MissModel(NamedTuple):
    """The settings of the rule. `SearchParameters` describes each."""

    tail_sample_size: int
    max_tail_exponent: float
    band_prior: float
    min_band_ratio: float
    min_band_growth: float


class ResultWindow(NamedTuple):
    """The results are the true ranks `start + 1` to `stop`, among distinct scores."""

    start: int
    stop: int


@jit_internal
def find_distinct(scores: np.ndarray) -> np.ndarray:
    """Return the int64 index of the first occurrence of each value above `MIN_VALUE` in `scores`.

    Copies of a row are found or missed together, so they are one observation.
    """
    table = np.full(2 * len(scores) + 1, MIN_VALUE, np.float32)
    indices = np.empty(len(scores), np.int64)
    count = 0
    for i, score in enumerate(scores):
        if not score > MIN_VALUE:
            continue
        bucket = (cast_float32_to_bits(score) * _HASH_MULTIPLIER & 0xFFFFFFFF) * len(table) >> 32
        while table[bucket] != MIN_VALUE and table[bucket] != score:
            bucket = bucket + 1 if bucket + 1 < len(table) else 0
        indices[count] = i
        count += table[bucket] == MIN_VALUE
        table[bucket] = score
    return indices[:count]


@jit_internal
def _estimate_band_results(
    scores: np.ndarray, keys: np.ndarray, low: float, high: float, window: ResultWindow, model: MissModel
) -> float:
    """Return the expected number of results among the rows whose key is in (`low`, `high`]."""
    band = np.empty(len(scores) + 1, np.float32)
    size = 0
    for i in range(len(scores)):
        band[size] = scores[i]
        size += (low < keys[i]) & (keys[i] <= high)
    band = band[:size]
    if size == 0:
        return 0.0
    observed = count_at_least(band, find_threshold(scores, window.stop))
    if 2 * observed > model.tail_sample_size:  # So many need no extrapolation.
        skipped = count_at_least(band, find_threshold(scores, window.start)) if window.start else 0
        return float(observed - skipped)
    # The Hill estimator of the exponent, from the rows that rank before the cutoff.
    cutoff = find_threshold(band, model.tail_sample_size + 1)
    cutoff_rank = max(count_at_least(scores, cutoff), window.stop) + 1
    sample = gather_rows(band, find_at_least(band, cutoff))
    log_ratio_sum = 0.0
    for score in sample:
        log_ratio_sum += np.log(cutoff_rank / count_at_least(scores, score))
    exponent = min(len(sample) / log_ratio_sum, model.max_tail_exponent)
    return len(sample) * ((window.stop / cutoff_rank) ** exponent - (window.start / cutoff_rank) ** exponent)


@jit_internal
def compute_band_growth(allowed_misses: float, model: MissModel) -> float:
    """Return the ratio of a band's end to its start.

    Results decay ever faster with depth, so wide bands overestimate the misses. The more misses are allowed,
    the more results the last bands hold when the search stops, and the narrower they can be.
    """
    return min(max(1 + 1 / np.sqrt(allowed_misses), model.min_band_growth), _MAX_BAND_GROWTH)


@jit_internal
def estimate_misses(
    scores: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    depth: int,
    length: int,
    window: ResultWindow,
    band_growth: float,
    model: MissModel,
) -> float:
    """Return the expected number of results beyond `depth` in an order of `length` cells or rows.

    Args:
        scores: (n,) distinct rank scores of the rescored rows.
        keys: (n,) their keys in the order; +inf for a row that is rescored whatever its key.
        order: The keys of at least the first `depth` elements of the order.
        band_growth: The ratio of a band's end to its start. In random order, results grow by it too.
    """
    if depth >= length:
        return 0.0
    middle = find_threshold(order, int(depth / band_growth) + 1)
    top = find_threshold(order, int(depth / band_growth**2) + 1)
    last = _estimate_band_results(scores, keys, -np.inf, middle, window, model)
    previous = _estimate_band_results(scores, keys, middle, top, window, model)
    ratio = (last + band_growth * model.band_prior) / (previous + model.band_prior)
    ratio = min(max(ratio, model.min_band_ratio * (band_growth - 1)), band_growth)
    band_count = np.log(length / depth) / np.log(band_growth)
    series = band_count if abs(ratio - 1) < 1e-6 else ratio * (ratio**band_count - 1) / (ratio - 1)
    return last * series
