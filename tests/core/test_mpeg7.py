"""Tests the CoPhIR distance on synthetic rows; no real CoPhIR record is used."""

import math

import numpy as np
import pytest

import topclass
from topclass import Distance, InputError, mpeg7
from topclass.evaluation import evaluate


def make_synthetic_rows(row_count):
    """Return rows around twelve centres, within each descriptor's range, and the centre index of each."""
    rng = np.random.default_rng(0)
    low = np.repeat([-60, 0, 0, 0, 0], [64, 64, 12, 80, 62])
    high = np.repeat([60, 255, 31, 7, 255], [64, 64, 12, 80, 62])
    labels = np.arange(row_count) % 12
    fractions = rng.random((12, 282))[labels] + rng.normal(size=(row_count, 6)) @ rng.normal(
        0, 0.08, (6, 282)
    )
    return np.rint(low + fractions.clip(0, 1) * (high - low)).astype(np.float32), labels


def compute_edge_bins(codes):
    def compute_mean(rows, columns):
        blocks = [4 * row + column for row in rows for column in columns]
        return [
            sum(mpeg7._EDGE_LEVELS[kind][int(codes[5 * block + kind])] for block in blocks) / len(blocks)
            for kind in range(5)
        ]

    all_indices = range(4)
    halves = ((0, 1), (2, 3))
    areas = [([row], [column]) for row in all_indices for column in all_indices]
    areas += [([row], all_indices) for row in all_indices] + [
        (all_indices, [column]) for column in all_indices
    ]
    areas += [(rows, columns) for rows in halves for columns in halves] + [((1, 2), (1, 2))]
    return [5 * value for value in compute_mean(all_indices, all_indices)] + [
        value for area in areas for value in compute_mean(*area)
    ]


def compute_texture_values(codes):
    values = [0.28 * codes[0] / 122.331353, 0.22 * (1.309462 + codes[1] * 108.167068 / 255) / 51.314701]
    for row, weight in enumerate([0.42, 1, 1, 0.08, 1, 0.32, 1, 1, 1, 1]):
        for angle in range(6):
            low = mpeg7._TEXTURE_LOW[row][angle]
            high = mpeg7._TEXTURE_HIGH[row][angle]
            energy = low + codes[2 + 6 * row + angle] * (high - low) / 255
            values.append(weight * energy / mpeg7._TEXTURE_MEAN[row][angle])
    return values


def compute_reference_distance(a, b, weights):
    """Compute the distance one descriptor at a time, sharing only the standard's tables with `mpeg7`."""

    def compute_l1(left, right):
        return sum(abs(x - y) for x, y in zip(left, right, strict=True))

    def compute_layout_distance(start, feature_weights):
        return math.sqrt(
            sum(weight * (a[column] - b[column]) ** 2 for column, weight in enumerate(feature_weights, start))
        )

    parts = [
        compute_l1(a[:64], b[:64]) / 3000,
        compute_l1(a[64:128], b[64:128]) / 10200,
        (
            compute_layout_distance(128, [3, 3, 3, 1, 1, 1])
            + compute_layout_distance(134, [2, 2, 2])
            + compute_layout_distance(137, [4, 2, 2])
        )
        / 300,
        compute_l1(compute_edge_bins(a[140:220]), compute_edge_bins(b[140:220])) / 68,
        compute_l1(compute_texture_values(a[220:]), compute_texture_values(b[220:])) / 25,
    ]
    return sum(weight * part for weight, part in zip(weights, parts, strict=True))


@pytest.mark.parametrize("weights", [None, *np.eye(5).tolist()])
def test_cophir_distance_matches_reference_implementation(weights):
    rows = make_synthetic_rows(4)[0].tolist()
    distance = Distance.parse(mpeg7.cophir(*weights) if weights else "cophir")
    expected = [[compute_reference_distance(a, b, weights or (2, 3, 2, 4, 0.5)) for b in rows] for a in rows]
    assert distance(rows, rows) == pytest.approx(np.array(expected), rel=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_decode_rows_preserves_dtype_and_is_independent_of_batch(dtype):
    rows = make_synthetic_rows(1500)[0].astype(dtype)
    decoded = mpeg7.decode_rows(rows)
    assert (decoded.dtype, decoded.shape) == (dtype, (1500, 352))
    assert np.array_equal(decoded[-1:], mpeg7.decode_rows(rows[-1:]))


def test_misordered_descriptors_are_rejected(tmp_path):
    rows = np.roll(make_synthetic_rows(4)[0], 12, axis=1)
    with pytest.raises(InputError, match="edge code"):
        topclass.train(rows[:2], rows[2:], metric="cophir")
    with topclass.open(tmp_path, metric="cophir") as index, pytest.raises(InputError, match="edge code"):
        index.add(range(4), rows)


def test_every_strategy_ranks_by_kernel_over_cophir_distance(tmp_path):
    rows, labels = make_synthetic_rows(24_000)
    with topclass.open(tmp_path, metric="cophir") as index:
        index.add(range(len(rows)), rows)
        index.settle()
        model = topclass.train(
            np.flatnonzero(labels == 3)[:20], np.flatnonzero(labels != 3)[:70], index=index, sampled=[]
        )
        assert model.kernel.distance == index.metric
        scores = model.decision_function(rows)
        exact = index.top_k(model, 100, strategy="exact")
        assert exact.scores == pytest.approx(np.sort(scores)[:-101:-1], abs=1e-6)
        for strategy, min_recall in (("guided", 0.99), ("neighbours", 0.7)):
            result = index.top_k(model, 100, strategy=strategy)
            assert result.work.strategy == strategy
            assert result.scores == pytest.approx(scores[list(map(int, result.ids))], abs=1e-6)
            assert evaluate(result, exact, len(rows), [100])[0]["recall"] >= min_recall
