"""Tests error messages, exit codes, closed pipes and signals."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import topclass


@pytest.mark.parametrize(
    ("arguments", "code", "expected_message"),
    [
        ("top absent rising.json", 1, "no index at absent"),
        ("top line absent.json", 1, "neither a model file"),
        ("top line line/topclass.json", 1, "not a saved model"),
        ("top line rising.json -k 0", 1, "from 1 to 10,000"),
        ("top line rising.json -k 10001", 1, "over the limit"),
        ("top line rising.json -k many", 2, "not a valid integer"),
        ("top line rising.json --min-score nan", 1, "finite"),
        ("top line rising.json --where site", 2, "not a condition"),
        ("top line rising.json --where site", 2, "not a condition"),
        ("top line rising.json --where {site", 2, "not JSON"),
        ("top line rising.json --where year>1 --where year>2", 2, "two bounds"),
        ("""top line rising.json --where '{"year": {"near": 1}}'""", 1, "operators"),
        ("top line rising.json --sheet absent/a.png", 2, "no directory"),
        ("top line rising.json --sheet rising.json", 2, "must end in"),
        ("top line rising.json --exclude-from binary", 2, "UTF-8"),
        ("top line rising.json --class cat", 2, "an integer"),
        ("top line rising.json --timeout nan", 2, "timeout"),
        ("nearest line", 2, "SOURCE or --vector"),
        ("nearest line --vector 1,2,3", 1, "width is 2"),
        ("nearest line --vector one", 2, "numbers"),
        ("nearest line r100", 1, "nor is it an id"),
        ("train --positive r1 -o m.json", 2, "--negative"),
        ("train --positive r1 --negative r2 -o m.json", 1, "--from"),
        ("train --from line --positive r1 -o line", 2, "directory"),
        ("train --from line --positive r1 --kernel cubic -o m.json", 1, "cubic"),
        ("create kafka:/localhost/photos", 1, "kafka://HOST:PORT/NAME"),
        ("create localhost:9092/photos", 1, "kafka://HOST:PORT/NAME"),
        ("create s3://bucket/photos", 1, "kafka://HOST:PORT/NAME"),
        ("create ''", 1, "names no collection"),
        ("create rows --shards 2", 1, "a directory has no shards"),
        ("create rows --metric taxi", 1, "cosine"),
        ("create rows --describer sift", 1, "colour-gabor"),
        ("create binary", 1, "is a file"),
        ("create .", 1, "holds other files"),
        ("add line binary --sync", 2, "requires a directory"),
        ("delete line", 2, "at least one"),
        ("delete absent r1", 1, "no index"),
        ("register line a/b rising.json", 1, "cannot name a model"),
        ("export line rising.json --copy-to binary/out", 1, "binary/out"),
    ],
)
def test_invalid_input_reports_cause_and_changes_no_files(cli, line_index, arguments, code, expected_message):
    Path("binary").write_bytes(b"\xff\xfe\x00")
    before = sorted(os.listdir())
    result = cli.run_command(arguments, code=code)
    assert expected_message in result.stderr
    assert (result.stdout, sorted(os.listdir())) == ("", before)


@pytest.mark.parametrize("arguments", ["--help", "top line rising.json"])
def test_closed_stdout_exits_with_success(cli, line_index, arguments):
    process = cli.start_process(arguments)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_closed_pipe_preserves_writes_and_exit_code(cli, write_images):
    write_images("red", "pictures/good.png")
    Path("pictures/cut.png").touch()
    process = cli.start_process("add album pictures --describer colour-gabor", stderr=subprocess.STDOUT)
    process.stdout.close()
    assert process.wait() == 3
    assert cli.run_json("status album")["count"] == 1


def test_sigint_preserves_added_rows_and_rerun_completes(cli, write_images):
    write_images("red", "first.png")
    os.mkdir("pictures")
    for n in range(2000):
        os.link("first.png", f"pictures/{n}.png")
    cli.run_command("create album --describer colour-gabor")
    process = cli.start_process("add album pictures")
    while not (count := cli.run_json("status album")["count"]):
        assert process.poll() is None
        time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert (process.communicate(), process.returncode) == ((b"", b"Interrupted.\n"), 130)
    with topclass.open("album") as index:
        stored_ids = set(index.page(n=2000).ids)
    assert count <= len(stored_ids) < 2000
    for path in [path for path in Path("pictures").absolute().iterdir() if str(path) not in stored_ids][3:]:
        path.unlink()
    assert cli.run_json("add album pictures") == {
        "added": 3,
        "unchanged": len(stored_ids),
        "moved": 0,
        "not_indexed": {},
        "deleted": 0,
        "problems": [],
    }
