"""Tests `topclass drop`."""

import os
from pathlib import Path

from support.index_contents import read_rows


def test_drop_requires_confirmation(cli, line_index):
    for answer in ("n\n", "\n", ""):
        cli.run_command("drop line", input=answer, code=1)
    assert len(read_rows("line")[0]) == 100
    cli.run_command("drop line", input="y\n")
    assert not os.path.exists("line")


def test_drop_deletes_only_index_files(cli, line_index, album_ids):
    cli.run_command("register line up rising.json")
    user_files = [Path("line/notes.txt"), Path("line/models/mine.json")]
    for path in user_files:
        path.write_text("mine")
    cli.run_command("drop line --yes")
    assert sorted(path for path in Path("line").rglob("*") if path.is_file()) == sorted(user_files)
    assert "no index" in cli.run_command("drop pictures --yes", code=1).stderr
    assert all(map(os.path.exists, album_ids["red"]))
