"""Implements `topclass rejected`, which lists the records that a Kafka collection refused."""

from typing import TYPE_CHECKING

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import kafka_url_argument
from topclass_app.cli.options.security import add_security_options
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_json, print_notice, print_table

if TYPE_CHECKING:
    from topclass_streams import Security

_COLUMNS = ("time", "topic", "partition", "offset", "key", "reason")
_MAX_KEY_LENGTH = 60


@define_command(
    "rejected kafka://localhost:9092/photos", "rejected kafka://localhost:9092/photos -n 1000 --json"
)
@kafka_url_argument
@click.option(
    "-n", "max_count", type=int, default=20, show_default=True, metavar="N", help="List the last N."
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object per record, with the start of its value."
)
@add_security_options
@run_in_event_loop
async def list_rejections(url: str, max_count: int, as_json: bool, security: Security | None) -> None:
    """List the latest rejected records, with their reasons.

    The topic NAME.rejected keeps the whole records for 30 days.
    """
    from topclass_streams import connect

    async with connect(url, security=security) as collection:
        rejections = await collection.list_rejections(max_count)
    if not rejections:
        print_notice(f"{url} has no rejected records.")
    elif as_json:
        for rejection in rejections:
            print_json(rejection)
    else:
        rows = [rejection | {"key": _shorten_key(rejection["key"])} for rejection in rejections]
        print_table(_COLUMNS, ([row[name] for name in _COLUMNS] for row in rows), numeric_columns=(2, 3))


def _shorten_key(key: str | None) -> str | None:
    return key if key is None or len(key) <= _MAX_KEY_LENGTH else f"...{key[3 - _MAX_KEY_LENGTH :]}"
