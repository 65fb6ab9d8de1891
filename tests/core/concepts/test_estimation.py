"""Tests audits on simulated rankings, whose curves of precision differ from the fitted family."""

import numpy as np
import pytest

from topclass.concepts.estimation import AuditPosterior, sample_by_rank
from topclass.learning.ranking import Ranking

ROW_COUNT = 40_000
TRIAL_COUNT = 20


def create_ranking(scores, rows):
    return Ranking(rows.tolist(), scores[rows], np.ones(len(rows)))


@pytest.mark.parametrize(("match_fraction", "separation"), [(0.0005, 4.5), (0.005, 3.0), (0.12, 3.0)])
def test_intervals_and_min_precision_hold_in_most_trials(match_fraction, separation):
    rng = np.random.default_rng(0)
    match_count = round(match_fraction * ROW_COUNT)
    held_count = 0
    met_count = 0
    for seed in range(TRIAL_COUNT):
        scores = rng.normal(size=ROW_COUNT) + separation * (np.arange(ROW_COUNT) < match_count)
        order = np.argsort(-scores)
        audit_rows = np.array(sample_by_rank(create_ranking(scores, order), match_count, 100, seed))
        remaining = order[~np.isin(order, audit_rows)]
        is_positive = audit_rows < match_count
        posterior = AuditPosterior(
            create_ranking(scores, remaining), scores[audit_rows], is_positive, is_positive.sum()
        )
        min_score, estimate = posterior.select_threshold(0.8)
        exported = np.append(audit_rows[is_positive], remaining[scores[remaining] >= min_score])
        low, high = estimate.count_interval
        assert estimate.export_count == len(exported)
        assert high is None or match_fraction > 0.1  # a sample of 100 cannot bound a rare class
        assert low > match_count / 4
        held_count += low <= match_count <= (high or ROW_COUNT)
        met_count += np.mean(exported < match_count) >= 0.8
    assert min(held_count, met_count) >= 0.85 * TRIAL_COUNT
