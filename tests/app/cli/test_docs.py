"""Tests the examples in docs/command-line.md, in order, in one directory."""

import glob
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from support.doc_examples import extract_code_blocks

from topclass_app.cli import main
from topclass_app.cli.commands import serve

PAGE = (Path(__file__).parents[3] / "docs" / "command-line.md").read_text()


def test_documented_examples_run_and_print_documented_output(
    cli, write_images, start_collection, monkeypatch
):
    cats = write_images("orange", *(f"Pictures/cats/{n}.jpg" for n in range(5)))
    write_images("grey", "Pictures/dogs/rex.jpg", *(f"Pictures/dogs/{n}.jpg" for n in range(9)))
    Path("birds.csv").write_text(extract_code_blocks("docs/command-line.md", "csv")[0])
    url = start_collection(shards=1, metric="l1")
    # The server is stopped as soon as it announces itself.
    monkeypatch.setattr(serve, "print_line", lambda _: signal.raise_signal(signal.SIGTERM))

    def run_example(text):
        command, _, rest = text.replace("kafka://localhost:9092/birds", url).partition(" | ")
        program, *arguments = shlex.split(command)
        assert program == "topclass"
        if arguments[0] == "serve":
            arguments += ["--port", "0"]
        output = cli.run_command(
            [match for word in arguments for match in (glob.glob(word) if "*" in word else [word])]
        ).stdout
        return subprocess.check_output(shlex.split(rest), input=output, text=True) if rest else output

    for text in extract_code_blocks("docs/command-line.md", "sh|console"):
        if not text.startswith("$ "):
            for command in text.splitlines():
                run_example(command)
        else:
            for command, expected_output in re.findall(r"^\$ (.*)\n([^$]*)", text, re.MULTILINE):
                assert run_example(command) == expected_output
    assert sorted(os.listdir("found")) == sorted(map(os.path.basename, cats))


def test_docs_list_every_command_and_only_declared_flags():
    flags = {flag for command in main.commands.values() for option in command.params for flag in option.opts}
    assert set(re.findall(r"--[a-z][a-z-]+", PAGE)) - {"--help"} <= flags
    assert [name for name in main.commands if f"`{name}" not in PAGE] == []
