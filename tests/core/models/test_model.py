"""Tests the precision, serialisation and limits of `Model`."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.samples import make_clusters

from topclass import Distance, Kernel, LimitError, Model, ModelError, Part

LEFT = make_clusters(37, 13).astype(float)
RIGHT = make_clusters(70, 13, 1).astype(float)
MIXED_DISTANCE = Distance(
    (Part("l1", 0, 4, 2.0, (1, 2, 3, 4)), Part("l2", 4, 9, 0.5), Part("cosine", 10, 13, 3.0))
)


@pytest.mark.parametrize("offset", [0, 0.7, 1e6])
@pytest.mark.parametrize("name", ["rbf", "laplacian", "gaussian"])
def test_score_is_precise_at_any_offset_and_independent_of_batch(name, offset):
    rows = make_clusters(300, 13).astype(float) + offset
    vectors = RIGHT + offset
    model = Model(Kernel(name), vectors, np.random.default_rng(0).normal(size=len(RIGHT)))
    batch_scores = model.decision_function(rows)
    assert [model.decision_function(row)[0] for row in rows] == batch_scores.tolist()
    distances = cdist(rows, vectors, "cityblock" if name == "laplacian" else "sqeuclidean")
    np.testing.assert_allclose(batch_scores, np.exp(-distances) @ model.coefficients[0], rtol=0, atol=1e-13)


@pytest.mark.parametrize("vectors", [RIGHT / 3, RIGHT.astype(np.float32)])
def test_binary_serialisation_is_lossless(vectors):
    model = Model(Kernel("rbf"), vectors, np.ones(len(RIGHT)), shift=np.ones(13), scale=2.0, describer="x")
    decoded = Model.from_json(model.to_json(binary=True))
    assert decoded.to_json() == model.to_json()
    assert len(model.to_json(binary=True)["support_vectors"]) == vectors.nbytes


@pytest.mark.parametrize(
    "kernel", [Kernel("rbf"), Kernel("polynomial"), Kernel("gaussian", distance=MIXED_DISTANCE)]
)
@pytest.mark.parametrize(
    "vectors", [LEFT.astype("f4"), LEFT, LEFT / 3], ids=["float32", "widened", "float64"]
)
def test_support_vectors_of_any_precision_are_copied_and_scored_in_float64(kernel, vectors):
    input_vectors = vectors.copy()
    coefficients = np.linspace(-1, 2, len(vectors))
    model = Model(kernel, input_vectors, coefficients)
    input_vectors[:] = 0
    assert (model.support_vectors.dtype, model.support_vectors.flags.writeable) == (np.float64, False)
    np.testing.assert_array_equal(model.support_vectors, vectors)
    np.testing.assert_allclose(
        model.decision_function(RIGHT), coefficients @ kernel(vectors, RIGHT), rtol=1e-12
    )


def test_too_many_support_vectors_are_rejected_before_copying():
    with pytest.raises(LimitError, match="support vectors"):
        Model(Kernel("rbf"), np.broadcast_to(0.0, (10**10, 64)), [1])


def test_score_overflow_raises_model_error():
    with pytest.raises(ModelError, match="overflow"):
        Model(Kernel("polynomial", 1e15, degree=32), [[1e15]], [1]).decision_function([[1e15]])
