"""Tests `topclass count`, `update`, `delete --where` and `verify`."""

from pathlib import Path

import pytest

import topclass

pytestmark = pytest.mark.usefixtures("line_index")


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ("", 100),
        ("--where site!=a --where site!=b", 33),
        ("--where 'site is missing'", 0),
        ("--where 'site is not missing' --where year!=1950", 99),
    ],
)
def test_count_applies_filter(cli, options, expected_count):
    assert cli.run_command(f"count line {options}").stdout == f"{expected_count}\n"


@pytest.mark.parametrize(
    "command",
    ["count line", "top line rising.json", "export line rising.json", "delete line", "delete line --yes"],
)
def test_unknown_attribute_is_named_once(cli, command):
    assert (
        cli.run_command(f"{command} --where yaer=1950").stderr.count("No row has the attribute 'yaer'") == 1
    )


def test_delete_where_asks_first(cli):
    assert "Delete 10 rows" in cli.run_command("delete line --where 'year<1960'", input="n\n", code=1).stderr
    assert "every row" in cli.run_command("delete line --where stie!=a --yes", code=1).stderr
    cli.run_command("delete line r1 --where site=a", code=2)
    assert cli.run_json("count line")["count"] == 100
    cli.run_command("delete line --where 'year<1960'", input="y\n")
    assert cli.run_json("delete line --where 'year<1965' --yes") == {"deleted": 5}


def test_update_sets_and_removes_attributes(cli):
    outcome = cli.run_json(
        """update line r0 absent --set n=7 --set '{"tags": ["x"]}' --unset site --unset code"""
    )
    assert outcome == {"updated": 1, "missing": ["absent"]}
    with topclass.open("line") as index:
        assert index.find(["r0"]).attributes == [{"year": 1950, "n": 7, "tags": ["x"]}]
    cli.run_command("update line absent --set n=7", code=1)
    cli.run_command("update line r0 --set n", code=2)


def test_verify_reports_damage_and_salvages(cli):
    assert cli.run_json("verify line") == {"count": 100}
    Path("line/generation-0/CURRENT").unlink()
    assert "--salvage" in cli.run_command("verify line", code=1).stderr
    assert cli.run_json("verify line --salvage whole")["row_count"] == 100
    Path("line/topclass.json").unlink()
    assert "metric" in cli.run_command("verify line --salvage partial", code=3).stderr
