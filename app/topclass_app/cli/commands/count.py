"""Implements `topclass count`, which counts the rows that match a filter."""

from typing import Any

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.query import where_option
from topclass_app.cli.results import warn_of_unknown_attributes
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_outcome


@define_command("count photos", "count crawl --where site=a --where 'crawled_at<2026-12-01'")
@location_argument
@where_option
@json_option
@add_connection_options
@run_in_event_loop
async def count_rows(
    location: str, where: dict[str, Any] | None, as_json: bool, connector: Connector
) -> None:
    """Count the rows that match a filter."""
    async with connector.open_collection(location) as collection:
        row_count, unknown_attributes = await collection.summarize_filter(where)
    warn_of_unknown_attributes(unknown_attributes)
    print_outcome(as_json, {"count": row_count, "unknown_attributes": unknown_attributes}, str(row_count))
