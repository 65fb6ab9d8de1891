"""Tests docs/web.md against the real command."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

from support.doc_examples import extract_code_blocks

MANUAL = (Path(__file__).parents[3] / "docs" / "web.md").read_text()


TOPCLASS = [sys.executable, "-m", "topclass_app"]


def test_manual_example_runs_on_new_directory_and_served_directory_stays_readable(tmp_path):
    def run_command(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    command = [*TOPCLASS, "serve", "photos", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"127\.0\.0\.1:\d+", server.stdout.readline())[0]
            (example,) = extract_code_blocks("docs/web.md", "sh")
            output = run_command("sh", "-ec", example.replace("127.0.0.1:8000", address))
            results = json.loads(run_command(*TOPCLASS, "top", "photos", "cat", "-k", "2", "--json"))[
                "results"
            ]
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    assert re.findall(r'"id":"(\w)"', output) == ["b", "b"]
    rows = [line.split(",") for line in (tmp_path / "cats.csv").read_text().splitlines()]
    assert [(row[0], row[2]) for row in rows] == [("id", "year"), ("a", "2020"), ("b", "2024")]
    assert [result["id"] for result in results] == ["a", "b"]


def test_every_route_in_manual_exists(point_server):
    paths = point_server.get("openapi.json").json["paths"]
    documented_routes = re.findall(r"^\| `(GET|POST|PUT) (\S+)`", MANUAL, re.MULTILINE)
    assert documented_routes and all(method.lower() in paths[path] for method, path in documented_routes)
