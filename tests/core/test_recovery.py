"""Tests that damage is detected without deleting anything, and that the readable rows can be salvaged."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.samples import read_all_rows

import topclass
from topclass import CorruptionError, InputError

BATCH_SIZE = 100


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Return a directory with a `closed` index and its `crashed` copy, and the rows of both."""
    directory = tmp_path_factory.mktemp("stores")
    vectors = np.random.default_rng(0).random((6 * BATCH_SIZE, 64), np.float32)
    for first_batch in (0, 3):
        with topclass.open(directory / "closed", "l1") as index:
            for start in range(first_batch * BATCH_SIZE, (first_batch + 3) * BATCH_SIZE, BATCH_SIZE):
                ids = range(start, start + BATCH_SIZE)
                index.add(ids, vectors[ids], [{"row": row} for row in ids])
                index.delete([start + 1])
            index.register("saved", topclass.Model(topclass.Kernel("linear"), vectors[:1], [1]))
            if first_batch:
                shutil.copytree(index.path, directory / "crashed")
                return directory, read_all_rows(index)


def read_files(directory):
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock"
    }


def damage_file(path, damage):
    contents = bytearray(path.read_bytes())
    if damage == "remove":
        path.unlink()
    elif damage == "flip":
        contents[len(contents) // 2] ^= 0x40
        path.write_bytes(contents)
    else:
        path.write_bytes(contents[:-50] if damage == "cut" else contents[: len(contents) // 2])


@pytest.mark.parametrize(
    ("store_name", "pattern", "damage", "min_row_count"),
    [
        ("closed", "*/MANIFEST-*", "cut", 594),
        ("closed", "*/MANIFEST-*", "halve", 594),
        ("closed", "*/MANIFEST-*", "flip", 594),
        ("closed", "*/CURRENT", "remove", 594),
        ("closed", "*/watermark", "flip", 594),
        ("closed", "*/*.sst", "remove", 250),
        ("closed", "topclass.json", "halve", 594),
        ("crashed", "*/MANIFEST-*", "halve", 594),
        ("crashed", "*/*.log", "halve", 390),
        ("crashed", "*/*.log", "flip", 390),
        ("crashed", "*/*.log", "remove", 297),
    ],
)
def test_damaged_index_is_refused_unchanged_and_salvaged(
    stores, tmp_path, store_name, pattern, damage, min_row_count
):
    directory, expected_rows = stores
    path = shutil.copytree(directory / store_name, tmp_path / "damaged")
    damage_file(max(path.glob(pattern), key=lambda path: path.stat().st_size), damage)
    files = read_files(path)
    with pytest.raises(CorruptionError, match="--salvage"):
        topclass.open(path)
    report = topclass.salvage_index(path, tmp_path / "salvaged")
    assert read_files(path) == files
    assert topclass.verify_index(tmp_path / "salvaged") == report.row_count >= min_row_count
    assert report.has_lost_settings == (pattern == "topclass.json")
    with topclass.open(tmp_path / "salvaged") as salvaged:
        rows = read_all_rows(salvaged)
        assert salvaged.models() == ["saved"]
    assert all(rows[id_] == expected_rows[id_] for id_ in rows.keys() & expected_rows.keys())
    if not report.lost_write_count:
        assert rows.keys() <= expected_rows.keys()
        assert report.lost_row_count == len(expected_rows) - len(rows)


def test_no_truncation_of_the_manifest_loses_rows_silently(stores, tmp_path):
    directory, expected_rows = stores
    for store_name in ("closed", "crashed"):
        (manifest,) = (directory / store_name).glob("*/MANIFEST-*")
        for size_bytes in range(0, manifest.stat().st_size, 60):
            path = shutil.copytree(directory / store_name, tmp_path / f"{store_name}-{size_bytes}")
            (path / manifest.parent.name / manifest.name).write_bytes(manifest.read_bytes()[:size_bytes])
            files = read_files(path)
            try:
                index = topclass.open(path)
            except CorruptionError:
                assert read_files(path) == files
            else:
                with index:
                    assert read_all_rows(index) == expected_rows


def test_verify_finds_a_corrupt_page_and_salvage_loses_only_its_rows(stores, tmp_path):
    path = shutil.copytree(stores[0] / "closed", tmp_path / "damaged")
    assert topclass.verify_index(path) == 594
    damage_file(max(path.glob("*/*.sst"), key=lambda path: path.stat().st_size), "flip")
    with pytest.raises(CorruptionError):
        topclass.verify_index(path)
    report = topclass.salvage_index(path, tmp_path / "salvaged")
    assert 0 < report.lost_row_count == 594 - report.row_count <= 64
    for output_directory in (tmp_path / "salvaged", path / "inside"):
        with pytest.raises(InputError, match="directory"):
            topclass.salvage_index(path, output_directory)


FORK_SCRIPT = """
import os, sys, topclass
index = topclass.open(sys.argv[1] + "/parent")
index.add(["before"], [[1]])
if (child := os.fork()) == 0:
    for write in (lambda: index.add(["lost"], [[2]]), lambda: topclass.open(sys.argv[1] + "/child")):
        try:
            write()
        except topclass.StoreError as error:
            print(error)
    with topclass.open(index.path, read_only=True) as reader:
        print(len(reader), len(index))
    index.close()
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
try:
    topclass.open(index.path)
except topclass.StoreError as error:
    print(error)
index.add(["after"], [[3]])
index.close()
"""


def test_forked_child_reads_but_refuses_to_write(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", FORK_SCRIPT, tmp_path], text=True, timeout=120)
    assert output.count("was forked") == 2
    assert "1 1\n" in output and "open for writing elsewhere" in output
    with topclass.open(tmp_path / "parent") as index:
        assert sorted(read_all_rows(index)) == ["after", "before"]
