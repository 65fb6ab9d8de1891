"""Tests the row operations and settings of `Index`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support.samples import make_clusters, read_all_rows, train_svm

import topclass
from topclass import InputError, Kernel, Model, NotFoundError, Rows
from topclass.data import id_hash


def test_index_answers_queries_when_empty_and_with_one_row(index):
    model = Model(Kernel("rbf"), [[0, 0]], [1])
    assert len(index) == 0
    assert index.top_k(model).ids == []
    assert index.nearest([1, 2]).ids == []
    assert index.delete(["a"]) == 0
    index.add([7], [[1, 2]])
    assert (7 in index, "7" in index, "07" in index, None in index) == (True, True, False, False)
    for strategy in ("guided", "neighbours", "exact"):
        assert index.top_k(model, strategy=strategy).ids == ["7"]
    with pytest.raises(NotFoundError, match="'8'"):
        index.get([7, 8])


@pytest.mark.parametrize("weak_hash", [False, True])
def test_random_operations_match_dict_model(tmp_path, monkeypatch, weak_hash):
    if weak_hash:  # many ids then share a hash
        original_hash = id_hash.xxh3_64_intdigest
        monkeypatch.setattr(id_hash, "xxh3_64_intdigest", lambda text: original_hash(text) >> 52 << 52)
    rng = np.random.default_rng(0)
    expected = {}
    index = topclass.open(tmp_path)
    model = train_svm(make_clusters(500, 5))
    for step in range(120):
        ids = [f"é{n}" for n in rng.integers(6000, size=rng.choice([1, 5, 400, 1500]))]
        if (action := rng.random()) < 0.6:
            vectors = make_clusters(len(ids), 5, step)
            attributes = [{"step": step} if step % 2 else {} for _ in ids]
            index.add(ids, vectors, attributes)
            expected |= dict(zip(ids, zip(vectors.tolist(), attributes, strict=True), strict=True))
        elif action < 0.9:
            assert index.delete(ids) == len([expected.pop(id_) for id_ in set(ids) if id_ in expected])
        else:
            index.close(wait=bool(step % 2))
            index = topclass.open(tmp_path)
        assert len(index) == len(expected)
        if step % 10 == 9:
            assert read_all_rows(index) == expected
            scores = model.decision_function([vector for vector, _ in expected.values()])
            assert index.top_k(model, 5).scores.tolist() == sorted(scores)[::-1][:5]
            expected_ids = {
                id_ for id_, (_, attributes) in expected.items() if attributes.get("step") == step - 2
            }
            assert set(index.top_k(model, 2000, where={"step": step - 2}).ids) == expected_ids
    index.close()
    assert json.loads((tmp_path / "topclass.json").read_text())["generation"] > 3


def test_mutating_arguments_or_results_does_not_change_store(index):
    vectors = np.ones((2, 2), np.float32)
    attributes = [{"tags": ["x"]}, {}]
    index.add(["a", "b"], vectors, attributes)
    vectors[:] = 0
    attributes[0]["tags"].append("y")
    rows = index.find(["a", "b"])
    rows.vectors[:] = 0
    rows.attributes[1]["z"] = 1
    assert read_all_rows(index) == {"a": ([1, 1], {"tags": ["x"]}), "b": ([1, 1], {})}


def test_open_rejects_settings_that_differ_from_stored(tmp_path):
    topclass.open(tmp_path, "l1").close()
    with topclass.open(tmp_path, describer="one", width=3) as index:
        assert str(index.metric) == "l1"
    for settings in ({"metric": "l2"}, {"width": 4}, {"describer": "other"}):
        with pytest.raises(InputError, match=f"has the {next(iter(settings))}"):
            topclass.open(tmp_path, **settings)


def test_backup_contains_rows_progress_and_models(index, tmp_path):
    index.apply_changes(Rows(["a"], np.ones((1, 2), np.float32), [{"x": 1}]), progress={"offset": 5})
    index.register("cat", Model(Kernel("rbf"), [[0, 0]], [1]))
    index.backup(tmp_path / "copy")
    index.add(["b"], [[2, 2]])
    with topclass.open(tmp_path / "copy") as restored:
        assert (restored.top_k("cat").ids, restored.progress, restored.models()) == (
            ["a"],
            {"offset": 5},
            ["cat"],
        )
    topclass.index.destroy_index(tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
    with pytest.raises(InputError, match="cannot name a model"):
        index.model("../cat")


def test_ids_with_colliding_hashes_stay_distinct(index, monkeypatch):
    monkeypatch.setattr("topclass.data.id_hash.xxh3_64_intdigest", lambda id_: (int(id_) % 3) << 40)
    index.add(range(30), np.arange(30)[:, None], [{"n": n} for n in range(30)])
    index.add([4], [[-4]])
    assert index.delete([7, 99]) == 1
    result = index.find([10, 7, 4, 10, 99])
    assert (result.ids, result.vectors.ravel().tolist()) == (["10", "4", "10"], [10, -4, 10])
    assert result.attributes == [{"n": 10}, {}, {"n": 10}]
    paged = index.page(n=4).ids
    while ids := index.page(paged[-1], 4).ids:
        paged += ids
    assert paged == sorted((str(n) for n in range(30) if n != 7), key=lambda id_: (int(id_) % 3, id_))


def test_sample_returns_distinct_live_rows(index):
    index.add(range(100), np.arange(100)[:, None])
    index.delete(range(50))
    rows = index.sample(80, seed=1)
    assert sorted(map(int, rows.ids)) == list(range(50, 100))
    assert rows.vectors[:, 0].tolist() == list(map(int, rows.ids))


def test_import_defers_heavy_dependencies(tmp_path):
    code = f"""if True:
    import sys, topclass
    assert not {{"numba", "rocksdict"}} & set(sys.modules)
    topclass.open({str(tmp_path)!r}).add(["a"], [[1]])
    assert not {{"sklearn", "PIL"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
