"""Runs an aiohttp application, for the worker's health endpoints and for the web page."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from topclass.errors import InputError


@asynccontextmanager
async def run_http_server(
    app: web.Application, host: str, port: int, port_flag: str, **runner_options: Any
) -> AsyncIterator[int]:
    """Serve `app` for the duration of the block.

    Args:
        app: The application.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        port_flag: The command-line flag that sets `port`, for the error message.
        **runner_options: Passed to `aiohttp.web.AppRunner`.

    Yields:
        The port in use.

    Raises:
        InputError: The server cannot listen on `host` and `port`.
    """
    runner = web.AppRunner(app, access_log=None, **runner_options)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise InputError(
                f"cannot listen on {host}, port {port}: {reason}; choose another host, or another {port_flag}"
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
