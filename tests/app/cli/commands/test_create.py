"""Tests `topclass create`."""


def test_create_is_idempotent_and_rejects_other_settings(cli):
    for _ in range(2):
        cli.run_command(
            """create rows --width 4 --describer mine --metric '{"parts": [{"kind": "l1", "stop": 2}]}'"""
        )
    assert "width 4" in cli.run_command("create rows --width 5", code=1).stderr
    assert cli.run_json("status rows")["metric"]["parts"] == [{"kind": "l1", "stop": 2}]
