"""Recall and exactness of the three strategies across kernels, metrics and data."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from support.samples import compute_recall, make_clusters, train_svm

import topclass
from topclass import Distance, Kernel, Model, ModelError, Part
from topclass.multi_shard import search_top_k
from topclass.query.options import Query
from topclass.query.results import merge_results

MIXED = Distance((Part("l1", 0, 8, 0.5), Part("l2", 8, 16, 2.0), Part("cosine", 16, 24)))


CASES = [
    ("l2", Kernel("rbf")),
    ("l2", Kernel("rbf", 20)),
    ("l2", Kernel("laplacian", 0.4)),
    ("l2", Kernel("power", beta=1.5)),
    ("l2", Kernel("exponential", distance="l2")),
    ("l2", Kernel("linear")),
    ("l2", Kernel("polynomial", coef0=1)),
    ("l2", Kernel("sigmoid", 0.3, coef0=-0.5)),
    ("l1", Kernel("laplacian", 0.4)),
    ("l1", Kernel("gaussian", 0.05, distance="l1")),
    ("l1", Kernel("rbf")),
    ("cosine", Kernel("exponential", 2, distance="cosine")),
    (MIXED, Kernel("exponential", 0.5, distance=MIXED)),
]


parametrize_cases = pytest.mark.parametrize(
    ("metric", "kernel"), CASES, ids=lambda case: getattr(case, "name", str(case)[:6])
)


@parametrize_cases
def test_guided_and_exact_return_top_k_with_exact_scores(
    either_precision, populated_index, vectors, metric, kernel
):
    for seed in range(2):
        model = train_svm(vectors, kernel, seed)
        scores = model.decision_function(vectors)
        exact = populated_index(metric).top_k(model, strategy="exact")
        result = populated_index(metric).top_k(model)
        assert exact.ids == [str(row) for row in np.argsort(-scores)[:100]]
        assert result.work.strategy == "guided"
        assert compute_recall(result, scores, 100) >= 0.97
        assert result.scores.tolist() == sorted(scores[list(map(int, result.ids))], reverse=True)


def test_guided_rescores_small_fraction_of_rows(populated_index, vectors):
    work = populated_index().top_k(train_svm(vectors)).work
    assert work.read < work.rescored < work.rows / 5


@pytest.mark.parametrize(
    ("metric", "kernel"), [CASES[0], CASES[8], CASES[11], CASES[12]], ids=["l2", "l1", "cos", "mix"]
)
def test_neighbours_approximates_method_with_exact_knn(populated_index, vectors, metric, kernel):
    model = train_svm(vectors, kernel)
    distances = Distance.parse(metric)(model.support_vectors[model.coefficients[0] > 0], vectors)
    union = np.unique(np.argsort(distances)[:, :40])
    result = populated_index(metric).top_k(model, 50, strategy="neighbours", s=40)
    scores = model.decision_function(vectors)
    assert abs(result.work.rescored - len(union)) < 0.1 * len(union)
    assert compute_recall(result, scores, 50, union) >= 0.92


def test_neighbours_orders_close_rows_with_few_features(index):
    index.add(range(100), [[n, 0] for n in range(100)])
    model = Model(Kernel("rbf", 0.01), [[20, 0]], [1.0])
    assert index.top_k(model, strategy="neighbours", s=3).ids == ["20", "19", "21"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"kernel": Kernel("linear")}, "not a function of distance"),
        ({"kernel": Kernel("laplacian")}, "distance is l1"),
        ({"scale": np.arange(1, 25)}, "rescales"),
    ],
)
def test_neighbours_rejects_unsupported_model(populated_index, vectors, changes, reason):
    with pytest.raises(ModelError, match=reason):
        populated_index().top_k(train_svm(vectors).replace(**changes), strategy="neighbours")


@pytest.mark.parametrize(("metric", "kernel"), [("cosine", CASES[0][1]), ("l2", CASES[11][1])])
def test_guided_with_other_distance_and_equal_lengths_uses_stored_codes(
    monkeypatch, tmp_path, vectors, metric, kernel
):
    monkeypatch.delattr("topclass.search.planner.convert_shard")
    rows = 3 * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    model = train_svm(rows, kernel)
    with topclass.open(tmp_path, metric) as index:
        index.add(range(len(rows)), rows)
        result = index.top_k(model)
    assert compute_recall(result, model.decision_function(rows), 100) >= 0.97
    assert result.work.strategy == "guided"


def test_guided_with_several_hyperplanes_keeps_recall(either_precision, populated_index, vectors):
    one = train_svm(vectors)
    noise = np.random.default_rng(0).normal(size=(3, one.coefficients.shape[1]))
    model = one.replace(coefficients=one.coefficients * (1 + 0.2 * noise), bias=[0.1, 0, -0.1])
    assert compute_recall(populated_index().top_k(model), model.decision_function(vectors), 100) >= 0.97


TRANSFORMS = {
    "far from the origin": lambda rows, rng: rows + 3000,
    "lengths that vary": lambda rows, rng: rows * rng.lognormal(0, 1, (len(rows), 1)),
    "huge": lambda rows, rng: rows * 1e12,
    "tiny": lambda rows, rng: rows * 1e-12,
    "unlike features": lambda rows, rng: rows * np.logspace(-3, 3, rows.shape[1]),
    "many duplicates": lambda rows, rng: rows[rng.integers(300, size=len(rows))],
    "mostly zeros": lambda rows, rng: rows * (rng.random(rows.shape) < 0.15),
    "outliers": lambda rows, rng: rows * np.where(rng.random((len(rows), 1)) < 0.001, 1e4, 1),
    "two features": lambda rows, rng: rows[:, :2],
    "five features": lambda rows, rng: rows[:, :5],
}


@pytest.mark.parametrize("shape", TRANSFORMS)
def test_search_on_ill_conditioned_data_keeps_recall_and_scores(either_precision, index, vectors, shape):
    rows = TRANSFORMS[shape](vectors, np.random.default_rng(0)).astype(np.float32)
    index.add(range(len(rows)), rows)
    nearest = np.argsort(cdist(vectors[:1], vectors[:600])[0])
    for kernel in ("rbf", "linear"):
        deviation = (
            rows[:600].std(axis=0).max() if kernel == "linear" else 1
        )  # libsvm crawls on unscaled data
        centre = rows[:600].mean(axis=0) if kernel == "linear" else 0
        gamma = 1 / rows[:600].astype(float).var(axis=0).sum()
        svc = SVC(C=10, kernel=kernel, gamma=gamma).fit(
            (rows[nearest].astype(float) - centre) / deviation, np.arange(600) < 60
        )
        model = Model.from_sklearn(svc).replace(shift=centre, scale=1 / deviation)
        scores = model.decision_function(rows)
        for strategy, min_recall in (("exact", 1), ("guided", 0.97)):
            result = index.top_k(model, strategy=strategy)
            assert compute_recall(result, scores, 100) >= min_recall
            expected = svc.decision_function((index.get(result.ids).astype(float) - centre) / deviation)
            np.testing.assert_allclose(result.scores, expected, atol=1e-3, rtol=1e-6)


def test_guided_with_scaler_on_uneven_features_keeps_recall(either_precision, index, vectors):
    sizes = np.logspace(-3, 3, 24)
    rows = (vectors * sizes).astype(np.float32)
    index.add(range(len(rows)), rows)
    for seed in range(4):
        model = train_svm(vectors, seed=seed).replace(scale=1 / sizes)
        assert compute_recall(index.top_k(model), model.decision_function(rows), 100) >= 0.98


def test_guided_with_negatives_near_top_keeps_recall(either_precision, populated_index, vectors):
    nearest = np.argsort(cdist(vectors[:1], vectors)[0])
    model = Model(Kernel("rbf", 5.0), vectors[nearest[:600:3]], np.where(np.arange(200) % 8, -0.3, 1.0))
    assert compute_recall(populated_index().top_k(model), model.decision_function(vectors), 100) >= 0.97


def test_search_with_kernel_too_sharp_to_quantize_keeps_recall(either_precision, index, vectors):
    rows = vectors + np.where(np.arange(len(vectors)) % 2, 300, -300)[:, None].astype(np.float32)
    index.add(range(len(rows)), rows)
    model = Model(Kernel("rbf", 3.0), rows[:20], np.ones(20))
    for strategy in ("exact", "guided"):
        assert (
            compute_recall(index.top_k(model, strategy=strategy), model.decision_function(rows), 100) >= 0.99
        )


@pytest.mark.parametrize("k", [1, 10, 1000, 10_000])
def test_guided_returns_k_rows_for_any_k(populated_index, vectors, k):
    model = train_svm(vectors)
    result = populated_index().top_k(model, k)
    assert len(result) == k
    assert compute_recall(result, model.decision_function(vectors), k) >= 0.99


@pytest.mark.parametrize("metric", ["l2", "l1", "cosine", MIXED], ids=["l2", "l1", "cos", "mix"])
def test_nearest_returns_exact_distances(either_precision, populated_index, vectors, metric):
    for point in [vectors[5], *make_clusters(3, 24, seed=9)]:
        distances = Distance.parse(metric)(point, vectors)[0]
        result = populated_index(metric).nearest(point)
        assert result.ids == [str(row) for row in np.argsort(distances)[:10]]
        np.testing.assert_allclose(result.scores, np.sort(distances)[:10], atol=1e-9)


@pytest.mark.parametrize("strategy", ["guided", "neighbours", "exact"])
def test_sharded_search_matches_single_index(either_precision, tmp_path, populated_index, vectors, strategy):
    shards = [topclass.open(tmp_path / str(number)) for number in range(4)]
    for number, shard in enumerate(shards[:3]):  # the fourth stays empty
        shard.add(range(number, len(vectors), 3), vectors[number::3])
    model = train_svm(vectors)
    query = Query(strategy=strategy)
    unsharded = populated_index().top_k(model, strategy=strategy)
    joint = search_top_k([shard.store for shard in shards], model, query)
    merged = merge_results([search_top_k([shard.store], model, query, 1 / 3) for shard in shards], query)
    for result in (joint, merged):
        assert len(set(result.ids) & set(unsharded.ids)) >= 95
    for shard in shards:
        shard.close()


def test_sharded_search_with_tiny_shard_ignores_shard_order(
    either_precision, index, populated_index, vectors
):
    index.add(["lone"], vectors[:1])
    model = train_svm(vectors)
    orders = ([index, populated_index()], [populated_index(), index])
    first, last = (
        search_top_k([shard.store for shard in shards], model, Query(exclude=("0",))) for shards in orders
    )
    assert (first.ids, first.work.cells) == (last.ids, last.work.cells)
