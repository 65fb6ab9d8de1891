"""Searches whose results lie at or near support vectors, or in sparse regions."""

import itertools

import numpy as np
import pytest
from sklearn.svm import SVC
from support.samples import compute_recall, make_clusters, train_svm

import topclass
from topclass import Kernel, Model
from topclass.mifile.coarse_quantizer import CoarseQuantizer
from topclass.query.options import Query
from topclass.search.candidates import select_shards
from topclass.search.neighbours.duplicates import find_near_rows


@pytest.fixture(scope="module")
def large_index(tmp_path_factory):
    rows = make_clusters(100_000, 40)
    with topclass.open(tmp_path_factory.mktemp("large")) as index:
        index.add(range(len(rows)), rows)
        yield index, rows


def train_scattered_class(rows, kernel, seed):
    """Return a model of a few scattered positives, and the row numbers of its examples."""
    rng = np.random.default_rng(seed)
    nearest = np.argsort(-rows @ rows[seed])[:25_000]
    example_rows = np.append(
        rng.choice(nearest, 30, replace=False), rng.choice(len(rows), 1000, replace=False)
    )
    svc = SVC(C=10, kernel="precomputed").fit(
        kernel(rows[example_rows], rows[example_rows]), np.arange(1030) < 30
    )
    return Model(kernel, rows[example_rows[svc.support_]], svc.dual_coef_, svc.intercept_), example_rows


def test_guided_finds_indexed_examples_without_rescoring_all_rows(either_precision, tmp_path):
    rows = make_clusters(40_000, 64)
    model = train_svm(rows, Kernel("rbf", 4))
    with topclass.open(tmp_path) as index:
        index.add(range(len(rows)), rows)
        result = index.top_k(model)
    assert compute_recall(result, model.decision_function(rows), 100) >= 0.99
    assert result.work.rescored < len(rows) / 5


@pytest.mark.parametrize(
    "kernel", [Kernel("exponential", distance="l2"), Kernel("power")], ids=["exp", "power"]
)
def test_guided_with_nonsmooth_kernel_finds_indexed_examples(either_precision, index, kernel):
    rows = make_clusters(30_000, 96)
    index.add(range(len(rows)), rows)
    for seed in range(8):
        model = train_svm(rows, kernel, seed)
        examples = {vector.tobytes() for vector in model.support_vectors.astype(np.float32)}
        missed = set(index.top_k(model, strategy="exact").ids) - set(index.top_k(model).ids)
        assert not any(rows[int(id_)].tobytes() in examples for id_ in missed)


def test_uncertain_order_finds_boundary_of_rare_class(large_index):
    index, rows = large_index
    for seed in range(6):
        model, _ = train_scattered_class(rows, Kernel("rbf"), seed)
        assert (
            compute_recall(index.top_k(model, order="uncertain"), -abs(model.decision_function(rows)), 100)
            >= 0.99
        )


def test_guided_with_sharp_kernel_and_uneven_scaler_keeps_recall(large_index):
    index, rows = large_index
    for seed in range(6):
        scale = np.random.default_rng(seed).lognormal(0, 1, 40)
        model = Model(
            Kernel("rbf", 8 / np.mean(scale**2)), rows[seed : seed + 3] * scale, [1, 1, 1], scale=scale
        )
        assert compute_recall(index.top_k(model), model.decision_function(rows), 100) >= 0.98


def test_guided_with_smooth_kernel_finds_all_top_examples(either_precision, large_index):
    index, rows = large_index
    kernels = Kernel("rbf", 0.7), Kernel("polynomial", coef0=1), Kernel("polynomial")
    for kernel, seed in itertools.product(kernels, range(3)):
        model, example_rows = train_scattered_class(rows, kernel, seed)
        best = set(index.top_k(model, strategy="exact").ids) & set(map(str, example_rows))
        assert len(best) > 25
        assert best <= set(index.top_k(model).ids)


