"""Provides seeded data, models and helpers for the tests of the index."""

import numpy as np
from sklearn.svm import SVC

from topclass import Kernel, Model


def make_clusters(count, width, seed=0):
    """Return `count` float32 vectors from overlapping clusters, with L2 norms of about 1."""
    centres = np.random.default_rng(width).normal(size=(40, width))
    rng = np.random.default_rng(seed)
    rows = centres[rng.integers(40, size=count)] + rng.normal(size=(count, width))
    return (rows / np.sqrt(2 * width)).astype(np.float32)


def train_svm(vectors, kernel=None, seed=0):
    """Return an SVM that separates the neighbours of a random row from other random rows."""
    kernel = kernel or Kernel("rbf", 1.0)
    rng = np.random.default_rng(seed)
    pool = vectors[rng.choice(len(vectors), min(len(vectors), 1500), replace=False)].astype(np.float64)
    order = np.argsort(((pool - pool[0]) ** 2).sum(axis=1))
    examples = np.vstack([pool[order[:40]], pool[rng.permutation(order[40:])[:200]]])
    svc = SVC(C=10, kernel="precomputed").fit(kernel(examples, examples), np.arange(len(examples)) < 40)
    return Model(kernel, examples[svc.support_], svc.dual_coef_, svc.intercept_)


def read_all_rows(index):
    """Return {id: (vector, attributes)} by paging, and assert that no id is returned twice."""
    rows_by_id = {}
    after = None
    while len(rows := index.page(after, 700)):
        assert not rows_by_id.keys() & set(rows.ids)
        for id_, vector, attributes in zip(rows.ids, rows.vectors, rows.attributes, strict=True):
            rows_by_id[id_] = (vector.tolist(), attributes)
        after = rows.ids[-1]
    return rows_by_id


def compute_recall(result, scores, k, rows=slice(None)):
    """Return the tie-aware recall at `k` among `rows`, for a result whose ids are row numbers."""
    threshold = np.sort(scores[rows])[-k]
    return np.count_nonzero(scores[[int(id_) for id_ in set(result.ids)]] >= threshold - 1e-12) / k
