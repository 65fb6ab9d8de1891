"""Implements `topclass relocate`, which follows a directory of images to its new path."""

import os
from dataclasses import asdict
from pathlib import Path

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.runtime import EXIT_FAILURE, EXIT_PARTIAL_SUCCESS, run_in_event_loop, set_exit_code
from topclass_app.cli.terminal.output import format_count, print_notice, print_outcome
from topclass_app.cli.terminal.progress import show_progress


@define_command("relocate photos /mnt/old/Pictures ~/Pictures")
@location_argument
@click.argument("old_directory", type=click.Path(readable=False))
@click.argument("new_directory", type=click.Path(exists=True, file_okay=False))
@json_option
@add_connection_options
@run_in_event_loop
async def relocate_directory(
    location: str, old_directory: str, new_directory: str, as_json: bool, connector: Connector
) -> None:
    """Update the ids of images whose directory has moved.

    The images keep their vectors, attributes and labels. No file is read or moved. An image that is not in
    NEW_DIRECTORY keeps its id.
    """
    from topclass_app.services.relocation import relocate_images

    old_path = Path(os.path.abspath(old_directory))
    new_path = Path(os.path.abspath(new_directory))
    with show_progress(f"Opening {location}") as reporter:
        async with connector.open_collection(location, write=True) as collection:
            stats = await relocate_images(collection, old_path, new_path, reporter)
            await collection.settle()
    if stats.missing:
        print_notice(
            f"Not found in {new_path}, and left unchanged: {format_count(len(stats.missing), 'image')}, "
            f"such as {stats.missing[0]}"
        )
        set_exit_code(EXIT_PARTIAL_SUCCESS if stats.moved else EXIT_FAILURE)
    print_outcome(as_json, asdict(stats), f"Relocated {format_count(stats.moved, 'image')} to {new_path}.")
