"""Timing, subprocess and server helpers that several benchmarks share."""

import http.client
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

TOPCLASS = [sys.executable, "-m", "topclass_app"]


def time_call[T](function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """Call `function`, and return its result and the elapsed milliseconds."""
    start_s = time.perf_counter()
    result = function(*arguments, **options)
    return result, (time.perf_counter() - start_s) * 1000


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return the result of calling `function` in a new interpreter, which shares no memory or caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


class ApiClient:
    """A client of the HTTP API that reuses one connection to `address`."""

    def __init__(self, address: str) -> None:
        self._connection = http.client.HTTPConnection(address)

    def send_request(self, method: str, path: str, body: bytes | None = None) -> Any:
        """Request /api/`path`, and return the decoded JSON, or the raw bytes of any other media type.

        Raises:
            RuntimeError: The status is not 200.
        """
        self._connection.request(method, f"/api/{path}", body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        contents = response.read()
        if response.status != 200:
            raise RuntimeError(f"{method} /api/{path} returned {response.status}: {contents.decode()}")
        is_json = response.headers.get_content_type() == "application/json"
        return msgspec.json.decode(contents) if is_json else contents

    def send_json(self, path: str, **body: Any) -> Any:
        """POST `body` as JSON to /api/`path`, and return the response as `send_request` does."""
        return self.send_request("POST", path, msgspec.json.encode(body))


@contextmanager
def run_server(index_directory: Path, environment: Mapping[str, str] | None = None) -> Iterator[ApiClient]:
    """Run `topclass serve` on `index_directory`, with extra `environment` variables, and yield a client.

    Raises:
        RuntimeError: The server did not start.
    """
    command = [*TOPCLASS, "serve", str(index_directory), "--port", "0"]
    variables = {**os.environ, **(environment or {})}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as server:
        try:
            match = re.search(r"http://(\S+)/", server.stdout.readline())
            if match is None:
                raise RuntimeError(f"the server for {index_directory} did not start")
            yield ApiClient(match[1])
        finally:
            server.terminate()
