"""Implements `topclass delete`, which deletes rows by id or by filter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument, make_ids_file_option
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.query import where_option
from topclass_app.cli.results import warn_of_missing_ids, warn_of_unknown_attributes
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import escape_controls, format_count, print_outcome
from topclass_app.cli.terminal.progress import show_progress

if TYPE_CHECKING:
    from topclass.files.id_lists import IdEntry


@define_command(
    "delete photos blurred.jpg dark.jpg",
    "delete vectors --ids-from withdrawn.txt",
    "delete crawl --where 'crawled_at<2026-12-01' --yes",
)
@location_argument
@click.argument("ids", metavar="ID...", nargs=-1)
@make_ids_file_option("--ids-from", help="More ids, as a list or an export; - is stdin.")
@where_option
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="With --where, do not ask for confirmation.")
@json_option
@add_connection_options
def delete_rows(
    location: str,
    ids: Sequence[str],
    ids_from: list[IdEntry] | None,
    where: dict[str, Any] | None,
    is_confirmed: bool,
    as_json: bool,
    connector: Connector,
) -> None:
    """Delete rows by id or by filter.

    An image may be named by a relative path; its file stays. An unknown id is not an error, unless
    no id of --ids-from matches. --where shows how many rows match, and asks before it deletes them.
    """
    if (bool(ids) or ids_from is not None) == bool(where):
        raise click.UsageError("Give at least one ID or --ids-from, or else --where.")
    if not where:
        _delete_by_id(location, ids, ids_from or [], as_json, connector)
        return
    if not is_confirmed and (row_count := _count_matches(location, where, connector)):
        # The prompt runs outside the event loop, so that Ctrl-C aborts it immediately.
        question = f"Delete {format_count(row_count, 'row')} from {location}?"
        click.confirm(escape_controls(question), abort=True, err=True)
    elif not is_confirmed:
        _print_deletion(location, 0, as_json)
        return
    _delete_by_filter(location, where, as_json, connector)


@run_in_event_loop
async def _delete_by_id(
    location: str, ids: Sequence[str], ids_from: list[IdEntry], as_json: bool, connector: Connector
) -> None:
    from topclass_app.services.id_matching import match_names

    with show_progress("Deleting"):
        async with connector.open_collection(location, write=True) as collection:
            existing_ids, missing_names = await match_names(collection, ids, ids_from)
            # Missing ids are deleted too, because on Kafka another client's write may still be in flight.
            await collection.delete([*existing_ids, *missing_names])
            await collection.settle()
    if not as_json:
        warn_of_missing_ids(location, missing_names)
    _print_deletion(location, len(existing_ids), as_json, missing=missing_names)


@run_in_event_loop
async def _count_matches(location: str, where: dict[str, Any], connector: Connector) -> int:
    from topclass.query.filters import require_known_attributes

    async with connector.open_collection(location) as collection:
        summary = await collection.summarize_filter(where)
    require_known_attributes(summary)
    warn_of_unknown_attributes(summary.unknown_attributes)
    return summary.row_count


@run_in_event_loop
async def _delete_by_filter(
    location: str, where: dict[str, Any], as_json: bool, connector: Connector
) -> None:
    with show_progress("Deleting"):
        async with connector.open_collection(location, write=True) as collection:
            summary = await collection.summarize_filter(where)
            deleted_count = await collection.delete_where(where)
            await collection.settle()
    warn_of_unknown_attributes(summary.unknown_attributes)
    _print_deletion(location, deleted_count, as_json)


def _print_deletion(location: str, deleted_count: int, as_json: bool, **fields: Any) -> None:
    message = f"Deleted {format_count(deleted_count, 'row')} from {location}."
    print_outcome(as_json, {"deleted": deleted_count, **fields}, message)
