"""The recall of `guided` and its estimate, on a small version of the sweep in benchmarks/recall.py."""

import numpy as np
import pytest
from recall import measure_distribution
from recall_cases import DISTRIBUTIONS, EXAMPLE_POOL_SIZE, MODELS
from support.samples import compute_recall, make_clusters, train_svm

import topclass
from topclass import InputError, Kernel, Model
from topclass.mifile import coarse_quantizer
from topclass.mifile.coarse_quantizer import CoarseQuantizer, compute_reference_count
from topclass.query.options import Query
from topclass.query.results import Result, Work, merge_results


@pytest.fixture(scope="module")
def rows():
    return make_clusters(60_000, 32)


@pytest.fixture(scope="module")
def large_index(tmp_path_factory, rows):
    with topclass.open(tmp_path_factory.mktemp("large")) as index:
        index.add(range(len(rows)), rows)
        yield index


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("seed", "distribution"), list(enumerate(DISTRIBUTIONS)))
def test_sweep_reaches_recall_and_estimates_it(rows, seed, distribution):
    models = [name for name in MODELS if name != "train"]
    measurements = list(
        measure_distribution(distribution, models, rows[: 20_000 + EXAMPLE_POOL_SIZE], range(seed, seed + 1))
    )
    assert np.mean([measurement.recall for measurement in measurements]) >= 0.99
    for measurement in measurements:
        assert 0.99 <= measurement.estimated_recall <= measurement.recall + 0.05, measurement
    if distribution != "copies":  # So few distinct rows are left to `exact`.
        assert sum(not measurement.is_exact for measurement in measurements) >= 5


@pytest.mark.parametrize(("count", "factor"), [(50, 1e6), (5, 1e12)])
def test_outliers_change_neither_references_nor_work(index, large_index, rows, count, factor):
    contaminated = rows.copy()
    contaminated[:count] *= factor
    index.add(range(len(rows)), contaminated)
    lists = index.store.generation.snapshot.inverted_lists
    clean_lists = large_index.store.generation.snapshot.inverted_lists
    assert len(lists.sizes) >= 0.98 * compute_reference_count(len(rows))
    assert lists.mean_squared_radius == pytest.approx(clean_lists.mean_squared_radius, rel=0.02)

    clean_model = train_svm(rows)
    support_vectors = np.vstack([clean_model.support_vectors, contaminated[:1]])
    model = Model(
        clean_model.kernel, support_vectors, np.append(clean_model.coefficients, 100), clean_model.bias
    )
    result = index.top_k(model)
    assert result.ids[0] == "0"
    assert compute_recall(result, model.decision_function(contaminated), 100) >= 0.98
    assert result.work.rescored < 2 * large_index.top_k(clean_model).work.rescored
    index.delete(["0"])
    assert "0" not in index.top_k(model).ids


def test_outliers_in_later_writes_are_found(index, rows):
    index.add(range(20_000), rows[:20_000])
    index.add(["far", "farther"], np.outer([30, 1e5], rows[0]))
    result = index.top_k(Model(Kernel("linear"), rows[:1], [1]))
    assert (result.ids[:2], result.work.strategy) == (["farther", "far"], "guided")


@pytest.mark.parametrize(("count", "factor"), [(50, 1e6), (50, 1e12)])
def test_store_whose_references_followed_outliers_keeps_recall(tmp_path, monkeypatch, rows, count, factor):
    contaminated = rows[:20_000].copy()
    contaminated[:count] *= factor
    with (
        monkeypatch.context() as patch
    ):  # Format 1 trained its references without trimming, around their mean.
        patch.setattr(coarse_quantizer, "compute_outlier_limit", lambda _: np.inf)
        patch.setattr(
            CoarseQuantizer, "centre", property(lambda quantizer: quantizer.references.mean(axis=0))
        )
        with topclass.open(tmp_path) as index:
            index.add(range(len(contaminated)), contaminated)
    with topclass.open(tmp_path) as index:
        for model in (train_svm(rows[count:20_000]), Model(Kernel("power"), rows[-1:], [1])):
            assert compute_recall(index.top_k(model), model.decision_function(contaminated), 100) >= 0.97


def test_higher_target_recall_searches_deeper(large_index, rows):
    model = train_svm(rows, Kernel("rbf", 3))
    works = [large_index.top_k(model, 1000, target_recall=target).work for target in (0.5, 0.9999, 1)]
    assert 0.5 <= works[0].estimated_recall < 0.9999 <= works[1].estimated_recall
    assert works[0].rescored < works[1].rescored
    assert (works[2].strategy, works[2].estimated_recall) == ("exact", 1)


@pytest.mark.parametrize("value", [0, 1.5, 99, "high", float("nan")])
def test_invalid_target_recall_is_rejected(value):
    with pytest.raises(InputError, match="target_recall"):
        Query.parse({"target_recall": value})


@pytest.mark.parametrize("order", ["best", "uncertain"])
def test_guided_pages_continue_the_ranking(large_index, rows, order):
    model = train_svm(rows, Kernel("linear"))
    pages = [large_index.top_k(model, order=order)]
    for _ in range(3):
        pages.append(large_index.top_k(model, order=order, after=pages[-1].cursor))
    ids = [id_ for page in pages for id_ in page.ids]
    assert {page.work.strategy for page in pages} == {"guided"}
    assert len(set(ids)) == 400
    assert len(set(ids) & set(large_index.top_k(model, 400, order=order, strategy="exact").ids)) >= 396


def test_guided_pages_reach_the_last_row(large_index, rows):
    model = train_svm(rows)
    scores = model.decision_function(rows)
    ranking = np.argsort(-scores)
    page = large_index.top_k(model, after=(scores[ranking[-31]], str(ranking[-31])))
    assert page.ids == [str(row) for row in ranking[-30:]]


def test_neighbours_has_no_estimated_recall(large_index, rows):
    assert large_index.top_k(train_svm(rows), strategy="neighbours").work.estimated_recall is None


@pytest.mark.parametrize(("recalls", "expected"), [([0.995, 1.0], 0.995), ([None, 1.0], None), ([], 1.0)])
def test_merged_result_has_lowest_estimated_recall(recalls, expected):
    results = [Result([], np.empty(0), work=Work(estimated_recall=recall)) for recall in recalls]
    assert merge_results(results, Query()).work.estimated_recall == expected
