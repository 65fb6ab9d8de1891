"""Tests output escaping and progress bars."""

import pty
import re
import shlex
import threading
from contextlib import redirect_stderr, redirect_stdout, suppress

import pytest
from rich.progress import Progress

import topclass
from topclass_app.cli import main
from topclass_app.cli.terminal import progress

CONTROL_TEXT = "a\x1b]0;title\x07\x9b2J\u202e\r\nb\tc"


def run_on_terminal(arguments):
    """Return all that a command writes when stdout and stderr are a terminal."""
    controller, device = pty.openpty()
    written = bytearray()

    def read_terminal():
        with suppress(OSError), open(controller, "rb", buffering=0) as file:
            while chunk := file.read(65536):
                written.extend(chunk)

    reader = threading.Thread(target=read_terminal)
    reader.start()
    with (
        open(device, "w", encoding="utf-8") as terminal,
        redirect_stdout(terminal),
        redirect_stderr(terminal),
    ):
        assert main(shlex.split(arguments), standalone_mode=False) == 0
    reader.join()
    return written.decode()


@pytest.fixture
def control_text_row(line_index):
    with topclass.open("line") as index:
        index.add([CONTROL_TEXT], [[500, 0]], [{CONTROL_TEXT: [CONTROL_TEXT]}])


def test_control_characters_are_escaped_in_text_and_preserved_in_json(cli, control_text_row):
    for result in (
        cli.run_command("top line rising.json -k 1 --include-all"),
        cli.run_command("top line rising.json -k 1 --include-all --json"),
        cli.run_command(["status", CONTROL_TEXT], code=1),
        cli.run_command(["status", "line", CONTROL_TEXT], code=2),
        cli.run_command(["delete", "line", CONTROL_TEXT + "?"]),
    ):
        assert result.output.replace("\n", "").replace("\t", "").isprintable()
    assert cli.run_command("top line rising.json -k 1").stdout.count("\t") == 1
    assert cli.run_search("top line rising.json -k 1") == [CONTROL_TEXT]


@pytest.mark.parametrize("arguments", ["top line rising.json -k 2", "export line rising.json --min-score 49"])
def test_control_characters_are_escaped_on_terminal(cli, control_text_row, arguments):
    output = run_on_terminal(f"{arguments} --include-all")
    assert "score" in output and r"a\x1b]0;title\x07\x9b2J\u202e" in output
    assert not {"\x07", "\x9b", "\u202e"} & set(output)


def test_progress_bar_appears_only_on_terminal(cli, write_images, monkeypatch):
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_S", 0)
    monkeypatch.setenv("TERM", "xterm")
    write_images("red", "a.png", "b.png")
    cli.run_command("create album --describer colour-gabor")
    assert re.search(r"Indexing.*━.*Added 1 image", run_on_terminal("add album a.png"), re.DOTALL)
    assert cli.run_command("add album b.png").stderr == ""


def test_progress_bar_shows_rate_and_remaining_time():
    times_s = [0]
    display = Progress(get_time=lambda: times_s[-1], disable=True)
    reporter = progress._ProgressBarReporter(display)
    reporter.begin_stage("Describing images", 1000)
    for time_s in (1, 3):
        times_s.append(time_s)
        reporter.advance_progress(20)
    assert display.tasks[0].fields["count"] == "40 of 1,000, 10.0/s, 0:01:36 left"
