"""Tests that released stores and models open completely. Never regenerate the fixture files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.samples import read_all_rows

import topclass
from topclass.search.guided import strategy
from topclass.storage.index_directory import FORMAT

FORMATS = Path(__file__).parents[1] / "formats"


def make_vector(row):
    return [(row * 7 % 101) / 101, (row * 13 % 103) / 103, row / 2400]


@pytest.mark.parametrize("version", sorted(int(path.name) for path in FORMATS.glob("[0-9]*")))
def test_released_store_and_model_open_with_all_data(tmp_path, monkeypatch, version):
    # So few rows would be left to `exact`, which does not read the stored codes.
    monkeypatch.setattr(strategy, "PARAMETERS", strategy.PARAMETERS._replace(fallback_cost_fraction=1.0))
    rows = [row for row in range(2400) if row % 50]
    vectors = np.array([make_vector(row) for row in rows], np.float32)
    model = topclass.load_model(FORMATS / str(version) / "model.json")
    standardised = (vectors - 0.25) * [1, 2, 3]
    near, far = (
        np.exp(-0.5 * ((standardised - point) ** 2).sum(axis=1)) for point in ([0.1, 0.2, 0.3], [1, 1, 1])
    )
    scores = 2 * near - far + 0.125
    np.testing.assert_allclose(model.decision_function(vectors), scores, atol=1e-6)

    with topclass.open(shutil.copytree(FORMATS / str(version) / "store", tmp_path / "store")) as index:
        stored_rows = index.find(range(2400))
        assert stored_rows.ids == list(map(str, rows))
        np.testing.assert_array_equal(stored_rows.vectors, vectors)
        assert stored_rows.attributes == [
            {"site": "ab"[row % 2], "row": row} if row < 300 else {} for row in rows
        ]
        assert (index.describer, index.progress, index.models()) == ("fixture", {"offset": 7}, ["saved"])
        result = index.top_k("saved", 10)
        assert (result.ids, result.work.strategy) == (
            [str(rows[i]) for i in np.argsort(-scores)[:10]],
            "guided",
        )
        assert sorted(index.top_k(model, where={"site": "b", "row": {"lt": 5}}).ids) == ["1", "3"]
        assert index.count_rows({"site": {"missing": True}}) == sum(row >= 300 for row in rows)
        index.add(["new"], [make_vector(0)])
        assert len(index) == len(rows) + 1


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("source", ["store", "worker/shard-0"])
@pytest.mark.parametrize("is_backup", [False, True])
def test_format_1_is_read_unchanged_and_migrated_by_a_writer(tmp_path, source, is_backup):
    path = shutil.copytree(FORMATS / "1" / source, tmp_path / "store")
    if is_backup:  # a RocksDB checkpoint has no IDENTITY file
        (path / "generation-0" / "IDENTITY").unlink()
    files = read_files(path)
    with topclass.open(path, read_only=True) as reader:
        status = reader.status()
        rows = read_all_rows(reader)
    assert (status["format"], read_files(path)) == (1, files)

    topclass.open(path).close()
    with topclass.open(path.rename(tmp_path / "renamed"), read_only=True) as migrated:
        assert migrated.status()["format"] == FORMAT
        assert migrated.status()["collection_id"] == status["collection_id"]
        assert read_all_rows(migrated) == rows
