"""Tests `topclass train`."""

import json
from pathlib import Path

import numpy as np
import pytest

import topclass


class TestTrain:
    @pytest.mark.parametrize(
        "examples",
        [
            "--from album --positive pictures/red fresh/a.png --negative pictures/blue/0.png",
            "--from album --positive fresh pictures/red",
            "--positive fresh --negative pictures/blue --describer colour-gabor",
            "--positive fresh --negative pictures/blue --describer colour-gabor --learner adatron",
        ],
    )
    def test_train_on_images_ranks_positive_class_first(self, cli, album_ids, write_images, examples):
        write_images("red", "fresh/a.png", "fresh/b.png", "fresh/c.png")
        cli.run_command(f"train {examples} -o red.json")
        assert topclass.load_model("red.json").describer == "colour-gabor"
        assert sorted(cli.run_search("top album red.json -k 6")) == album_ids["red"]

    def test_train_accepts_ids_and_descriptor_files(self, cli, line_index):
        np.save("low.npy", [[n, 0.0] for n in range(10)])
        flags = "--positive r97 r98 --positives-from - --negative low.npy --kernel linear -C 5"
        payload = cli.run_json(f"train --from line {flags} -o m.json", input="r99\n")
        assert (payload["positives"], payload["negatives"], payload["kernel"]) == (3, 10, {"name": "linear"})
        assert cli.run_search("top line m.json -k 1") == ["r99"]

    def test_train_uses_collection_metric(self, cli, line_index):
        cli.run_command("copy line l1 --metric l1")
        cli.run_command("train --from l1 --positive r50 r51 r52 -o m.json")
        assert str(topclass.load_model("m.json").kernel.distance) == "l1"

    def test_train_with_corrupt_example_reports_and_skips_it(self, cli, album_ids):
        Path("pictures/red/cut.png").write_bytes(b"\x89PNG")
        result = cli.run_command("train --from album --positive pictures/red -o m.json --json", code=3)
        assert "cut.png" in result.stderr and json.loads(result.stdout)["positives"] == 6
