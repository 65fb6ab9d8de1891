"""Implements `topclass register`, which stores a model under a name."""

from typing import Any

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.model import model_argument, resolve_model
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_outcome
from topclass_app.cli.terminal.progress import show_progress


@define_command("register photos cat cat.json", "top photos cat")
@location_argument
@click.argument("name")
@model_argument
@json_option
@add_connection_options
@run_in_event_loop
async def register_model(
    location: str, name: str, model_name: str, class_label: Any, as_json: bool, connector: Connector
) -> None:
    """Store a model in a collection, under a name.

    The name then serves as MODEL in any command or request. It replaces an earlier model of that name.
    """
    with show_progress("Registering"):
        async with connector.open_collection(location, write=True) as collection:
            model = await resolve_model(collection, model_name, class_label)
            await collection.register(
                name, await collection.model(model) if isinstance(model, str) else model
            )
    print_outcome(as_json, {"registered": name}, f"Registered {model_name} in {location} as {name}.")
