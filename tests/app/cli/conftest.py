"""Provides a command runner and sample collections."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import topclass
from topclass_app.cli import main


class CliDriver:
    """Runs commands in this process, in an empty directory. Any exception but an exit fails the test."""

    def __init__(self):
        self.processes = []

    def run_command(self, command_line, *, code=0, input=None):
        arguments = shlex.split(command_line) if isinstance(command_line, str) else command_line
        result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def run_json(self, command_line, **options):
        return json.loads(self.run_command(f"{command_line} --json", **options).stdout)

    def run_search(self, command_line, **options):
        return [result["id"] for result in self.run_json(command_line, **options)["results"]]

    def start_process(self, command_line, **streams):
        """Start the command in a subprocess, for tests of signals and pipes."""
        streams = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "stdin": subprocess.DEVNULL,
        } | streams
        process = subprocess.Popen(
            [sys.executable, "-m", "topclass_app", *shlex.split(command_line)], **streams
        )
        self.processes.append(process)
        return process


@pytest.fixture
def cli(tmp_path, monkeypatch):
    directory = tmp_path / "cwd"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    driver = CliDriver()
    yield driver
    for process in driver.processes:
        process.kill()
        with process:
            pass


@pytest.fixture
def line_index(cli):
    """Create the collection `line`, with row n at (n, 0), and `rising.json`, which scores it n - 49.5."""
    attributes = [{"site": "abc"[n % 3], "year": 1950 + n, "code": f"{n % 10:03}"} for n in range(100)]
    with topclass.open("line") as index:
        index.add([f"r{n}" for n in range(100)], [[n, 0] for n in range(100)], attributes)
    topclass.Model(topclass.Kernel("linear"), [[1, 0]], [1.0], -49.5).save("rising.json")


@pytest.fixture
def write_images(cli):
    """Return a function that writes noisy images of one colour and returns their ids."""
    random = np.random.default_rng(0)

    def write_images(colour, *names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            pixels = np.asarray(Image.new("RGB", (32, 32), colour)) + random.normal(0, 25, (32, 32, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(name)
        return [os.path.abspath(name) for name in names]

    return write_images


@pytest.fixture
def album_ids(cli, write_images):
    """Create the collection `album`, of the images in pictures/red and pictures/blue."""
    ids = {
        colour: write_images(colour, *(f"pictures/{colour}/{n}.png" for n in range(6)))
        for colour in ("red", "blue")
    }
    cli.run_command("add album pictures --describer colour-gabor")
    return ids
