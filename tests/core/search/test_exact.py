"""The bounds by which `exact` skips rows, and the state that it keeps between pages."""

import numpy as np
import pytest
from support.samples import make_clusters, train_svm

import topclass
from topclass import Kernel, Model
from topclass.search.exact.code_bounds import screen_rows
from topclass.search.exact.vector_scorer import VectorScorer
from topclass.storage.pages import Pages

RNG = np.random.default_rng(0)
BASE = make_clusters(3000, 20)
DISTRIBUTIONS = {
    "plain": BASE,
    "offset": BASE + 1000,
    "tiny": BASE * 1e-25,
    "unequal lengths": BASE * RNG.uniform(0, 5, (3000, 1)),
    "outliers": BASE * np.where(RNG.random((3000, 1)) < 0.01, 1e12, 1),
    "binary": BASE > 0.2,
    "one feature": BASE[:, :1],
}


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("rows", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_code_bounds_keep_every_row_that_reaches_min_score(tmp_path, metric, rows):
    rows = rows.astype(np.float32)
    rng = np.random.default_rng(1)
    width = rows.shape[1]
    with topclass.open(tmp_path, metric) as index:
        index.add(range(len(rows)), rows)
        snapshot = index.store.generation.snapshot
        for hyperplane_count, has_scaler in ((1, False), (3, False), (1, True)):
            scaler = {"shift": rng.normal(size=width), "scale": rng.normal(size=width)} if has_scaler else {}
            weights = rng.normal(size=(hyperplane_count, width))
            bias = rng.normal(size=hyperplane_count)
            model = Model(Kernel("linear"), weights, np.eye(hyperplane_count), bias, **scaler)
            scores = model.decision_function(rows)
            for min_score in rng.choice(scores, 30):
                is_possible = screen_rows(snapshot, model, np.arange(len(rows)), min_score)
                assert is_possible[scores >= min_score].all()


@pytest.mark.parametrize("kernel", [Kernel("linear"), Kernel("rbf", 5), Kernel("laplacian", 1.5)], ids=str)
def test_export_scores_few_rows_in_full_and_misses_none(monkeypatch, populated_index, vectors, kernel):
    model = train_svm(vectors, kernel)
    scores = model.decision_function(vectors)
    scored_counts = []
    score_all = VectorScorer._score_all

    def count_scored_rows(scorer, rows):
        scored_counts.append(len(rows) * (scorer.model is model))
        return score_all(scorer, rows)

    monkeypatch.setattr(VectorScorer, "_score_all", count_scored_rows)
    (page,) = populated_index().export(model, np.sort(scores)[-150])
    assert page.ids == list(map(str, np.argsort(-scores)[:150]))
    assert sum(scored_counts) < len(vectors) / 4


@pytest.mark.parametrize("order", ["best", "uncertain"])
@pytest.mark.parametrize(
    "options", [{}, {"min_score": -0.5, "where": {"is_kept": True}}], ids=["all", "some"]
)
def test_paging_through_ties_reads_each_row_a_few_times(monkeypatch, index, order, options):
    rng = np.random.default_rng(0)
    values = rng.choice([-1, 0, 0.25, 1], 12_000, p=[0.2, 0.5, 0.15, 0.15])
    values[:300] = rng.normal(size=300).astype(np.float32)
    ids = list(map(str, rng.permutation(len(values))))
    is_kept = rng.random(len(values)) < 0.8
    index.add(ids, np.c_[values, rng.normal(size=len(values))], [{"is_kept": bool(b)} for b in is_kept])
    model = Model(Kernel("linear"), [[1, 0]], [1])
    read_counts = []
    read_rows = Pages.read_rows

    def count_read_rows(pages, rows, **arguments):
        read_counts.append(len(rows))
        return read_rows(pages, rows, **arguments)

    monkeypatch.setattr(Pages, "read_rows", count_read_rows)
    actual = []
    cursor = None
    while page := index.top_k(model, 200, strategy="exact", order=order, after=cursor, **options):
        actual += page.ids
        cursor = page.cursor
    rank_scores = values if order == "best" else -abs(values)
    eligible = np.flatnonzero(is_kept & (values >= -0.5)) if options else range(len(values))
    assert actual == [ids[row] for row in sorted(eligible, key=lambda row: (-rank_scores[row], ids[row]))]
    assert sum(read_counts) < 6 * len(values)


def test_paging_through_ties_sees_writes_between_pages(index):
    index.add([f"{row:04}" for row in range(0, 9000, 2)], np.ones((4500, 1)))
    model = Model(Kernel("linear"), [[1]], [1])
    assert index.top_k(model, 2, strategy="exact", after=(1.0, "0000")).ids == ["0002", "0004"]
    index.add(["0005", "0006", "0007"], [[1], [0], [1]])
    index.delete(["0008"])
    assert index.top_k(model, 3, strategy="exact", after=(1.0, "0004")).ids == ["0005", "0007", "0010"]
