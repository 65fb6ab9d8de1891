"""Tests background rebuilds after growth, drift and deletions."""

import os
import threading

import numpy as np
from support.samples import compute_recall, make_clusters, read_all_rows, train_svm

import topclass
from topclass.mifile import generation


def test_query_results_are_stable_during_writes_and_rebuilds(index):
    vectors = make_clusters(3000, 8)
    observed_ids = []
    done = threading.Event()
    index.add(range(3000), vectors)
    model = train_svm(vectors)
    expected = index.top_k(model, 20).ids

    def run_queries():
        while not done.is_set():
            observed_ids.append(index.top_k(model, 20).ids)

    reader = threading.Thread(target=run_queries)
    reader.start()
    for start in list(range(0, 3000, 250)) * 4:
        index.add(range(start, start + 250), vectors[start : start + 250])
    index.settle()
    done.set()
    reader.join()
    assert len(observed_ids) > 3
    assert all(ids == expected for ids in observed_ids)
    assert not (index.path / "generation-0").exists()


def test_rebuild_keeps_recall_under_growth_and_drift(index):
    vectors = make_clusters(12_000, 16)
    vectors = vectors[np.argsort(vectors[:, 0])] + np.linspace(0, 3, 12_000, dtype=np.float32)[:, None]
    for start in range(0, len(vectors), 500):
        index.add(range(start, start + 500), vectors[start : start + 500])
    index.settle()
    assert index.status()["references"] > 110
    model = train_svm(vectors[-3000:])
    assert compute_recall(index.top_k(model), model.decision_function(vectors), 100) >= 0.98


def get_sst_sizes(index):
    return {path.stat().st_ino: path.stat().st_size for path in index.path.glob("generation-*/*.sst")}


def test_rebuild_reuses_pages_and_keeps_concurrent_writes(tmp_path, monkeypatch):
    vectors = make_clusters(9000, 64)
    expected = {}
    original_reencode = generation.Generation.reencode_segments

    def add_rows(rows, year):
        index.add(rows, vectors[rows], [{"year": year} if year else {}] * len(rows))
        expected.update({str(row): (vectors[row].tolist(), {"year": year} if year else {}) for row in rows})

    def delete_rows(rows):
        index.delete(rows)
        for row in rows:
            del expected[str(row)]

    def reencode_after_writes(self, source):
        previous_sst_sizes.update(get_sst_sizes(index))
        add_rows([5, 7999, 8500], 3)
        delete_rows([6, 8500])
        return original_reencode(self, source)

    with topclass.open(tmp_path) as index:
        add_rows(range(2500), 1)
        delete_rows(range(100, 200))
        for start in range(2400, 7200, 1200):
            add_rows(range(start, start + 1200), start % 2400 // 600)
        previous_sst_sizes = {}
        monkeypatch.setattr(generation.Generation, "reencode_segments", reencode_after_writes)
        add_rows(range(7200, 8000), 0)
        index.settle()
        assert (
            sum(size for inode, size in get_sst_sizes(index).items() if previous_sst_sizes.get(inode) == size)
            > vectors[:8000].nbytes
        )
        assert index.status()["size_bytes"] < 1.6 * vectors[:8000].nbytes, "the old codes are gone"
    with topclass.open(tmp_path) as index:
        assert read_all_rows(index) == expected
        assert index.status()["references"] > 200
        for year in (1, 2, 3):
            expected_ids = {id_ for id_, (_, attributes) in expected.items() if attributes == {"year": year}}
            assert set(index.nearest(vectors[0], 9000, where={"year": year}).ids) == expected_ids
        for row in (0, 5, 2450, 5000, 7999):
            result = index.nearest(vectors[row], 1)
            assert (result.ids, result.work.strategy) == ([str(row)], "guided")


def test_rebuild_copies_rows_without_hard_links(index, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError

    vectors = make_clusters(4000, 8)
    index.add(range(1000), vectors[:1000])
    index.delete([0])
    monkeypatch.setattr(os, "link", raise_permission_error)
    index.add(range(1000, 4000), vectors[1000:])
    index.settle()
    assert (index.status()["deleted"], index.status()["references"] > 100) == (0, True)
    assert index.get(range(1, 4000)).tolist() == vectors[1:].tolist()


def test_rebuild_reclaims_space_of_deleted_rows(tmp_path):
    vectors = make_clusters(20_000, 64)
    with topclass.open(tmp_path) as index:
        index.add(range(20_000), vectors)
        before = index.status()["size_bytes"]
        index.delete(range(10_000))
        index.settle()
        assert index.status()["size_bytes"] < 0.6 * before
        model = train_svm(vectors)
        assert (
            compute_recall(index.top_k(model), model.decision_function(vectors), 100, slice(10_000, None))
            >= 0.98
        )
        index.delete(range(20_000))
    with topclass.open(tmp_path) as index:
        assert (len(index), index.width) == (0, 64)
        index.add(range(3000), vectors[:3000])
        assert index.nearest(vectors[5], 1).ids == ["5"]
