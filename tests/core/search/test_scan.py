"""List scanning and the candidate pool, against NumPy references."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.compiled import build_inverted_lists, compile_test_function, wrap_internal
from support.samples import make_clusters

from topclass.search.candidates import make_shard_lists
from topclass.search.scan import candidate_pool, list_scanner
from topclass.simd import selection

NO_ESTIMATES = np.empty(0, np.float32)


def scan_random_model(rows, allowed, refinement_deviations=0.0):
    """Return lists, random linearizations, the typed shard list and the scanned pool."""
    cells = build_inverted_lists(rows)
    rng = np.random.default_rng(1)
    lists = make_shard_lists(cells, allowed)
    all_cells = np.arange(len(cells.sizes))
    gradients = rng.normal(size=(1, len(all_cells), rows.shape[1])).astype(np.float32)
    values = rng.normal(size=(1, len(all_cells))).astype(np.float32)
    zeros = np.zeros((1, len(all_cells)), np.float32)
    linearizations = list_scanner.Linearizations(
        values, gradients, zeros, zeros, zeros, np.zeros(1, np.float32), 0.0, np.inf
    )
    return (
        cells,
        linearizations,
        candidate_pool.wrap_shard(lists),
        _scan_all_cells(lists, all_cells, linearizations, refinement_deviations),
    )


@compile_test_function
def _scan_all_cells(lists, cells, linearizations, refinement_deviations):
    pool = list_scanner.create_pool(
        lists, 1, len(cells), list_scanner.count_tiles(lists, cells), False, refinement_deviations
    )
    list_scanner.scan_lists(lists, 0, cells, linearizations, pool)
    return pool


def take_all(shards, pool):
    return wrap_internal(candidate_pool.take_at_least)(
        shards, pool, np.full(len(pool.shard_indices), selection.MIN_VALUE)
    )


@pytest.mark.parametrize("width", [1, 7, 21, 64])
def test_scan_estimates_match_linear_model_of_nearest_cell(width):
    rows = make_clusters(2000, width)
    allowed = np.random.default_rng(1).random(len(rows)) < 0.7
    cells, (values, gradients, *_), shards, pool = scan_random_model(rows, allowed)
    (slots, estimates, *_) = take_all(shards, pool)
    quantizer = cells.quantizer

    row_numbers = cells.get_rows(slots)
    row_cells = cells.tiles.cells[slots // 16]
    assert sorted(row_numbers) == np.flatnonzero(allowed).tolist()
    distances = cdist(rows[row_numbers], quantizer.references, "sqeuclidean")
    np.testing.assert_allclose(
        distances[np.arange(len(row_cells)), row_cells], distances.min(axis=1), 0.05, 1e-3
    )
    residuals = (rows[row_numbers] - quantizer.references[row_cells]) / quantizer.dimension_scales
    step = np.abs(residuals).max(axis=1) / 127.5
    assert (
        np.abs(cells.decode_slots(slots) - rows[row_numbers])
        <= 0.51 * step[:, None] * quantizer.dimension_scales + 1e-6
    ).all()
    expected = values[0, row_cells] + (residuals * gradients[0, row_cells]).sum(axis=1)
    assert (
        np.abs(estimates - expected) <= 9 * step * np.abs(gradients[0, row_cells]).sum(axis=1) + 1e-4
    ).all()


def test_take_best_returns_each_row_once_and_refines_few_tiles():
    rows = make_clusters(20_000, 64)
    slots, estimates, *_ = take_all(*scan_random_model(rows, None)[2:])
    ranked = slots[np.argsort(-estimates)]
    (_, _, shards, pool) = scan_random_model(rows, None, refinement_deviations=3.0)
    first = wrap_internal(candidate_pool.take_best)(shards, pool, 30, NO_ESTIMATES)
    second = wrap_internal(candidate_pool.take_best)(shards, pool, 100, first.estimates)
    assert (set(first.slots), set(second.slots)) == (set(ranked[:30]), set(ranked[30:100]))
    assert pool.counters[0]["refined_tiles"] < 0.7 * pool.counters[0]["scanned_tiles"]
    assert sorted(take_all(shards, pool).slots) == sorted(ranked[100:])
