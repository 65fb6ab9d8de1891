"""The stopping rule, against simulated orders whose misses are known."""

import numpy as np
import pytest
from support.compiled import wrap_internal

from topclass.search.guided.termination import MissModel, ResultWindow, estimate_misses, find_distinct

MODEL = MissModel(
    tail_sample_size=12, max_tail_exponent=3.0, band_prior=0.1, min_band_ratio=0.2, min_band_growth=1.4
)


def test_find_distinct_matches_numpy():
    scores = np.random.default_rng(0).integers(-300, 300, 1000).astype(np.float32) / 7
    scores[::50] = -np.inf
    expected = np.sort(np.unique(scores, return_index=True)[1][1:])
    assert wrap_internal(find_distinct)(scores).tolist() == expected.tolist()


@pytest.mark.parametrize("noise", [0.1, 0.4, 0.7, 1.5, 100])
@pytest.mark.parametrize(("k", "band_growth"), [(100, 2.0), (1000, 1.4)])
def test_estimated_misses_err_high_by_bounded_factor(noise, k, band_growth):
    rng = np.random.default_rng(0)
    length = 500 * k
    depth = 10 * k
    estimated = []
    actual = []
    for _ in range(20):
        keys = np.sort(rng.normal(size=length).astype(np.float32))[::-1].copy()
        scores = (keys + noise * rng.normal(size=length)).astype(np.float32)
        actual.append(np.count_nonzero(scores[depth:] >= np.sort(scores[:depth])[-k]))
        estimated.append(
            wrap_internal(estimate_misses)(
                scores[:depth], keys[:depth], keys, depth, length, ResultWindow(0, k), band_growth, MODEL
            )
        )
    # Normal errors have lighter tails than the power laws that the rule assumes.
    assert 0.7 * np.mean(actual) <= np.mean(estimated) <= 10 * np.mean(actual) + 1
