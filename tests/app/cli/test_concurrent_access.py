"""Tests commands on a directory that another writer holds."""

from support.index_contents import read_rows

import topclass


def test_read_commands_succeed_while_writer_holds_directory(cli, line_index):
    with topclass.open("line") as index:
        index.add(["new"], [[500, 0]])
        assert cli.run_search("top line rising.json -k 1") == ["new"]
        assert cli.run_json("status line")["count"] == 101
        for arguments in (
            "nearest line r1",
            "export line rising.json",
            "evaluate line rising.json",
            "backup line safe",
        ):
            cli.run_command(arguments)
        cli.run_command("train --from line --positive new -o m.json")
        for arguments in ("delete line r1", "drop line --yes"):
            assert "open for writing" in cli.run_command(arguments, code=1).stderr
    assert read_rows("safe") == read_rows("line")
