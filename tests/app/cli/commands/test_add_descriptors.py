"""Tests `topclass add` on directories of shards, standard input and files with bad rows."""

from pathlib import Path

import pandas

import topclass


def test_directory_of_parquet_shards_is_added(cli):
    Path("dump").mkdir()
    for name in "ab":
        pandas.DataFrame({"id": [name], "embedding": [[1, 2]], "site": "x"}).to_parquet(
            f"dump/{name}.parquet"
        )
    assert cli.run_json("add vectors dump")["added"] == 2
    with topclass.open("vectors") as index:
        assert index.find(["a", "b"]).attributes == [{"site": "x"}] * 2


def test_bad_rows_of_standard_input_are_skipped_and_reported(cli):
    result = cli.run_command("add vectors - --skip-bad-rows", input="id,f0,f1\na,1,2\nb,,2\nc,3,4\n", code=3)
    assert "standard input: line 3, column 'f0', is empty" in result.stderr
    assert result.stdout.startswith("Added 2 rows")


def test_later_files_and_trained_models_are_aligned_to_remembered_columns(cli):
    Path("first.csv").write_text("id,f0,f1,f2,label\na,1,0,0,7\nb,2,0,0,7\n")
    Path("second.csv").write_text("f2,id,f1,f0\n1,c,0,0\n2,d,0,0\n")
    assert "'label' are attributes" in cli.run_command("add vectors first.csv").stderr
    cli.run_command("add vectors second.csv")
    with topclass.open("vectors") as index:
        assert index.get(["a", "d"]).tolist() == [[1, 0, 0], [0, 0, 2]]
    cli.run_command("train --positive second.csv --negative first.csv -o model.json")
    assert sorted(cli.run_search("top vectors model.json -k 2")) == ["c", "d"]
    assert "missing: 'f2'" in cli.run_command("add vectors -", input="f0,f1,g\n1,2,3\n", code=1).stderr
