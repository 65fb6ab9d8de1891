"""Implements `topclass update`, which changes the attributes of rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from topclass.errors import NotFoundError
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument, make_ids_file_option, parse_json
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.query import parse_scalar
from topclass_app.cli.results import warn_of_missing_ids
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import format_count, print_outcome
from topclass_app.cli.terminal.progress import show_progress

if TYPE_CHECKING:
    from topclass.files.id_lists import IdEntry


def _parse_assignments(
    _context: click.Context, _parameter: click.Parameter, texts: Sequence[str]
) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if text.lstrip().startswith("{"):
            attributes |= parse_json(text)
        elif separator and name.strip():
            attributes[name.strip()] = parse_scalar(value.strip())
        else:
            raise click.BadParameter(f"{text!r} is not an assignment; write site=a or a JSON object")
    return attributes


@define_command("update photos rex.jpg --set animal=dog", "update crawl --ids-from cats.csv --unset unsure")
@location_argument
@click.argument("ids", metavar="ID...", nargs=-1)
@make_ids_file_option("--ids-from", help="More ids, as a list or an export; - is stdin.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_assignments,
    help="Set this attribute, or those of a JSON object. Repeatable.",
)
@click.option(
    "--unset", "removed_names", multiple=True, metavar="NAME", help="Remove this attribute. Repeatable."
)
@json_option
@add_connection_options
@run_in_event_loop
async def update_rows(
    location: str,
    ids: Sequence[str],
    ids_from: list[IdEntry] | None,
    assignments: dict[str, Any],
    removed_names: Sequence[str],
    as_json: bool,
    connector: Connector,
) -> None:
    """Set or remove attributes of rows.

    Their vectors and other attributes stay. An image may be named by a relative path.
    """
    from topclass_app.services.id_matching import match_names

    if not ids and ids_from is None:
        raise click.UsageError("Give at least one ID, or --ids-from.")
    if not (update := assignments | dict.fromkeys(removed_names)):
        raise click.UsageError("Give --set or --unset.")
    with show_progress("Updating"):
        async with connector.open_collection(location, write=True) as collection:
            existing_ids, missing_names = await match_names(collection, ids, ids_from or ())
            if missing_names and not existing_ids:
                raise NotFoundError(
                    f"no id is in {location}; check the ids, such as {missing_names[0]!r:.200}"
                )
            await collection.update_attributes(existing_ids, update)
            await collection.settle()
    if not as_json:
        warn_of_missing_ids(location, missing_names)
    print_outcome(
        as_json,
        {"updated": len(existing_ids), "missing": missing_names},
        f"Updated {format_count(len(existing_ids), 'row')} in {location}.",
    )
