"""Tests the limits on request bodies."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from topclass import limits
from topclass_app.web import request_body


def make_padded_body(size_bytes):
    return b"{}" + b" " * size_bytes


def start_incomplete_request(server, size_bytes):
    """Send all but the last byte of a request, and return its open connection."""
    connection = server.connect()
    headers = {"Content-Type": "application/json", "Content-Length": len(make_padded_body(size_bytes)) + 1}
    connection.request("POST", "/api/sample", make_padded_body(size_bytes), headers)
    return connection


@pytest.mark.parametrize(("path", "remedy"), [("/api/top", "send less"), ("/api/images", "a smaller file")])
def test_oversized_content_length_is_rejected_before_body_is_sent(point_server, path, remedy):
    response = point_server.post(path, b"", Content_Length=str(limits.MAX_BODY_BYTES + 1))
    assert response.error == (413, "too_large") and remedy in response.error_message


def test_chunked_body_is_rejected_at_size_limit(point_server):
    chunks = (b" " * 2**20 for _ in range(limits.MAX_BODY_BYTES // 2**20 + 1))
    assert point_server.post("api/top", chunks).error == (413, "too_large")


@pytest.mark.parametrize(("size_bytes", "max_bodies"), [(2**16, 32), (2**21, 3)])
def test_concurrent_large_bodies_are_limited_and_slots_are_released(
    point_server, monkeypatch, size_bytes, max_bodies
):
    open_connections = [start_incomplete_request(point_server, size_bytes) for _ in range(max_bodies)]
    with monkeypatch.context() as patch:
        patch.setattr(request_body, "_ACQUIRE_TIMEOUT_S", 0.05)
        responses = (point_server.post("api/sample", make_padded_body(size_bytes)) for _ in range(1000))
        assert next(response for response in responses if response.status != 200).error == (
            503,
            "unavailable",
        )
        assert point_server.post("api/sample", make_padded_body(size_bytes // 2)).status == 200
    for connection in open_connections:
        connection.close()
    with ThreadPoolExecutor(2 * max_bodies) as executor:
        responses = executor.map(
            point_server.post,
            ["api/sample"] * 2 * max_bodies,
            [make_padded_body(size_bytes)] * 2 * max_bodies,
        )
        assert {response.status for response in responses} == {200}


def test_stalled_body_times_out_and_releases_semaphore(point_server, monkeypatch):
    monkeypatch.setattr(request_body, "_READ_TIMEOUT_S", 0.05)
    open_connections = [start_incomplete_request(point_server, 2**21) for _ in range(4)]
    for connection in open_connections:
        assert b"reading the body timed out" in connection.getresponse().read()
        connection.close()
