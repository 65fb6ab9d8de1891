import hashlib
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from topclass import InputError
from topclass.describe.weights import ModelFile, fetch_model_file

CONTENTS = b"weights" * 1000
FILE = ModelFile("owner/model", "a" * 40, "model.bin", len(CONTENTS), hashlib.sha256(CONTENTS).hexdigest())


class HubHandler(BaseHTTPRequestHandler):
    """Serves `FILE` as the Hugging Face hub would."""

    def do_HEAD(self):
        self.server.paths.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", str(FILE.size_bytes))
        self.send_header("ETag", FILE.sha256)
        self.send_header("X-Repo-Commit", FILE.revision)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENTS)


def fetch_in_subprocess(cache_directory, **environment):
    """Return the finished process. The hub client reads its settings only when it is imported."""
    code = f"from topclass.describe.weights import *\nprint(fetch_model_file({FILE!r}).stat().st_size)"
    environment |= {"HF_HOME": str(cache_directory)}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_first_fetch_announces_download_of_pinned_revision_and_second_sends_no_request(tmp_path):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        first = fetch_in_subprocess(tmp_path, HF_ENDPOINT=endpoint)
        first_paths = server.paths.copy()
        second = fetch_in_subprocess(tmp_path, HF_ENDPOINT=endpoint)
        server.shutdown()
    assert "Downloading model.bin of owner/model" in first.stderr
    assert set(first_paths) == {f"/owner/model/resolve/{FILE.revision}/model.bin"}
    assert (second.stderr, server.paths) == ("", first_paths)
    assert first.stdout == second.stdout == f"{FILE.size_bytes}\n"


def test_fetch_without_network_or_weights_names_the_remedies(tmp_path):
    message = fetch_in_subprocess(tmp_path, HF_HUB_OFFLINE="1").stderr
    for remedy in (
        "InputError",
        "connect to the internet",
        FILE.repository_url,
        "TOPCLASS_WEIGHTS",
        "colour-gabor",
    ):
        assert remedy in message


def test_weights_directory_is_used_only_if_its_file_has_the_pinned_digest(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPCLASS_WEIGHTS", str(tmp_path))
    path = tmp_path / "model" / "model.bin"
    with pytest.raises(InputError, match=f"cannot read {path}"):
        fetch_model_file(FILE)
    path.parent.mkdir()
    path.write_bytes(CONTENTS[:-1])
    with pytest.raises(InputError, match="SHA-256"):
        fetch_model_file(FILE)
    path.write_bytes(CONTENTS)
    assert fetch_model_file(FILE) == path
