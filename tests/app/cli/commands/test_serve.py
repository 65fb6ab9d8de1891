"""Tests `topclass serve`."""

import json
import re
import urllib.request


def test_serve_allows_concurrent_readers_and_exits_cleanly_on_sigterm(cli, line_index):
    process = cli.start_process("serve line --port 0")
    url = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline().decode())[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "openapi.json") as response:
        assert "paths" in json.load(response)
    assert cli.run_search("top line rising.json -k 1") == ["r99"]
    process.terminate()
    assert (process.stderr.read(), process.wait()) == (b"", 0)
    cli.run_command("delete line r99")
