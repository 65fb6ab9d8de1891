"""Implements `topclass worker`, which runs one worker of a Kafka collection."""

import gc
import os
from pathlib import Path
from typing import Any

import click

from topclass_app.cli.daemon import make_daemon_options, run_daemon
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import DIRECTORY, kafka_url_argument
from topclass_app.cli.options.security import add_security_options
from topclass_app.cli.options.settings import standbys_option
from topclass_app.cli.terminal.output import print_notice


@define_command("worker kafka://localhost:9092/photos --data worker-1 --http-port 9101")
@kafka_url_argument
@click.option(
    "--data",
    "data_directory",
    type=DIRECTORY,
    required=True,
    help="Where this worker keeps its shards; one directory per worker.",
)
@click.option("--shards", type=int, help="If the collection has to be created.  [default: 4]")
@click.option(
    "--replication", type=int, help="If the collection has to be created.  [default: 3, or all brokers]"
)
@standbys_option
@make_daemon_options("How long a stopped or dead worker keeps its shards, without standbys.")
@add_security_options
def run_worker(
    url: str, data_directory: Path, http_host: str, http_port: int, session_timeout_s: float, **options: Any
) -> None:
    """Ingest descriptors and answer queries, beside any other workers of the collection.

    It logs to stderr, and stops cleanly on SIGTERM or Ctrl-C.
    """
    import asyncio

    # Queries run concurrently, and idle BLAS threads that spin would take CPU time from ingestion.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from topclass_streams.worker.service import Worker

    worker = Worker(
        url, data_directory, session_timeout_s=session_timeout_s, http=(http_host, http_port), **options
    )

    async def run_and_freeze_heap() -> None:
        # Objects loaded at startup are permanent, and scanning them for garbage would stall queries.
        ready_task = asyncio.create_task(worker.ready.wait())
        ready_task.add_done_callback(lambda _: gc.freeze())
        await worker.run()

    run_daemon(run_and_freeze_heap)
    print_notice("The worker has stopped.")
