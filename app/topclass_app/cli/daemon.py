"""Provides the options, logging and signal handling of commands that run until they are stopped."""

import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import click

from topclass_app.cli.options.common import Decorator, combine_decorators
from topclass_app.cli.runtime import EXIT_SIGNAL_BASE
from topclass_app.cli.terminal.output import escape_controls


def make_daemon_options(session_timeout_help: str) -> Decorator:
    """Return the options `http_host`, `http_port` and `session_timeout_s`."""
    return combine_decorators(
        click.option(
            "--http-host", default="127.0.0.1", show_default=True, help="Where /health and /metrics listen."
        ),
        click.option(
            "--http-port",
            type=click.IntRange(0, 65_535),
            default=0,
            help="Their port.  [default: any free one]",
        ),
        click.option(
            "--session-timeout",
            "session_timeout_s",
            type=click.FloatRange(1, 1800),
            default=15,
            show_default=True,
            metavar="SECONDS",
            help=session_timeout_help,
        ),
    )


def run_daemon(run_service: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `run_service`, logging to stderr. SIGINT or SIGTERM cancels it, and a second signal exits."""
    import asyncio

    import uvloop

    async def run_until_signal() -> None:
        task = asyncio.create_task(run_service())

        def stop_service(signal_number: int) -> None:
            if task.cancelling():  # Exiting is safe, because every applied write is already durable.
                os._exit(EXIT_SIGNAL_BASE + signal_number)
            task.cancel()

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_service, signal_number)
        with suppress(asyncio.CancelledError):
            await task

    _configure_logging()
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(run_until_signal())


def _configure_logging() -> None:
    import logging

    class EscapingFormatter(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return escape_controls(super().formatMessage(record))

    handler = logging.StreamHandler()
    handler.setFormatter(EscapingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("topclass_streams").setLevel(logging.INFO)
    for name in ("topclass", "topclass_streams"):
        logging.getLogger(name).addHandler(handler)
