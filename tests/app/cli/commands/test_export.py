"""Tests `topclass export`."""

import csv
import io
import json
import os
from pathlib import Path

import pytest

import topclass
from topclass import limits


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.fixture
def small_export_pages(monkeypatch):
    monkeypatch.setattr(limits, "MAX_K", 100)


def create_ranked_index(ids, attributes=None):
    """Create the collection `rows`, which all.json ranks in the order given, all above zero."""
    with topclass.open("rows") as index:
        index.add(ids, [[len(ids) - n] for n in range(len(ids))], attributes)
    topclass.Model(topclass.Kernel("linear"), [[1]], [1.0]).save("all.json")


def test_export_defaults_to_positive_scores_as_csv(cli, line_index):
    rows = parse_csv(cli.run_command("export line rising.json --include year").stdout)
    assert rows == [
        ["id", "score", "year"],
        *([f"r{n}", str(n - 49.5), str(1950 + n)] for n in range(99, 49, -1)),
    ]


def test_export_infers_format_from_file_extension(cli, line_index):
    stdout = cli.run_command("export line rising.json --min-score -inf --where site=a -o a.jsonl").stdout
    rows = [json.loads(text) for text in Path("a.jsonl").read_text().splitlines()]
    assert (stdout, rows[-1]) == ("Wrote 34 rows to a.jsonl.\n", {"id": "r0", "score": -49.5})
    assert (
        cli.run_command("export line rising.json --min-score -inf --where site=a --json").stdout
        == Path("a.jsonl").read_text()
    )


def test_export_with_format_jsonl_prints_json_lines(cli, line_index):
    assert (
        cli.run_command("export line rising.json --min-score 49 --format jsonl").stdout
        == '{"id": "r99", "score": 49.5}\n'
    )


def test_export_without_matches_prints_only_header(cli, line_index):
    assert parse_csv(cli.run_command("export line rising.json --min-score 99 --include-all").stdout) == [
        ["id", "score"]
    ]


def test_export_keeps_attribute_first_seen_on_later_page(cli, small_export_pages):
    create_ranked_index(
        [f"r{n}" for n in range(250)],
        [{"score": n} | ({"late": True} if n == 249 else {}) for n in range(250)],
    )
    rows = parse_csv(cli.run_command("export rows all.json --include-all").stdout)
    assert rows[0] == ["id", "score", "attributes.score", "other_attributes"]
    assert [row[0] for row in rows[1:]] == [f"r{n}" for n in range(250)]
    assert rows[-1] == ["r249", "1.0", "249", '{"late": true}']


def test_export_csv_escapes_spreadsheet_formulas(cli):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1", " =1"]
    harmless = ["-5", 'a,"b"\nc', "ü=1"]
    create_ranked_index(formulas + harmless, [{"=name": text} for text in formulas + harmless])
    cli.run_command("export rows all.json --include-all -o out.csv")
    rows = parse_csv(Path("out.csv").read_bytes().decode())
    assert rows[0][2] == "'=name"
    assert (
        [row[0] for row in rows[1:]] == [row[2] for row in rows[1:]] == [f"'{f}" for f in formulas] + harmless
    )


def test_export_failure_preserves_existing_file(cli, line_index):
    Path("out.csv").write_text("earlier")
    topclass.Model(topclass.Kernel("linear"), [[1]], [1.0]).save("narrow.json")
    before = sorted(os.listdir())
    cli.run_command("export line narrow.json -o out.csv", code=1)
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == ("earlier", before)


def test_export_copies_images_without_collisions_overwrites_or_duplicates(cli, write_images):
    ids = write_images("red", "a/0.png", "b/0.png", "c/0.png", "a/1.png")
    (existing_file,) = write_images("blue", "out/1.png")
    expected = sorted(Path(path).read_bytes() for path in [*ids, existing_file])
    create_ranked_index(ids)
    for _ in range(2):
        assert (
            "copied 4 images"
            in cli.run_command("export rows all.json --images . --copy-to out -o list.csv").stdout
        )
        assert sorted(path.read_bytes() for path in Path("out").iterdir()) == expected


def test_export_copies_only_within_image_and_output_directories(cli, write_images):
    write_images("red", "images/deep/in.png", "outside.png")
    Path("images/secret.txt").write_text("not an image")
    os.mkdir("out")
    os.symlink("../planted.png", "out/in.png")
    create_ranked_index(
        ["deep/in.png", "../outside.png", os.path.abspath("outside.png"), "secret.txt", "nul\0.png"]
    )
    result = cli.run_command("export rows all.json --images images --copy-to out", code=3)
    assert result.stderr.count("not copied") == 4 and len(parse_csv(result.stdout)) == 6
    assert [path.read_bytes() for path in Path("out").glob("in-*")] == [
        Path("images/deep/in.png").read_bytes()
    ]
    assert len(os.listdir("out")) == 2 and not os.path.exists("planted.png")
