"""Tests `label`, `suggest`, `estimate` and `concepts`, and the --concept option of other commands."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import topclass


@pytest.fixture
def album(cli, album_ids):
    """Give `album` the concepts red and blue, each with two positives."""
    for name, other in (("red", "blue"), ("blue", "red")):
        sources = f"pictures/{name}/0.png pictures/{name}/1.png"
        cli.run_command(f"label album {name} --positive {sources} --negative pictures/{other}/0.png")
    return album_ids


def test_audit_round_trips_through_a_file_and_enables_min_precision(cli, album):
    assert "Not audited" in cli.run_command("estimate album red").stdout
    assert (
        "suggest --audit" in cli.run_command("export album --concept red --min-precision 0.9", code=1).stderr
    )
    ids = cli.run_command("suggest album red --audit -o audit.csv --sheet audit.png").stdout.split()
    assert len(ids) == 9
    with open("audit.csv", newline="") as file:
        answers = [
            f"{row['id']};{'yes' if row['id'] in album['red'] else 'no'}" for row in csv.DictReader(file)
        ]
    cli.run_command("label album red --from-file -", input="\n".join(["id;label", *answers]))
    estimate = cli.run_json("estimate album red --min-precision 0.9")
    assert (estimate["is_audited"], estimate["count_interval"]) == (True, [6, 6])
    assert (
        len(cli.run_command("export album --concept red --min-precision 0.9 --json").stdout.splitlines()) == 6
    )


def test_export_of_several_concepts_has_tags_and_a_directory_for_each(cli, album):
    cli.run_command(
        "export album --concept red --concept blue --copy-to sorted -o tags.parquet --include width_px"
    )
    rows = {row["id"]: row for row in pq.read_table("tags.parquet").to_pylist()}
    assert rows[album["red"][0]] == {
        "id": album["red"][0],
        "score": 1.0,
        "labelled": True,
        "tags": ["red"],
        "width_px": 32,
    }
    assert all(row["tags"] == [Path(id_).parent.name] for id_, row in rows.items())
    assert sum(row["labelled"] for row in rows.values()) == 4
    assert len(rows) > 4
    assert sorted(Path("sorted").glob("*/*")) == sorted(Path("sorted", *Path(id_).parts[-2:]) for id_ in rows)


def test_label_keeps_outside_image_as_example_and_removes_it(cli, album, write_images):
    write_images("red", "outside.png")
    assert cli.run_json("label album red --positive outside.png")["example_count"] == 1
    summary = cli.run_json("label album red --remove outside.png pictures/red/1.png")
    assert (summary["example_count"], summary["positive_count"]) == (0, 1)


def test_invalid_label_command_creates_no_concept(cli, album_ids):
    cli.run_command("label album red --positive typo.png", code=1)
    cli.run_command("label album red --text red", code=1)
    cli.run_command("label album red --to-file labels.csv", code=1)
    assert cli.run_json("concepts album") == {"concepts": []}


def test_label_and_backup_work_beside_a_writer_and_copy_carries_labels(cli, album):
    with topclass.open("album"):
        cli.run_command("label album red --positive pictures/red/2.png --to-file labels.csv")
        cli.run_command("backup album saved")
    cli.run_command("copy saved copied")
    cli.run_command("label copied red --to-file copied.csv")
    assert Path("copied.csv").read_text() == Path("labels.csv").read_text()
    assert Path("labels.csv").read_text().count("positive") == 3


def test_concepts_renames_and_deletes_only_when_confirmed(cli, album):
    cli.run_command("concepts album --rename red blue", code=1)
    cli.run_command("concepts album --delete blue", code=2)
    cli.run_command("concepts album --delete blue --yes")
    assert cli.run_command("concepts album --rename red rød").stdout.split() == ["rød", "2", "1", "0", "-"]


@pytest.mark.parametrize("options", ["", "m.json --concept red", "m.json --min-precision 0.9"])
def test_export_needs_exactly_one_kind_of_classifier(cli, options):
    cli.run_command(f"export album {options}", code=2)


def test_parquet_export_keeps_attributes_whose_type_changes(cli, line_index, monkeypatch):
    with topclass.open("line") as index:
        index.add(["r0"], [[0, 0]], [{"year": "unknown", "extra": [1]}])
    monkeypatch.setattr(topclass.limits, "MAX_K", 30)
    cli.run_command("export line rising.json --min-score -inf --include-all -o out.parquet")
    rows = pq.read_table("out.parquet").to_pylist()
    assert (len(rows), rows[0]["year"], rows[-1]["year"]) == (100, 2049, None)
    assert json.loads(rows[-1]["other_attributes"]) == {"year": "unknown", "extra": [1]}


def test_top_ranks_by_a_concept(cli, album):
    assert sorted(cli.run_search("top album --concept red -k 6")) == album["red"]
