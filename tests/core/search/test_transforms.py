"""Tests searches with models that normalise or project their input."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC

import topclass

RNG = np.random.default_rng(0)
VECTORS = np.float32((RNG.normal(size=(12_000, 8)) + 0.5) * RNG.uniform(0.5, 3, (12_000, 1))).astype(float)


@pytest.fixture(scope="module", params=["l2", "cosine"])
def index(request, tmp_path_factory):
    with topclass.open(tmp_path_factory.mktemp("transforms"), request.param) as index:
        index.add(range(len(VECTORS)), VECTORS)
        yield index


@pytest.mark.parametrize(
    ("steps", "strategy"),
    [
        ([PCA(4), LinearSVC()], "guided"),
        ([Normalizer(), StandardScaler(), SVC()], "guided"),
        ([Normalizer(), PCA(4), LinearSVC()], "guided"),
        ([PCA(4, whiten=True), SVC()], "exact"),
    ],
    ids=range(4),
)
def test_search_matches_pipeline_and_uses_codes_where_possible(index, steps, strategy):
    pipeline = make_pipeline(*steps).fit(VECTORS[:200], VECTORS[:200, 0] > VECTORS[:200, 1] + 1)
    scores = pipeline.decision_function(VECTORS)
    expected_ids = list(map(str, np.argsort(-scores)[:20]))
    first_page = index.top_k(pipeline, 10, strategy="exact")
    assert first_page.ids + index.top_k(pipeline, 10, after=first_page.cursor).ids == expected_ids
    result = index.top_k(pipeline, 20)
    assert result.work.strategy == strategy
    assert len(set(result.ids) & set(expected_ids)) >= 19
    assert result.scores == pytest.approx(scores[list(map(int, result.ids))], abs=1e-6)
