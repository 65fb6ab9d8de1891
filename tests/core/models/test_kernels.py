"""Tests each kernel against its formula."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise
from support.samples import make_clusters

from topclass import Distance, Kernel, Model, Part, load_model

LEFT = make_clusters(37, 13).astype(float)
RIGHT = make_clusters(70, 13, 1).astype(float)
MIXED_DISTANCE = Distance(
    (Part("l1", 0, 4, 2.0, (1, 2, 3, 4)), Part("l2", 4, 9, 0.5), Part("cosine", 10, 13, 3.0))
)


def compute_mixed_distance(left, right):
    return (
        2 * cdist(left[:, :4], right[:, :4], "cityblock", w=[1, 2, 3, 4])
        + 0.5 * cdist(left[:, 4:9], right[:, 4:9])
        + 3 * cdist(left[:, 10:], right[:, 10:], "cosine")
    )


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Kernel("rbf", 0.7), pairwise.rbf_kernel(LEFT, RIGHT, 0.7)),
        (Kernel("laplacian", 0.7), pairwise.laplacian_kernel(LEFT, RIGHT, 0.7)),
        (Kernel("linear"), LEFT @ RIGHT.T),
        (Kernel("polynomial", 0.7, coef0=1, degree=4), pairwise.polynomial_kernel(LEFT, RIGHT, 4, 0.7, 1)),
        (Kernel("sigmoid", 0.7, coef0=-1), pairwise.sigmoid_kernel(LEFT, RIGHT, 0.7, -1)),
        (Kernel("power", beta=1.5), -(cdist(LEFT, RIGHT) ** 1.5)),
        (Kernel("exponential", 2, distance="cosine"), np.exp(-2 * cdist(LEFT, RIGHT, "cosine"))),
        (
            Kernel("gaussian", 0.1, distance=MIXED_DISTANCE),
            np.exp(-0.1 * compute_mixed_distance(LEFT, RIGHT) ** 2),
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_kernel_matches_formula_before_and_after_saving(kernel, expected, tmp_path):
    np.testing.assert_allclose(kernel(LEFT, RIGHT), expected, atol=1e-12)
    coefficients = np.random.default_rng(0).normal(size=(2, len(RIGHT)))
    Model(kernel, RIGHT, coefficients, [0.5, -0.5]).save(tmp_path / "model.json")
    scores = load_model(tmp_path / "model.json").decision_function(LEFT)
    np.testing.assert_allclose(scores, (expected @ coefficients.T + [0.5, -0.5]).min(axis=1), atol=1e-9)
