"""Tests `topclass delete`."""

import os

import pytest
from support.index_contents import read_ids

import topclass


def test_delete_accepts_ids_relative_paths_and_id_file(cli, album_ids):
    outcome = cli.run_json(
        "delete album pictures/red/0.png absent --ids-from -", input=f"{album_ids['red'][1]}\t0.5\n"
    )
    assert outcome == {"deleted": 2, "missing": ["absent"]}
    assert read_ids("album") == sorted(album_ids["red"][2:] + album_ids["blue"])
    assert os.path.exists(album_ids["red"][0])


@pytest.mark.parametrize(
    "command", ["export", "export --json", "export --include-all", "top -k 3", "top -k 3 --json"]
)
def test_own_output_excludes_and_deletes_exactly_its_rows(cli, command):
    ids = ["=1+1", 'a, "b".jpg', "tab\there", "17", "7", "a"]
    with topclass.open("odd") as index:
        index.add(ids, [[3], [2], [1], [-1], [-2], [-3]], [{"id": "17", "note": "7"}] * 6)
    topclass.Model(topclass.Kernel("linear"), [[1]], [1.0]).save("model.json")
    output = cli.run_command(f"{command} odd model.json").stdout_bytes
    assert cli.run_search("top odd model.json --exclude-from -", input=output) == ids[3:]
    assert cli.run_json("delete odd --ids-from -", input=output) == {"deleted": 3, "missing": []}
    assert read_ids("odd") == sorted(ids[3:])


def test_id_as_written_takes_precedence_over_first_cell(cli):
    with topclass.open("grid") as index:
        index.add(["1,2", "3,4", "1", "3"], [[0]] * 4)
    cli.run_command("delete grid --ids-from -", input="1,2\n3,4\n")
    assert read_ids("grid") == ["1", "3"]


@pytest.mark.parametrize("command", ["delete line r1 --ids-from -", "top line rising.json --exclude-from -"])
def test_id_list_without_match_is_an_error_unless_empty(cli, line_index, command):
    assert "no id in --" in cli.run_command(command, input="x\ny\n", code=1).stderr
    assert len(read_ids("line")) == 100
    cli.run_command(command, input="")
