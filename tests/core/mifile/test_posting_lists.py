"""Posting lists and the footrule search, against NumPy."""

import numpy as np
import pytest
from support.samples import make_clusters, train_svm

import topclass
from topclass import Distance, InputError, Kernel, LimitError, mpeg7
from topclass.mifile import posting_lists
from topclass.query.options import Query
from topclass.query.results import Work
from topclass.search.candidates import select_shards
from topclass.search.neighbours.decoded_distances import measure_slots
from topclass.search.neighbours.footrule import find_slots_by_footrule

POSITIONS = 6


@pytest.fixture(autouse=True)
def small_spans(monkeypatch):
    monkeypatch.setattr(posting_lists, "RECORD_ROWS", 64)
    monkeypatch.setattr(posting_lists, "SPAN_ROWS", 512)


def compute_expected_distances(metric, points, rows):
    """Return the (points, rows) distances between preprocessed vectors."""
    differences = (np.float64(points)[:, None] - rows) * metric.compute_factors(points.shape[1])
    distances = 0
    for part in metric.parts:
        sums = (abs(differences[..., part.span]) ** (1 if part.kind == "l1" else 2)).sum(axis=2)
        distances = distances + (np.sqrt(sums) if part.kind == "l2" else sums)
    return distances


def compute_expected_permutations(snapshot, vectors, count):
    rows = snapshot.metric.preprocess_vectors(vectors)
    distances = compute_expected_distances(snapshot.metric, rows, snapshot.posting_lists.references)
    return np.argsort(distances, kind="stable")[:, :count]


def read_stored_permutations(snapshot):
    """Rebuild each row's permutation from the blocks that a query reads."""
    lists = snapshot.posting_lists
    permutations = np.full((lists.row_count, POSITIONS), -1)
    for rows, blocks in lists.iter_blocks(np.arange(len(lists.references))):
        for reference, block in enumerate(np.split(blocks.values, blocks.starts[1:-1])):
            assert all(row in rows for row in block[POSITIONS:].tolist())
            permutations[block[POSITIONS:], np.repeat(np.arange(POSITIONS), block[:POSITIONS])] = reference
    return permutations


def assert_postings_match_rows(index):
    snapshot = index.store.generation.snapshot
    vectors = snapshot.pages.read_rows(np.arange(snapshot.state.row_count), attributes=False).vectors
    expected = compute_expected_permutations(snapshot, vectors, POSITIONS)
    np.testing.assert_array_equal(read_stored_permutations(snapshot)[:, : expected.shape[1]], expected)


@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_postings_follow_writes_rebuilds_and_reopening(tmp_path, metric):
    rng = np.random.default_rng(0)
    for step, count in enumerate([1, 70, 3000, 5, 700, 2500, 2500, 2500]):
        with topclass.open(tmp_path, metric, positions=POSITIONS) as index:
            index.add(rng.integers(5000, size=count), make_clusters(count, 8, step))
            index.delete(rng.integers(5000, size=200 * step))
            index.settle()
            assert_postings_match_rows(index)
            generation_number = index.store.manifest.generation
    assert generation_number >= 2


def test_postings_use_the_cophir_distance(tmp_path):
    vectors = np.random.default_rng(0).integers(8, size=(1200, mpeg7.WIDTH))
    with topclass.open(tmp_path, "cophir", positions=POSITIONS) as index:
        index.add(range(1200), vectors)
        assert_postings_match_rows(index)


def test_older_snapshot_reads_its_own_postings_after_a_write(tmp_path):
    with topclass.open(tmp_path, positions=POSITIONS) as index:
        index.add(range(2500), make_clusters(2500, 8))
        snapshot = index.store.generation.snapshot
        expected = read_stored_permutations(snapshot)
        index.add(range(2500, 2600), make_clusters(100, 8, 1))
        np.testing.assert_array_equal(read_stored_permutations(snapshot), expected)


