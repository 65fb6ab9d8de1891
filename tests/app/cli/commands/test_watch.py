"""Tests `topclass watch`."""

from pathlib import Path

import pandas

from topclass import Model


def test_model_file_is_watched_and_aligned_to_later_vector_columns(cli, start_collection):
    url = start_collection(shards=1)
    Model.from_weights(pandas.Series({"y": 1.0, "x": 0.0}), -1).save("high.json")
    process = cli.start_process(f"watch {url} ./high.json")
    assert b"Watching" in process.stderr.readline()
    Path("rows.csv").write_text("id,x,y\nwide,5,0\nhigh,0,3\n")
    cli.run_command(f"add {url} rows.csv")
    assert process.stdout.readline() == b"high\t2.0\n"
    cli.run_command(f"watch {url} ./high.json --stop")
    assert cli.run_json(f"status {url}")["watches"] == {}