@pytest.mark.parametrize("width", [2, 12, 40])
def test_find_near_rows_matches_rows_with_any_residual_norm(index, width):
    rows = make_clusters(20_000, width) * np.random.default_rng(0).lognormal(0, 0.5, (20_000, 1)).astype("f4")
    index.add(range(len(rows)), rows)
    (shard,) = select_shards([index.store.generation], Query())
    slots = find_near_rows(shard.lists, rows[:2000]).duplicates
    assert set(range(2000)) <= set(shard.snapshot.inverted_lists.get_rows(slots))


@pytest.mark.parametrize(
    "kernel",
    [Kernel("rbf", 1.9), Kernel("rbf", 4), Kernel("exponential", distance="l2"), Kernel("laplacian", 0.125)],
    ids=["mild", "steep", "cusp", "l1"],
)
def test_guided_finds_near_duplicates_of_isolated_positive(index, kernel):
    isolated = make_clusters(4, 256, seed=9)
    near_duplicates = isolated.repeat(3, axis=0) + np.random.default_rng(0).normal(
        0, 0.022, (12, 256)
    ).astype("f4")
    rows = np.vstack([make_clusters(40_000, 256), near_duplicates])
    index.add(range(len(rows)), rows)
    base_model = train_svm(make_clusters(2000, 256, seed=5), kernel)
    scores = base_model.decision_function(rows)
    contributions = kernel(isolated, rows).sum(axis=0)
    top_rows_by_weight = {w: np.argsort(scores + w * contributions)[-100:] for w in np.geomspace(0.2, 30, 40)}
    weight = min(w for w, top in top_rows_by_weight.items() if (top >= 40_000).sum() >= 10)
    terms = (
        np.vstack([base_model.support_vectors, isolated]),
        np.append(base_model.coefficients, [weight] * 4),
    )
    assert (
        compute_recall(
            index.top_k(Model(kernel, *terms, base_model.bias)), scores + weight * contributions, 100
        )
        >= 0.98
    )


def test_find_near_rows_matches_rows_assigned_with_other_rounding(index, monkeypatch):
    rows = make_clusters(20_000, 64)
    with monkeypatch.context() as patch:
        patch.setattr(
            CoarseQuantizer,
            "assign_cells",
            lambda quantizer, batch: quantizer.find_nearest_references(batch, 1).ravel().astype("i4"),
        )
        index.add(range(len(rows)), rows)
        index.settle()
    (shard,) = select_shards([index.store.generation], Query())
    quantizer = shard.snapshot.inverted_lists.quantizer
    rows = rows[
        reassigned := np.flatnonzero(
            quantizer.assign_cells(rows) != quantizer.find_nearest_references(rows, 1).ravel()
        )
    ]
    assert len(reassigned) > 20
    assert set(reassigned) <= set(
        shard.snapshot.inverted_lists.get_rows(find_near_rows(shard.lists, rows).duplicates)
    )


@pytest.mark.parametrize("kernel", [Kernel("rbf", 8), Kernel("exponential", 2)], ids=["sharp", "cusp"])
def test_guided_with_only_negative_terms_finds_furthest_rows(large_index, kernel):
    index, rows = large_index
    model = Model(kernel, rows[:300], -np.ones(300))
    assert compute_recall(index.top_k(model), model.decision_function(rows), 100) >= 0.95


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(
    "kernel", [Kernel("rbf", 8), Kernel("rbf", 30), Kernel("exponential", 8)], ids=["rbf", "sharp", "cusp"]
)
def test_search_orders_nearly_tied_examples_exactly(either_precision, index, kernel, copies):
    rows = np.tile(make_clusters(30_000 // copies, 96), (copies, 1))
    index.add(range(len(rows)), rows)
    model = train_svm(rows, kernel)
    scores = model.decision_function(rows)
    for k, strategy in itertools.product((3, 10, 25), ("guided", "neighbours")):
        assert compute_recall(index.top_k(model, k, strategy=strategy), scores, k) == 1
