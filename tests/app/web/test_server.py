"""Tests server startup."""

import socket

import pytest

import topclass


def test_serve_raises_input_error_when_port_is_in_use(start_server, point_index):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(topclass.InputError, match="--port"),
    ):
        start_server(point_index, port=listener.getsockname()[1])
