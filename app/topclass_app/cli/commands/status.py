"""Implements `topclass status`, which prints a collection's size, settings and models."""

from typing import Any

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import format_cell, print_json, print_line, print_notice, print_table
from topclass_app.cli.terminal.progress import show_progress


@define_command("status photos", "status kafka://localhost:9092/photos --json")
@location_argument
@json_option
@add_connection_options
@run_in_event_loop
async def show_status(location: str, as_json: bool, connector: Connector) -> None:
    """Show a collection's size, settings and models.

    On Kafka, also each shard's owner, count and lag.
    """
    with show_progress(f"Querying {location}"):
        async with connector.open_collection(location) as collection:
            status: dict[str, Any] = await collection.status() | {"models": await collection.models()}
    if missing_shards := status.get("missing_shards"):
        remedy = "they may be catching up" if status["workers"] else "start a worker"
        print_notice(f"Shards {missing_shards} are not current, so the count may be short; {remedy}.")
    if as_json:
        print_json(status)
        return
    fields = {_format_header(name): _format_value(name, value) for name, value in status.items()}
    header_width = max(map(len, fields))
    for header, text in fields.items():
        print_line(f"{header:{header_width}}  {text}")
    if shards := status.get("shards"):
        print_line()
        _print_shard_table(shards)


def _print_shard_table(shards: list[dict[str, Any]]) -> None:
    names = list(dict.fromkeys(name for shard in shards for name in shard))
    numeric_columns = [
        index for index, name in enumerate(names) if any(type(shard.get(name)) is int for shard in shards)
    ]
    rows = ([_format_value(name, shard.get(name)) for name in names] for shard in shards)
    print_table(list(map(_format_header, names)), rows, numeric_columns=numeric_columns)


def _format_header(name: str) -> str:
    return name.removesuffix("_bytes").replace("_", " ")


def _format_value(name: str, value: Any) -> str:
    from topclass.data.column_names import format_names  # This import loads NumPy.

    if name == "shards":
        return str(len(value))
    if name == "vector_columns" and value:
        return format_names(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value == {}:
        return "-"
    if isinstance(value, int):
        return f"{value / 1e6:,.1f} MB" if name.endswith("_bytes") else f"{value:,}"
    if isinstance(value, list):
        return ", ".join(map(format_cell, value)) or "-"
    return format_cell(value)
