"""Tests `topclass status`."""


def test_status_prints_count_and_settings_as_text(cli, line_index):
    fields = dict(text.split(maxsplit=1) for text in cli.run_command("status line").stdout.splitlines())
    assert {
        "count": "100",
        "width": "2",
        "metric": "l2",
        "describer": "-",
        "models": "-",
    }.items() <= fields.items()
