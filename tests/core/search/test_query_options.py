"""Filters, bounds, ordering, paging and validation of searches."""

import numpy as np
import pytest
from support.samples import compute_recall, train_svm

import topclass
from topclass import InputError, Kernel, Model, ModelError
from topclass.query.options import Query
from topclass.query.results import Work, rank_indices
from topclass.search.candidates import Candidates, select_shards
from topclass.search.rerank.reranker import rerank_candidates


@pytest.mark.parametrize("strategy", ["guided", "exact"])
def test_search_orders_identical_vectors_by_id(either_precision, index, vectors, strategy):
    model = train_svm(vectors)
    best = vectors[model.decision_function(vectors).argmax()]
    index.add(range(len(vectors)), vectors)
    duplicate_ids = [f"!{n:03}" for n in np.random.default_rng(0).permutation(300)]
    index.add(duplicate_ids, np.tile(best, (300, 1)))
    result = index.top_k(model, strategy=strategy)
    assert result.ids == sorted(duplicate_ids)[:100]
    assert len(set(result.scores)) == 1


@pytest.mark.parametrize("noise", [1e-3, 0.03, 1.0])
def test_reranker_with_large_k_skips_few_near_ties(populated_index, vectors, noise):
    model = train_svm(vectors)
    k = 1000
    work = Work()
    exact_scores = model.decision_function(vectors)
    shards = select_shards([populated_index().store.generation], Query())
    approximate_scores = exact_scores + noise * exact_scores.std() * np.random.default_rng(0).normal(
        size=len(exact_scores)
    )
    result = Candidates.from_shard(
        0, np.arange(len(exact_scores)), approximate_scores, np.ones_like(exact_scores)
    )
    assert (
        compute_recall(
            rerank_candidates(shards, result, model, Query(k), work, 1.05, max_expected_misses=5.0),
            exact_scores,
            k,
        )
        >= 0.995
    )
    assert (work.read < 1.1 * k) == (noise < 0.01)


@pytest.mark.parametrize(
    ("where", "predicate"),
    [
        ({"site": "a"}, lambda row: row % 3 == 0),
        ({"site": ["a", "b"], "row": {"gte": 1000}}, lambda row: (row % 3 < 2) & (row >= 1000)),
        ({"row": {"gt": 10, "lte": 130}}, lambda row: (row > 10) & (row <= 130)),
    ],
)
def test_search_with_filter_and_exclusions_returns_k_eligible_rows(
    populated_index, vectors, where, predicate
):
    model = train_svm(vectors)
    scores = model.decision_function(vectors)
    rows = np.flatnonzero(predicate(np.arange(len(vectors))))
    rows = rows[np.argsort(-scores[rows])]
    result = populated_index().top_k(model, where=where, exclude=[*rows[:20], "unknown"], include=["row"])
    assert set(map(int, result.ids)) <= set(rows[20:])
    assert compute_recall(result, scores, 100, rows[20:]) >= 0.98
    assert result.attributes == [{"row": int(id_)} for id_ in result.ids]
    nearest = populated_index().top_k(model, where=where, strategy="neighbours")
    assert len(nearest) == 100
    assert set(map(int, nearest.ids)) <= set(rows)


@pytest.mark.parametrize("strategy", ["guided", "exact"])
def test_search_applies_min_score_and_uncertain_order(either_precision, populated_index, vectors, strategy):
    model = train_svm(vectors)
    scores = model.decision_function(vectors)
    threshold = np.sort(scores)[-30]
    assert len(populated_index().top_k(model, min_score=threshold, strategy=strategy)) == 30
    assert len(populated_index().top_k(model, min_score=1e9, strategy=strategy)) == 0
    uncertain = populated_index().top_k(model, order="uncertain", strategy=strategy)
    assert compute_recall(uncertain, -np.abs(scores), 100) >= 0.97
    assert (np.diff(np.abs(uncertain.scores)) >= 0).all()
    above = populated_index().top_k(model, order="uncertain", min_score=0, strategy=strategy)
    assert above.scores.tolist() == np.sort(scores[scores >= 0])[:100].tolist()


def test_export_returns_each_row_once_in_order(populated_index, vectors):
    model = train_svm(vectors)
    scores = model.decision_function(vectors)
    pages = list(populated_index().export(model, min_score=np.sort(scores)[500]))
    assert [len(page) for page in pages] == [10_000, 1_500]
    assert [id_ for page in pages for id_ in page.ids] == [str(row) for row in np.argsort(-scores)[:11_500]]


@pytest.mark.parametrize("match_count", [10, 300])
def test_guided_export_rescores_in_proportion_to_its_matches(
    either_precision, populated_index, vectors, match_count
):
    model = train_svm(vectors)
    scores = model.decision_function(vectors)
    (page,) = populated_index().export(model, np.sort(scores)[-match_count], strategy="guided")
    assert page.ids == list(map(str, np.argsort(-scores)[:match_count]))
    assert page.work.strategy == "guided"
    assert page.work.rescored < 2000 + 8 * match_count


def test_cursor_paging_sees_writes_between_pages(index):
    index.add(range(1000), np.arange(1000)[:, None] // 10)
    model = Model(Kernel("linear"), [[1]], [1])
    first = index.top_k(model, 15)
    second = index.top_k(model, 5, after=first.cursor)
    assert second.ids == ["985", "986", "987", "988", "989"]
    index.add(["new"], [[97.5]])
    index.delete(["970"])
    assert index.top_k(model, 2, after=second.cursor).ids == ["new", "971"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "whole number"),
        ({"k": 10_001}, "over the limit"),
        ({"strategy": "fast"}, "guided, neighbours, exact"),
        ({"limit": 3}, "no option 'limit'"),
        ({"min_score": float("nan")}, "finite"),
        ({"where": {"year": {"over": 3}}}, "use in, ne, gt"),
    ],
)
def test_invalid_option_raises_error_with_remedy(populated_index, vectors, options, message):
    with pytest.raises(InputError, match=message):
        populated_index().top_k(train_svm(vectors), **options)


def test_search_rejects_model_of_other_width_or_describer(tmp_path):
    with topclass.open(tmp_path, describer="one") as index:
        index.add(["a"], [[1, 2]])
        with pytest.raises(ModelError, match="width is 2"):
            index.top_k(Model(Kernel("rbf"), [[1, 2, 3]], [1]))
        with pytest.raises(ModelError, match="'other'"):
            index.top_k(Model(Kernel("rbf"), [[1, 2]], [1], describer="other"))


def test_search_does_not_reuse_stale_filter(index, vectors):
    index.add(range(len(vectors)), vectors)
    model = train_svm(vectors)
    first, second, third = index.top_k(model, 3).ids
    assert index.top_k(model, 1, exclude=[first]).ids == [second]
    assert index.top_k(model, 1).ids == [first]
    index.delete([first, second])
    assert index.top_k(model, 1).ids == [third]


def test_rank_indices_orders_by_score_then_id():
    rng = np.random.default_rng(0)
    for count in range(60):
        ids = [str(n) for n in rng.permutation(count)]
        rank_scores = rng.integers(-9, 9, count) * rng.choice([0.5, -0.0], count)
        assert (
            rank_indices(ids, rank_scores, 20).tolist()
            == sorted(range(count), key=lambda i: (-rank_scores[i], ids[i]))[:20]
        )


def test_result_to_pandas_has_ids_scores_and_attributes(populated_index, vectors):
    result = populated_index().top_k(train_svm(vectors), 3, include=True)
    frame = result.to_pandas()
    assert list(frame.columns) == ["id", "score", "site", "row"]
    assert frame["row"].tolist() == list(map(int, result.ids))
