"""Tests durability after crashes, corruption, a full disk and interrupted writes."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from support.samples import make_clusters, read_all_rows

import topclass
from topclass import StoreError
from topclass.mifile import generation
from topclass.storage import pages

WRITER_SCRIPT = """
import sys, numpy as np, topclass
from topclass.storage import pages
pages._MIN_STAGED_BYTES = int(sys.argv[2])
index = topclass.open(sys.argv[1])
for batch in range(index.progress.get("batch", -1) + 1, 10**6):
    ids = [str(batch * 300 + n) for n in range(400)]
    rows = topclass.Rows(ids, np.random.default_rng(batch).random((400, 8), "f4"), [{"batch": batch}] * 400)
    index.apply_changes(rows, [str(batch * 300 - 1)], {"batch": batch})
    print(batch, flush=True)
"""


@pytest.mark.parametrize("min_staged_bytes", [1, 2**24])
def test_acknowledged_writes_survive_sigkill_atomically(tmp_path, min_staged_bytes):
    for writes in (1, 5, 9, 14):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER_SCRIPT, tmp_path, str(min_staged_bytes)], stdout=subprocess.PIPE
        ) as writer:
            acknowledged = [int(writer.stdout.readline()) for _ in range(writes)][-1]
            with topclass.open(tmp_path, read_only=True) as reader:
                assert reader.progress["batch"] >= acknowledged
                assert len(read_all_rows(reader)) == len(reader)
            writer.send_signal(signal.SIGKILL)
            acknowledged = max([acknowledged, *map(int, writer.stdout.read().split())])
        with topclass.open(tmp_path) as index:
            last = index.progress["batch"]
            assert last >= acknowledged
            expected = {str(n): min(n // 300, last) for n in range(last * 300 + 400)}
            for batch in range(1, last + 1):
                del expected[str(batch * 300 - 1)]
            assert {
                id_: attributes["batch"] for id_, (_, attributes) in read_all_rows(index).items()
            } == expected


@pytest.mark.parametrize("file_pattern", ["generation-*/*.sst", "generation-*/CURRENT", "topclass.json"])
@pytest.mark.parametrize("corruption", ["flip", "remove"])
def test_corrupt_or_missing_file_raises_store_error(index, file_pattern, corruption):
    vectors = make_clusters(900, 64)
    index.add(range(900), vectors)
    index.close()
    path = max(index.path.glob(file_pattern), key=lambda path: path.stat().st_size)
    file_bytes = bytearray(path.read_bytes())
    file_bytes[len(file_bytes) // 2] ^= 0xFF
    if corruption == "flip":
        path.write_bytes(file_bytes)
    else:
        path.unlink()
    with pytest.raises(StoreError, match="damaged"), topclass.open(index.path) as reopened:
        reopened.get(range(900))


FULL_DISK_SCRIPT = """
import resource, signal, sys, numpy as np, topclass
from topclass.storage import pages
pages._MIN_STAGED_BYTES = int(sys.argv[2])
index = topclass.open(sys.argv[1])
index.add(range(10), np.ones((10, 256)))
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
try:
    index.add(range(10, 900), np.ones((890, 256)))
except topclass.StoreError as error:
    print(error)
"""


@pytest.mark.parametrize("min_staged_bytes", [1, 2**24])
def test_full_disk_raises_store_error_and_keeps_existing_rows(tmp_path, min_staged_bytes):
    process = subprocess.run(
        [sys.executable, "-c", FULL_DISK_SCRIPT, tmp_path, str(min_staged_bytes)],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "is full" in process.stdout
    with topclass.open(tmp_path) as index:
        index.add(["more"], np.ones((1, 256)))
        assert len(index) == 11


def raise_interrupt(*_, **__):
    raise KeyboardInterrupt


def test_interrupted_write_blocks_writes_until_reopened(index, monkeypatch):
    index.add(["a"], [[1]])

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(generation.Generation, "_publish_snapshot", raise_interrupt)
        index.add(["b"], [[2]])
    with pytest.raises(StoreError, match="open it again"):
        index.add(["c"], [[3]])
    index.close()
    with topclass.open(index.path) as reopened:
        assert sorted(read_all_rows(reopened)) == ["a", "b"]


def test_staged_pages_of_an_uncommitted_write_are_ignored_and_removed(index, monkeypatch):
    vectors = make_clusters(900, 64)
    monkeypatch.setattr(pages, "_MIN_STAGED_BYTES", 50_000)
    index.add(range(300), vectors[:300])
    expected = read_all_rows(index)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(generation.Generation, "_commit_state", raise_interrupt)
        index.add(range(300, 900), -vectors[300:], [{"is_uncommitted": True}] * 600)
    index.close()
    with topclass.open(index.path, read_only=True) as reader:
        assert read_all_rows(reader) == expected
    with topclass.open(index.path) as reopened:
        assert read_all_rows(reopened) == expected
        for rows in (range(300, 305), range(305, 400), range(400, 900)):
            reopened.add(rows, vectors[rows])
    with topclass.open(index.path) as reopened:
        assert read_all_rows(reopened) == {str(row): (vectors[row].tolist(), {}) for row in range(900)}


def test_writer_reopens_a_store_with_more_table_files_than_rocksdb_opens_at_once(index, monkeypatch):
    monkeypatch.setattr(pages, "_MIN_STAGED_BYTES", 1)
    for row in range(24):
        index.add([row], np.full((1, 2048), row))
    index.close()
    assert len(list(index.path.glob("generation-*/*.sst"))) > 24
    with topclass.open(index.path) as reopened:
        assert reopened.get(range(24))[:, 0].tolist() == list(range(24))
