"""Searches by a model that preprocesses vectors otherwise than the index's metric."""

import numpy as np
import pytest
from support.samples import compute_recall, make_clusters, train_svm

import topclass
from topclass import Kernel
from topclass.models.distances import COSINE
from topclass.query.options import Query
from topclass.search.candidates import select_shards
from topclass.search.secondary_lists import convert_shard

ROWS = np.float32(make_clusters(16_000, 24) * np.random.default_rng(0).uniform(0.5, 2, (16_000, 1)))
COSINE_KERNEL = Kernel("exponential", 2, distance="cosine")


@pytest.mark.parametrize(
    ("metric", "kernel"),
    [("l2", COSINE_KERNEL), ("cosine", Kernel("rbf", 0.5)), ("cosine", Kernel("linear"))],
)
def test_guided_follows_additions_deletions_and_filters(tmp_path, metric, kernel):
    model = train_svm(ROWS, kernel)
    scores = model.decision_function(ROWS)
    attributes = [{"is_even": row % 2 == 0} for row in range(len(ROWS))]
    with topclass.open(tmp_path, metric) as index:
        index.add(range(14_000), ROWS[:14_000], attributes[:14_000])
        first = index.top_k(model)
        assert compute_recall(first, scores, 100, slice(14_000)) >= 0.97
        index.add(range(14_000, 16_000), ROWS[14_000:], attributes[14_000:])
        index.delete(first.ids[:20])
        scores[list(map(int, first.ids[:20]))] = -np.inf
        second = index.top_k(model)
        assert compute_recall(second, scores, 100) >= 0.97
        filtered = index.top_k(model, where={"is_even": True})
        assert compute_recall(filtered, scores, 100, slice(0, None, 2)) >= 0.97
        assert all(int(id_) % 2 == 0 for id_ in filtered.ids)
    assert first.work.strategy == second.work.strategy == "guided"


def test_older_snapshot_excludes_rows_that_a_later_query_encoded(index):
    index.add(range(5000), ROWS[:5000])
    (older,) = select_shards([index.store.generation], Query())
    index.add(range(5000, 5100), ROWS[5000:5100])
    assert len(index.top_k(train_svm(ROWS, COSINE_KERNEL))) == 100
    converted = convert_shard(older, COSINE)
    assert converted.lists.sizes.sum() == 5100
    assert np.flatnonzero(np.unpackbits(converted.lists.mask, bitorder="little")).tolist() == list(
        range(5000)
    )
