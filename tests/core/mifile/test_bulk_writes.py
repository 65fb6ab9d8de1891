"""Tests deleting by filter, updating attributes, and the handling of large attributes and endless input."""

import itertools

import numpy as np
import pytest
from support.samples import read_all_rows

import topclass
from topclass import InputError, LimitError, StoreError
from topclass.mifile import bulk_writes
from topclass.storage.attribute_index import create_column_puts
from topclass.storage.pages import Pages


def test_delete_where_deletes_matching_rows_durably(index):
    assert index.delete_where({"day": 1}) == 0
    index.add(range(3000), np.arange(3000)[:, None], [{"day": row // 1000} for row in range(3000)])
    assert index.delete_where({"day": {"lt": 2}}) == 2000
    assert index.delete_where({"day": {"lt": 2}}) == 0
    index.close()
    with topclass.open(index.path, read_only=True) as reader:
        assert sorted(read_all_rows(reader)) == list(map(str, range(2000, 3000)))
        with pytest.raises(StoreError, match="read-only"):
            reader.delete_where({"day": 2})


@pytest.mark.parametrize("where", [None, {}, {"stie": {"ne": "a"}}, {"stie": {"missing": True}}])
def test_delete_where_refuses_filter_that_matches_every_row_by_mistake(index, where):
    index.add(["a"], [[1]], [{"site": "a"}])
    with pytest.raises(InputError, match="every row"):
        index.delete_where(where)
    assert index.count_rows() == 1


def test_update_attributes_merges_and_keeps_vectors(index):
    assert index.update_attributes(["a"], {"x": 1}) == 0
    index.add(["a", "b"], [[1], [2]], [{"x": 1, "y": 1, "null": None}, None])
    assert index.update_attributes(["a", "b", "unknown"], {"z": 3}) == 2
    assert index.update_attributes(["a", "a"], [{"x": 5, "y": 2}, {"y": None}]) == 1
    rows = index.find(["a", "b"])
    assert rows.attributes == [{"x": 5, "null": None, "z": 3}, {"z": 3}]
    assert (rows.vectors.tolist(), len(index), index.count_rows({"x": 5})) == ([[1], [2]], 2, 1)


def test_invalid_update_changes_nothing(index, monkeypatch):
    monkeypatch.setattr(bulk_writes, "_UPDATE_BATCH_BYTES", 1)
    index.add(range(300), np.ones((300, 1)), [{}] * 299 + [{"x": "x" * 60_000}])
    with pytest.raises(LimitError, match="'299'"):
        index.update_attributes(range(300), {"y": "y" * 10_000})
    with pytest.raises(InputError, match="2 ids but more"):
        index.update_attributes([0, 1], itertools.repeat({"y": 1}))
    assert index.summarize_filter({"y": {"missing": False}}) == (0, ["y"])


def test_large_attributes_are_batched_and_stay_out_of_columns(index, monkeypatch):
    monkeypatch.setattr(bulk_writes, "_BATCH_BYTES", 100_000)
    attributes = [{"row": row, "thumbnail": f"{row:012000}"} for row in range(40)]
    index.add(range(40), np.ones((40, 1)), attributes)
    assert index.store.generation.state.segment_count == 5
    assert len(create_column_puts(0, 0, attributes)[0].value) < 1000
    assert index.count_rows({"thumbnail": attributes[7]["thumbnail"]}) == 1
    monkeypatch.delattr(Pages, "read_attributes")
    assert index.count_rows({"row": {"lt": 5}, "thumbnail": {"missing": False}}) == 5


def test_endless_input_is_refused(index):
    index.add(["a"], [[1]])
    for examples in (range(10**8), itertools.count()):
        with pytest.raises(LimitError, match="examples"):
            topclass.train(examples, index=index)
    for option in ("exclude", "include"):
        with pytest.raises(LimitError, match=option):
            index.nearest([1], **{option: itertools.repeat("a")})
    with pytest.raises(InputError, match="one of each"):
        index.add(itertools.count(), [[1]], itertools.repeat({}))
