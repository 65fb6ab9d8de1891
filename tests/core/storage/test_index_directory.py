"""Tests the lock, manifest and generations of an index directory."""

import os
import shutil

import pytest

import topclass
from topclass import InputError, NotFoundError, StoreError


def test_open_removes_unfinished_generations(index):
    index.add(["a"], [[1]])
    index.close()
    for name in ("generation-1", "generation-1.tmp"):
        shutil.copytree(index.path / "generation-0", index.path / name)
    with topclass.open(index.path) as reopened:
        assert "a" in reopened
    assert [path.name for path in index.path.glob("generation-*")] == ["generation-0"]


def test_size_counts_hard_links_once_and_tolerates_removed_directory(index, monkeypatch):
    index.add(["a"], [[1]])
    size_bytes = index.status()["size_bytes"]
    removed_directory = index.path / "generation-2.tmp"
    scandir = os.scandir
    shutil.copytree(index.path / "generation-0", index.path / "generation-1", copy_function=os.link)
    removed_directory.mkdir()

    def remove_then_scan(path):
        if str(path) == str(removed_directory):
            removed_directory.rmdir()
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", remove_then_scan)
        assert index.status()["size_bytes"] == size_bytes
    assert not removed_directory.exists()


def test_open_allows_one_writer_and_concurrent_readers(index):
    index.add(["a"], [[1]])
    with pytest.raises(StoreError, match="open for writing elsewhere"):
        topclass.open(index.path)
    with topclass.open(index.path, read_only=True) as reader:
        assert reader.get(["a"]).tolist() == [[1]]
        with pytest.raises(StoreError, match="read-only"):
            reader.add(["b"], [[2]])
    index.close()
    with pytest.raises(StoreError, match="closed"):
        len(index)


def test_directory_with_other_files_is_rejected_unchanged(tmp_path):
    (tmp_path / "cat.jpg").touch()
    with pytest.raises(InputError, match=r"cat\.jpg"):
        topclass.open(tmp_path)
    with pytest.raises(NotFoundError):
        topclass.index.destroy_index(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["cat.jpg"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_read_only_open_does_not_modify_directory(index):
    index.add(["a"], [[1]])
    index.close()
    before = {path: path.stat().st_mtime_ns for path in index.path.rglob("*")}
    with topclass.open(index.path, read_only=True) as reader:
        assert reader.get(["a"]).tolist() == [[1]]
    assert {path: path.stat().st_mtime_ns for path in index.path.rglob("*")} == before


def test_newer_format_is_rejected_unchanged(index):
    index.close()
    (index.path / "topclass.json").write_text('{"format": 1000, "anything": []}')
    before = read_files(index.path)
    with pytest.raises(StoreError, match="upgrade"):
        topclass.open(index.path)
    assert read_files(index.path) == before


def test_collection_id_survives_rebuilds_and_backups_but_not_recreation(index, tmp_path):
    collection_id = index.status()["collection_id"]
    index.add(["a"], [[1]])
    index.add(range(2000), [[row] for row in range(2000)])
    index.backup(tmp_path / "backup")
    index.close()
    assert not (index.path / "generation-0").exists()
    for path in (index.path, tmp_path / "backup"):
        with topclass.open(path) as reopened:
            assert reopened.status()["collection_id"] == collection_id
    topclass.index.destroy_index(index.path)
    with topclass.open(index.path) as recreated:
        assert recreated.status()["collection_id"] != collection_id
