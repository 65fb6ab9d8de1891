"""Tests `topclass backup`."""

from support.index_contents import read_rows

import topclass


def test_backup_contains_same_rows_and_models(cli, line_index):
    cli.run_command("register line up rising.json")
    cli.run_command("backup line idle")
    with topclass.open("line"):
        cli.run_command("backup line busy")
    for name in ("idle", "busy"):
        assert (read_rows(name), cli.run_search(f"top {name} up -k 1")) == (read_rows("line"), ["r99"])
        assert cli.run_json(f"status {name}")["collection_id"] == cli.run_json("status line")["collection_id"]


def test_backup_to_nonempty_directory_fails_without_changes(cli, line_index, album_ids):
    before = read_rows("album")
    cli.run_command("backup line album", code=1)
    with topclass.open("line"):
        cli.run_command("backup line album", code=1)
    assert read_rows("album") == before