@pytest.mark.parametrize(("ks", "mpd"), [(4, 1), (6, 15), (9, 3)])
def test_footrule_search_selects_the_smallest_sums(tmp_path, ks, mpd):
    vectors = make_clusters(3000, 8)
    points = make_clusters(5, 8, 1)
    with topclass.open(tmp_path, positions=POSITIONS) as index:
        index.add(range(3000), vectors)
        (shard,) = select_shards([index.store.generation], Query.parse({"exclude": range(0, 3000, 3)}))
        slots = find_slots_by_footrule(shard, points, 40, ks, mpd, Work("neighbours", 0))
        row_permutations = compute_expected_permutations(shard.snapshot, vectors, POSITIONS)
        point_permutations = compute_expected_permutations(shard.snapshot, points, ks)
        for point_slots, permutation in zip(slots, point_permutations, strict=True):
            sums = np.zeros(3000)
            for position, reference in enumerate(permutation):
                differences = abs(np.arange(POSITIONS) - position)
                is_match = (row_permutations == reference) & (differences <= mpd)
                sums += np.where(is_match, differences, POSITIONS + 1).min(axis=1)
            rows = shard.snapshot.inverted_lists.get_rows(point_slots)
            assert len(set(rows)) == 40
            assert all(rows % 3)
            assert sorted(sums[rows]) == sorted(sums[shard.allowed])[:40]


def test_measure_slots_matches_numpy_with_shared_rows_and_padding(tmp_path):
    parts = [
        {"kind": "l1", "stop": 3, "feature_weights": [1, 2, 3]},
        {"kind": "l2", "start": 3, "stop": 12, "weight": 2},
        {"kind": "cosine", "start": 14},
    ]
    with topclass.open(tmp_path, {"parts": parts}) as index:
        index.add(range(500), make_clusters(500, 20))
        (shard,) = select_shards([index.store.generation], Query())
        points = index.metric.preprocess_vectors(make_clusters(7, 20, 1))
        lists = shard.snapshot.inverted_lists
        slots = np.random.default_rng(0).integers(-1, 300, (7, 200))
        slots[0] = -1
        expected = compute_expected_distances(index.metric, points, lists.decode_slots(np.arange(300)))
        expected = np.where(slots < 0, np.inf, np.take_along_axis(expected, slots, axis=1))
        np.testing.assert_allclose(measure_slots(shard.lists, points, slots, index.metric), expected, 1e-5)


@pytest.mark.parametrize(("metric", "kernel"), [("l2", Kernel("rbf", 1.0)), ("l1", Kernel("laplacian", 0.3))])
def test_neighbours_on_posting_lists_matches_exact_neighbours(tmp_path, metric, kernel):
    vectors = make_clusters(6000, 16)
    model = train_svm(vectors, kernel)
    distances = Distance.parse(metric)(model.support_vectors[model.coefficients[0] > 0], vectors)
    candidates = np.unique(np.argsort(distances)[:, :20])
    expected = candidates[np.argsort(-model.decision_function(vectors[candidates]))[:50]]
    with topclass.open(tmp_path, metric, positions=16) as index:
        index.add(range(6000), vectors, [{"group": row % 500} for row in range(6000)])
        result = index.top_k(model, 50, strategy="neighbours", s=20, ks=16, amp=50)
        assert len(set(map(int, result.ids)) & set(expected)) >= 47
        narrow = index.top_k(model, 50, strategy="neighbours", s=20, ks=2, mpd=1, amp=1)
        assert narrow.work.estimated < result.work.estimated / 10
        filtered = index.top_k(model, 50, strategy="neighbours", s=20, ks=1, where={"group": 7})
        assert sorted(map(int, filtered.ids)) == list(range(7, 6000, 500))


def test_positions_are_validated_and_fixed_at_creation(tmp_path):
    with pytest.raises(LimitError, match="positions"):
        topclass.open(tmp_path, positions=65)
    topclass.open(tmp_path, positions=4).close()
    with pytest.raises(InputError, match="has positions 4, not 1"):
        topclass.open(tmp_path, positions=1)
    with topclass.open(tmp_path) as index:
        assert index.status()["positions"] == 4
