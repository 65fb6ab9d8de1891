"""The quantized model, against the float64 decision function."""

import numpy as np
import pytest
from support.compiled import build_inverted_lists, wrap_internal
from support.samples import make_clusters, train_svm

from topclass import Distance, Kernel, Model, Part
from topclass.search.candidates import make_shard_lists
from topclass.search.guided import local_model
from topclass.search.scoring.approximate_scorer import ApproximateScorer
from topclass.search.scoring.quantized_model import quantize_model, truncate_model
from topclass.search.scoring.row_scoring import score_rows

MIXED = Distance((Part("l1", 0, 7), Part("l2", 7, 12, 2.0), Part("l2", 12, 21)))


KERNELS = [
    Kernel("rbf"),
    Kernel("exponential", distance="l2"),
    Kernel("power", beta=1.5),
    Kernel("linear"),
    Kernel("polynomial", coef0=1),
    Kernel("sigmoid", 0.5),
    Kernel("laplacian", 0.3),
    Kernel("gaussian", 0.1, distance=MIXED),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_int16_model_matches_scores_and_gradient(kernel):
    rows = make_clusters(2000, 21)
    model = train_svm(rows, kernel).replace(shift=np.full(21, 0.01), scale=np.linspace(0.9, 1.1, 21))
    scorer = ApproximateScorer(model, rows[0])
    exact = model.decision_function(rows)
    np.testing.assert_allclose(scorer.score_rows(rows).scores, exact, atol=5e-3 * exact.std())

    cells = build_inverted_lists(rows)
    cells.squared_norm_sums[:] = 1e-9  # Cells of zero radius make the averaged gradient exact.
    points = cells.quantizer.references.astype(float)
    steps = np.diag(cells.quantizer.dimension_scales) * 1e-5
    gradient = [
        (model.decision_function(points + step) - model.decision_function(points - step)) / 2e-5
        for step in steps
    ]
    lists = make_shard_lists(cells, None)
    quantized = quantize_model(scorer.prepared, False, True)
    geometry = wrap_internal(local_model.compute_cell_geometry)(scorer.prepared, lists)
    bias = np.zeros(1, np.float32)
    gradients = wrap_internal(local_model.compute_linearizations)(
        quantized, geometry, lists, np.arange(len(points)), bias, local_model.Corrections(0.0, 0.0, 0.0)
    )[0].gradients[0]
    np.testing.assert_allclose(gradients, np.transpose(gradient), atol=0.01 * np.abs(gradients).max())


@pytest.mark.parametrize("kernel", KERNELS[:5:2] + KERNELS[6:], ids=lambda kernel: kernel.name)
def test_low_precision_model_approximates_scores(kernel):
    rows = make_clusters(2000, 21 if kernel.distance == MIXED else 151)
    model = train_svm(rows, kernel)
    scorer = ApproximateScorer(model, rows[0])
    exact = model.decision_function(rows)
    approximate = score_rows(scorer.prepared, quantize_model(scorer.prepared, True, False), rows)
    assert 0 < np.abs(approximate.scores - exact).mean() < 0.05 * exact.std()


def test_low_precision_l1_is_accurate_beyond_support_vector_range():
    rows = make_clusters(200, 21) * np.geomspace(1, 1000, 200, dtype="f4")[:, None]
    model = Model(Kernel("power", distance="l1"), rows[:40], np.ones(40))
    prepared = ApproximateScorer(model, rows[0]).prepared
    approximate = score_rows(prepared, quantize_model(prepared, True, False), rows)
    np.testing.assert_allclose(approximate.scores, model.decision_function(rows), 1e-4)


def test_truncated_model_bounds_scores_above():
    rows = make_clusters(2000, 21)
    model = train_svm(rows, Kernel("rbf", 6))
    prepared = ApproximateScorer(model, rows[0]).prepared
    upper_bound_model = wrap_internal(truncate_model)(
        quantize_model(prepared, False, False), prepared.positive_term_count
    )
    differences = score_rows(prepared, upper_bound_model, rows).scores - model.decision_function(rows)
    assert differences.min() > -1e-3
    assert differences.max() > 0.1


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_fused_scores_match_kernel_for_tiny_values(name):
    rows = np.geomspace(1e-3, 1e3, 500)[:, None]
    kernel = Kernel(name, 0.7)
    scores = Model(kernel, [[0.0]], [1.0]).decision_function(rows)
    np.testing.assert_allclose(scores, kernel(rows, [[0.0]])[:, 0], rtol=2e-13, atol=1e-307)
