"""Implements `topclass create`, which creates an empty collection."""

from typing import Any

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.settings import (
    apply_describer,
    positions_option,
    settings_options,
    standbys_option,
)
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_outcome


@define_command(
    "create vectors --width 96 --metric cosine", "create kafka://localhost:9092/photos --shards 8"
)
@location_argument
@settings_options
@positions_option
@standbys_option
@json_option
@add_connection_options
@run_in_event_loop
async def create_collection(location: str, as_json: bool, connector: Connector, **settings: Any) -> None:
    """Create an empty collection.

    Only --standbys can change later; for other settings, copy it. The metric is the describer's, or else l2.
    A collection that already exists with these settings is left as it is.
    """
    if settings["describer"]:
        from topclass.describe import DESCRIBERS

        # With --width, the name may be a custom label for externally computed vectors.
        if settings["describer"] in DESCRIBERS or settings["width"] is None:
            settings = apply_describer(settings, settings["describer"], is_new_collection=True)
    async with connector.open_collection(location, create=True, **settings):
        pass
    print_outcome(as_json, {"where": location}, f"{location} is ready.")
