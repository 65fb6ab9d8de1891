"""Every later version must resume a `topclass copy` that format 1 left interrupted."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import platformdirs
import pytest

import topclass
from topclass_streams import connect, running_worker

FIXTURES = Path(__file__).parent / "1"
EXPECTED_COUNTS = {"copied": 2322, "copied_earlier": 30, "models": 1, "concepts": 0}


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return os.path.realpath(shutil.copytree(FIXTURES / "store", tmp_path / "source"))


def resume_copy(source, target, fixture_name):
    """Install the checkpoint under the file name that format 1 gave it, and run the command."""
    digest = hashlib.sha256(os.fsencode(f"{source}\0{target}")).hexdigest()[:32]
    checkpoint = platformdirs.user_state_path("topclass", ensure_exists=True) / f"copy-{digest}.json"
    shutil.copy(FIXTURES / fixture_name, checkpoint)
    command = [sys.executable, "-m", "topclass_app", "copy", source, target, "--json"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert not checkpoint.exists()
    return json.loads(process.stdout)


def read_rows(path, row_count=10_000):
    with topclass.open(path, read_only=True) as index:
        return index.page(None, row_count)


def test_copy_to_directory_resumes_from_format_1_checkpoint(source, tmp_path):
    target = os.path.realpath(tmp_path / "target")
    copied_rows = read_rows(source, 30)
    with topclass.open(target, describer="fixture") as index:
        index.add(copied_rows.ids, copied_rows.vectors, copied_rows.attributes)

    assert resume_copy(source, target, "copy-to-directory.json").items() >= EXPECTED_COUNTS.items()
    actual = read_rows(target)
    expected = read_rows(source)
    assert (actual.ids, actual.attributes) == (expected.ids, expected.attributes)
    np.testing.assert_array_equal(actual.vectors, expected.vectors)


async def test_copy_to_kafka_resumes_from_format_1_checkpoint(source, restore_collection, tmp_path):
    url = restore_collection()
    assert resume_copy(source, url, "copy-to-kafka.json").items() >= EXPECTED_COUNTS.items()
    remaining_ids = read_rows(source).ids[30:]
    async with connect(url) as client, running_worker(url, tmp_path / "worker"):
        np.testing.assert_array_equal(await client.get(remaining_ids), read_rows(source).vectors[30:])
