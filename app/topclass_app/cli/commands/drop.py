"""Implements `topclass drop`, which deletes a collection."""

from contextlib import suppress
from pathlib import Path

import click

from topclass.errors import StoreError
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import escape_controls, print_notice, print_outcome


@define_command("drop photos", "drop kafka://localhost:9092/trial --yes")
@location_argument
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="Do not ask for confirmation.")
@json_option
@add_connection_options
def run_drop(location: str, is_confirmed: bool, as_json: bool, connector: Connector) -> None:
    """Delete a collection permanently, after confirmation.

    Only the index's own files or topics are deleted. Images and other files in the directory remain.
    """
    from topclass_app.collection.factory import drop_collection, is_kafka_url

    async def require_collection() -> None:
        # A damaged index can still be dropped.
        with suppress(StoreError):
            async with connector.open_collection(location):
                pass

    if not is_confirmed:
        run_in_event_loop(require_collection)()
        # The prompt runs outside the event loop, so that Ctrl-C aborts it immediately.
        click.confirm(
            escape_controls(f"Remove {location}, with all its rows and models?"), abort=True, err=True
        )
    run_in_event_loop(drop_collection)(location, security=connector.security, timeout_s=connector.timeout_s)
    if not is_kafka_url(location) and Path(location).exists():
        print_notice(
            f"The directory {location} remains, because it has files that are not part of the index."
        )
    print_outcome(as_json, {"dropped": location}, f"Dropped {location}.")
