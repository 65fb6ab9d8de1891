"""Implements `topclass serve`, which runs the web page and its HTTP API."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import DIRECTORY, images_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_line


@define_command("serve photos", "serve kafka://localhost:9092/crawl --url-attribute url --port 8080")
@location_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="PORT",
    help="0 selects a free port.  [default: 8000]",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Whoever can reach it can search and add.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Also accept this host name. Repeatable.",
)
@images_option
@click.option("--url-attribute", metavar="NAME", help="The attribute that holds each image's URL.")
@click.option(
    "--uploads",
    type=DIRECTORY,
    metavar="DIR",
    help="Where images added through the page are kept.  [default: WHERE/uploads, for a directory]",
)
@add_connection_options
@run_in_event_loop
async def serve_collection(
    location: str,
    image_directory: Path | None,
    uploads: Path | None,
    connector: Connector,
    **server_options: Any,
) -> None:
    """Run the web page and its HTTP API.

    Search by text or by image, label a few results, and export every match. A directory that does not exist
    becomes a new collection. While it is served, commands that only read still work on it.
    """
    import asyncio

    from topclass_app import web
    from topclass_app.collection.factory import is_kafka_url, resolve_location

    def print_url(url: str) -> None:
        print_line(f"Serving {location} at {url} (Ctrl-C stops it)")

    name = resolve_location(location)
    if uploads is None and not is_kafka_url(location):
        uploads = Path(name, "uploads")
    # A signal is the normal way to stop a server, so cancellation exits with code 0.
    with suppress(asyncio.CancelledError):
        async with connector.open_collection(
            location, write=True, create=not is_kafka_url(location)
        ) as collection:
            await web.serve(
                collection,
                name=name,
                images=image_directory,
                uploads=uploads,
                on_ready=print_url,
                **server_options,
            )
