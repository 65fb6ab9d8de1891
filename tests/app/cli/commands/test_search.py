"""Tests `topclass top` and `topclass nearest`."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import topclass
from topclass.query.results import Result


def test_top_prints_tsv_when_piped(cli, line_index):
    result = cli.run_command("top line rising.json -k 2 --include year --include unknown")
    assert (result.stdout, result.stderr) == ("r99\t49.5\t2049\t-\nr98\t48.5\t2048\t-\n", "")


def test_top_with_json_prints_reply_object(cli, line_index):
    reply = cli.run_json("top line rising.json -k 1 --include-all")
    assert isinstance(reply["id"], str)
    assert reply["results"] == [
        {"id": "r99", "score": 49.5, "attributes": {"site": "a", "year": 2049, "code": "009"}}
    ]
    assert Result.from_json(reply).work.rows == 100


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("--where site=b", [97, 94, 91]),
        ("--where site=b --where site=c", [98, 97, 95]),
        ("--where year=1960", [10]),
        ("--where code=007", [97, 87, 77]),
        ("--where year>=1960 --where year<1962", [11, 10]),
        ("--where 'year <= 1951'", [1, 0]),
        ("--where code<001", [90, 80, 70]),
        ("""--where '{"site": ["a"], "year": {"lt": 1960}}' --where year>1950""", [9, 6, 3]),
        ("--where site=nowhere", []),
        ("--exclude r99 --exclude r97", [98, 96, 95]),
        ("--min-score 48", [99, 98]),
        ("--order uncertain", [49, 50, 48]),
        ("--after 48.5 r98", [97, 96, 95]),
        ("--after -46.5 r3", [2, 1, 0]),
        ("--target-recall 0.999", [99, 98, 97]),
        ("--strategy exact --allow-partial", [99, 98, 97]),
    ],
)
def test_top_applies_each_query_flag(cli, line_index, flags, rows):
    assert cli.run_search(f"top line rising.json -k 3 {flags}") == [f"r{n}" for n in rows]


def test_top_output_is_valid_exclude_file(cli, line_index):
    first_page = cli.run_command("top line rising.json -k 5").stdout
    assert cli.run_search("top line rising.json -k 1 --exclude-from -", input=first_page) == ["r94"]


def test_top_with_neighbours_strategy_applies_s(cli, line_index):
    topclass.Model(topclass.Kernel("rbf", 0.01), [[20, 0]], [1.0]).save("bump.json")
    assert cli.run_search("top line bump.json --strategy neighbours -s 3") == ["r20", "r19", "r21"]


def test_top_accepts_registered_model_name(cli, line_index):
    cli.run_command("register line up rising.json")
    assert cli.run_search("top line up -k 1") == ["r99"]
    assert cli.run_json("status line")["models"] == ["up"]
    assert "registered ones are up" in cli.run_command("top line down", code=1).stderr


def test_top_pads_libsvm_model_and_ranks_by_given_class(cli, line_index):
    Path("m.libsvm").write_text(
        "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\n"
        "label 1 0\nnr_sv 1 1\nSV\n1 1:2\n-1 1:1\n"
    )
    assert cli.run_search("top line m.libsvm -k 1") == ["r99"]
    assert cli.run_search("top line m.libsvm -k 1 --class 0") == ["r0"]


@pytest.mark.parametrize("example", ["r7", "--vector 7,0", "seven.npy"])
def test_nearest_accepts_id_vector_or_file(cli, line_index, example):
    np.save("seven.npy", [[7.0, 0.0]])
    assert cli.run_command(f"nearest line {example} -k 3 --exact").stdout == "r7\t0.0\nr6\t1.0\nr8\t1.0\n"


def test_nearest_describes_unindexed_image(cli, album_ids, write_images):
    write_images("blue", "new.jpg")
    assert sorted(cli.run_search("nearest album new.jpg -k 6")) == album_ids["blue"]


def test_nearest_rejects_multiple_or_corrupt_examples(cli, album_ids):
    Path("cut.png").touch()
    assert "at most 1" in cli.run_command("nearest album pictures", code=1).stderr
    assert "cut.png" in cli.run_command("nearest album cut.png", code=1).stderr


def test_contact_sheet_shows_results_in_rank_order(cli, album_ids):
    cli.run_command("nearest album pictures/red/0.png -k 7 --sheet sheet.png")
    with Image.open("sheet.png") as sheet:
        tiles = np.array_split(np.asarray(sheet)[60:160], 7, axis=1)
    assert [int(tile.mean(axis=(0, 1)).argmax()) for tile in tiles] == [0] * 6 + [2]


def test_contact_sheet_warns_about_missing_images(cli, line_index):
    assert "no image for 3 results" in cli.run_command("top line rising.json -k 3 --sheet sheet.jpg").stderr
    cli.run_command("top line rising.json --min-score 99 --sheet empty.png")
    assert os.path.getsize("sheet.jpg") and os.path.getsize("empty.png")
