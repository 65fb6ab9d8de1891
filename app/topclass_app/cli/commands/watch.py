"""Implements `topclass watch`, which starts, follows or stops a standing query."""

import os
from typing import TYPE_CHECKING, Any

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import kafka_url_argument
from topclass_app.cli.options.model import class_option, resolve_model
from topclass_app.cli.options.security import add_security_options
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_json, print_notice, print_tsv

if TYPE_CHECKING:
    from topclass_streams import Security


@define_command(
    "watch kafka://localhost:9092/photos cat.json --min-score 0.5",
    "watch kafka://localhost:9092/photos cat.json --stop",
    "watch kafka://localhost:9092/photos --concept cow",
)
@kafka_url_argument
@click.argument("model_name", metavar="[MODEL]", required=False)
@class_option
@click.option("--concept", "concept_name", metavar="CONCEPT", help="Instead of MODEL: its current model.")
@click.option("--min-score", type=float, help="The lowest score that matches.  [default: as before, or 0]")
@click.option("--from-start", is_flag=True, help="Also print the earlier matches that Kafka retains.")
@click.option("--stop", is_flag=True, help="End the standing query, and print nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per match.")
@add_security_options
@run_in_event_loop
async def watch_matches(
    url: str,
    model_name: str | None,
    class_label: Any,
    concept_name: str | None,
    min_score: float | None,
    from_start: bool,
    stop: bool,
    as_json: bool,
    security: Security | None,
) -> None:
    """Print each new image that MODEL scores highly, as id and score.

    MODEL is a registered name, or a model file, which is registered under its file name.
    This starts a standing query, which keeps publishing to NAME.matches after the command ends,
    until --stop. A concept's model is registered as "concept CONCEPT"; watch again to apply newer labels.
    """
    from topclass.concepts.state import get_concept_model_name
    from topclass_streams import connect

    if (model_name is None) == (concept_name is None):
        raise click.UsageError("Give either MODEL or --concept.")
    model_name = model_name or get_concept_model_name(concept_name or "")
    async with connect(url, security=security) as collection:
        if concept_name is not None and not stop:
            concept = await collection.open_concept(concept_name, create=False)
            await collection.register(model_name, await concept.train_model())
        name = os.path.basename(model_name)
        if stop:
            return await collection.unwatch(name)
        if not isinstance(model := await resolve_model(collection, model_name, class_label), str):
            await collection.register(name, model)
        matches = await collection.watch(name, min_score, from_start=from_start)
        print_notice(
            f"Watching {url} with {name}. The standing query outlasts this command; end it with --stop."
        )
        async for match in matches:
            if as_json:
                print_json(match)
            else:
                print_tsv([(match["id"], match["score"])])
