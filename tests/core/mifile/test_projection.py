"""Assignment and k-means through projections, against NumPy."""

import numpy as np
import pytest

from topclass.mifile import coarse_quantizer, projection
from topclass.mifile.coarse_quantizer import CoarseQuantizer

WIDTH = 515
REFERENCE_COUNT = 901


def make_rows(count, decay, seed=0):
    """Return rows far from the origin, whose k-th principal direction has the deviation k ** -decay."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH))).Q
    rows = np.random.default_rng(seed).normal(size=(count, WIDTH)) * np.arange(1, WIDTH + 1) ** -decay
    return (rows @ rotation + 3).astype(np.float32)


def compute_squared_distances(rows, references, weights=1.0):
    rows, references = (np.float64(array) * weights for array in (rows, references))
    return (rows**2).sum(axis=1)[:, None] + (references**2).sum(axis=1) - 2 * rows @ references.T


@pytest.mark.parametrize(("decay", "is_bounded"), [(0.7, True), (0.0, False)])
def test_assign_cells_finds_a_nearest_reference(decay, is_bounded):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, WIDTH).astype(np.float32)
    references = make_rows(REFERENCE_COUNT, decay)
    references[:20] = references[0] + rng.normal(0, 0.1, (20, WIDTH))  # They differ outside the projection.
    rows = np.concatenate([make_rows(500, decay, 1), references[:40]])
    distances = compute_squared_distances(rows, references, weights)
    scale = np.sqrt(np.median(distances.min(axis=1)) / (weights**2).sum())
    quantizer = CoarseQuantizer(references, np.full(WIDTH, scale, np.float32), weights)
    assert quantizer.reference_index.is_int8 and projection.is_projection_faster(WIDTH, REFERENCE_COUNT)
    bounded_cells = projection.find_nearest_cells(rows, quantizer._projected_references)
    assert ((bounded_cells != projection.UNASSIGNED).mean() > 0.9) == is_bounded
    excess = distances[np.arange(len(rows)), quantizer.assign_cells(rows)] - distances.min(axis=1)
    assert excess.max() < 0.02 * quantizer.typical_squared_norm


@pytest.mark.parametrize("outlier_factor", [1, 1e6])
def test_projected_kmeans_matches_the_error_of_full_kmeans(monkeypatch, outlier_factor):
    sample = make_rows(8000, 0.7)
    sample[::50] *= outlier_factor
    errors = []
    for min_size in (coarse_quantizer._MIN_PROJECTED_KMEANS_SIZE, np.inf):
        monkeypatch.setattr(coarse_quantizer, "_MIN_PROJECTED_KMEANS_SIZE", min_size)
        quantizer = CoarseQuantizer.fit(sample, 400, np.ones(WIDTH), np.random.default_rng(0))
        errors.append(compute_squared_distances(make_rows(1000, 0.7, 1), quantizer.references).min(1).mean())
    assert errors[0] < 1.02 * errors[1]


def test_identical_wide_rows_get_one_reference():
    sample = np.ones((1000, WIDTH), np.float32)
    quantizer = CoarseQuantizer.fit(sample, 400, np.ones(WIDTH), np.random.default_rng(0))
    np.testing.assert_array_equal(quantizer.references, sample[:1])
