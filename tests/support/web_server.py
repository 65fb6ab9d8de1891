"""Runs the real web server on a real collection in a thread, and provides a plain HTTP client for it."""

import asyncio
import http.client
import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from topclass_app.collection.factory import open_collection
from topclass_app.web import serve

# These ids are rows of the `points` fixture. The positives are in cluster a.
LABELS = {"positives": ["a0", "a3", "a6"], "negatives": ["b1", "c2"]}


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        """The HTTP status and the error code."""
        return self.status, self.json["error"]["code"]

    @property
    def error_message(self):
        return self.json["error"]["message"]


@dataclass
class ServerClient:
    """An HTTP client for the server at `url`, which serves the collection at `location`."""

    url: str
    location: str

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)

    def send_request(self, method, path, body=None, **headers):
        """Send a dict `body` as JSON, and any other as it is. Underscores in header names become hyphens."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        connection = self.connect()
        try:
            connection.request(
                method, "/" + path.lstrip("/"), body, {"Content-Type": "application/json"} | headers
            )
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, **headers):
        return self.send_request("GET", path, **headers)

    def post(self, path, body, **headers):
        return self.send_request("POST", path, body, **headers)

    def call_api(self, path, **body):
        """POST `body` as JSON, assert that the status is 200, and return the decoded response."""
        response = self.post(path, body)
        assert response.status == 200, response.body
        return response.json


@contextmanager
def run_in_background(run_service):
    """Run the coroutine `run_service(on_ready)` in a thread, and yield what it passes to `on_ready`."""
    ready = Future()

    async def run_until_cancelled():
        task = asyncio.current_task()
        try:
            await run_service(lambda value: ready.set_result((value, task)))
        except Exception as error:
            ready.set_exception(error)

    def run_event_loop():
        with suppress(asyncio.CancelledError):
            asyncio.run(run_until_cancelled())

    thread = threading.Thread(target=run_event_loop, daemon=True)
    thread.start()
    value, task = ready.result(timeout=180)
    try:
        yield value
    finally:
        task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join()


@contextmanager
def run_server(location, collection_options=None, **settings):
    """Serve the collection at `location` with the `serve` options in `settings`, and yield a client."""

    async def serve_collection(on_ready):
        async with open_collection(location, write=True, **collection_options or {}) as collection:
            await serve(collection, name=location, on_ready=on_ready, **{"port": 0} | settings)

    with run_in_background(serve_collection) as url:
        yield ServerClient(url, location)


def get_result_ids(payload):
    return [result["id"] for result in payload["results"]]
