"""Tests `topclass evaluate`."""

from pathlib import Path

import pytest

import topclass


class TestEvaluate:
    @pytest.fixture(autouse=True)
    def rbf_model(self, line_index):
        """Save a model whose score decreases with the distance from r20."""
        topclass.Model(topclass.Kernel("rbf", 0.01), [[20, 0]], [1.0]).save("bump.json")

    def test_evaluate_compares_each_strategy_with_exact_ranking(self, cli):
        table = cli.run_json("evaluate line bump.json -k 5 -s 3 --label year>=1970")["strategies"]
        assert {name: rows[0]["recall"] for name, rows in table.items()} == {
            "guided": 1,
            "neighbours": 0.6,
            "exact": 1,
        }
        assert (table["guided"][0]["precision"], table["guided"][0]["position_error"]) == (0.6, 0)

    def test_evaluate_prints_table_and_writes_plot(self, cli):
        result = cli.run_command(
            "evaluate line bump.json -k 4 --strategy exact --relevant - --plot p.png", input="r20\n"
        )
        assert result.stdout.splitlines()[1].split()[:5] == ["exact", "4", "1.000", "0", "0.250"]
        assert Path("p.png").read_bytes().startswith(b"\x89PNG")

    def test_evaluate_skips_inapplicable_neighbours_unless_requested(self, cli):
        assert list(cli.run_json("evaluate line rising.json")["strategies"]) == ["guided", "exact"]
        cli.run_command("evaluate line rising.json --strategy neighbours", code=1)
