"""Implements `topclass backup`, which writes a consistent copy of a collection."""

from contextlib import AsyncExitStack
from pathlib import Path

import click

from topclass.errors import StoreError
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import DIRECTORY, json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_outcome
from topclass_app.cli.terminal.progress import show_progress


@define_command("backup photos /mnt/safe/photos", "backup kafka://localhost:9092/photos seed")
@location_argument
@click.argument("directory", type=DIRECTORY)
@json_option
@add_connection_options
@run_in_event_loop
async def create_backup(location: str, directory: Path, as_json: bool, connector: Connector) -> None:
    """Take a consistent copy, while writes continue.

    The backup of a directory is itself a collection. That of a Kafka collection is a data directory, from
    which a new worker starts and catches up.
    """
    from topclass_app.services.backup import copy_to_backup

    with show_progress("Backing up") as reporter:
        async with AsyncExitStack() as stack:
            try:
                collection = await stack.enter_async_context(connector.open_collection(location, write=True))
            except StoreError:  # Another process may hold the write lock.
                await copy_to_backup(
                    await stack.enter_async_context(connector.open_collection(location)), directory, reporter
                )
            else:
                await collection.backup(directory, reporter.set_progress)
    print_outcome(as_json, {"backup": str(directory)}, f"Backed up {location} to {directory}.")
