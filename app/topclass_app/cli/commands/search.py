"""Implements `topclass top` and `topclass nearest`, which print ranked rows."""

import os
from pathlib import Path
from typing import Any

import click

from topclass.errors import InputError
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import (
    OutputFile,
    combine_decorators,
    images_option,
    json_option,
    location_argument,
)
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.model import class_option, resolve_model
from topclass_app.cli.options.query import (
    after_option,
    allow_partial_option,
    collect_query,
    filter_options,
    footrule_options,
    include_options,
    make_k_option,
    order_option,
    s_option,
    strategy_option,
    target_recall_option,
)
from topclass_app.cli.results import print_result, write_contact_sheet
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import format_count
from topclass_app.cli.terminal.progress import show_progress

_display_options = combine_decorators(
    json_option,
    click.option(
        "--sheet",
        "sheet_path",
        type=OutputFile(".png", ".jpg", ".jpeg"),
        metavar="FILE.png",
        help="Draw the images on a contact sheet.",
    ),
    images_option,
)


@define_command(
    "top photos --text 'a cow in a field' --sheet cows.png",
    "top photos cat.json -k 50 --sheet cats.png",
    "top photos cat.json --where site=a --where 'year>=2020' --include year",
    "top kafka://localhost:9092/photos cat --order uncertain --json",
)
@location_argument
@click.argument("model_name", metavar="[MODEL]", required=False)
@click.option("--text", metavar="TEXT", help="Rank images by a few words, instead of MODEL.")
@click.option(
    "--concept", "concept_name", metavar="CONCEPT", help="Rank by a concept's labels, instead of MODEL."
)
@class_option
@make_k_option(100)
@filter_options
@click.option("--min-score", type=float, help="Only rows that score at least this.")
@include_options
@order_option
@after_option
@strategy_option
@s_option
@footrule_options
@target_recall_option
@allow_partial_option
@_display_options
@add_connection_options
@collect_query
@run_in_event_loop
async def search_top_k(
    location: str,
    model_name: str | None,
    text: str | None,
    concept_name: str | None,
    class_label: Any,
    query: dict[str, Any],
    connector: Connector,
    as_json: bool,
    sheet_path: Path | None,
    image_directory: Path | None,
) -> None:
    """Rank a collection by a classifier or by text.

    MODEL is a saved model, a LIBSVM model file or a registered name. When piped, each line is an id, its
    score and any requested attributes, separated by tabs.
    """

    if [model_name, text, concept_name].count(None) != 2:
        raise click.UsageError("Give either MODEL or --text, or else --concept.")
    if model_name is None and class_label is not None:
        raise click.UsageError("--class requires MODEL.")
    with show_progress("Searching"):
        async with connector.open_collection(location) as collection:
            if concept_name is not None:
                concept = await collection.open_concept(concept_name, create=False)
                result = await collection.top_k(await concept.train_model(), **query)
            elif model_name is None:
                result = await collection.search_text(text or "", **query)
            else:
                result = await collection.top_k(
                    await resolve_model(collection, model_name, class_label), **query
                )
            if sheet_path is not None:
                subject = (text or concept_name) if model_name is None else os.path.basename(model_name)
                title = f"{subject}: {format_count(len(result), 'result')} from {location}"
                await write_contact_sheet(collection, result, title, sheet_path, image_directory)
    print_result(result, query, "score", as_json)


@define_command("nearest photos holiday.jpg --sheet alike.png", "nearest vectors --vector 0.1,0.7,0.2 -k 3")
@location_argument
@click.argument("source", required=False)
@click.option("--vector", metavar="X,Y,...", help="The query vector, instead of SOURCE.")
@make_k_option(10)
@filter_options
@include_options
@click.option("--exact", is_flag=True, help="Measure the distance to every row.")
@target_recall_option
@allow_partial_option
@_display_options
@add_connection_options
@collect_query
@run_in_event_loop
async def search_nearest(
    location: str,
    source: str | None,
    vector: str | None,
    exact: bool,
    query: dict[str, Any],
    connector: Connector,
    as_json: bool,
    sheet_path: Path | None,
    image_directory: Path | None,
) -> None:
    """Find the rows most like one example.

    SOURCE is an id, an image, or a descriptor file with one row.
    """
    from topclass_app.services.sources import ExampleReader

    if (source is None) == (vector is None):
        raise click.UsageError("Give either SOURCE or --vector.")
    if exact:
        query["strategy"] = "exact"
    with show_progress("Searching") as reporter:
        async with connector.open_collection(location) as collection:
            if source is None:
                query_vector: Any = _parse_vector(vector or "")
            else:
                status = await collection.status()
                reader = ExampleReader(
                    collection,
                    status["describer"],
                    reporter,
                    max_examples=1,
                    width=status["width"],
                    vector_columns=status["vector_columns"],
                )
                if not (rows := await reader.read_sources([source])):
                    raise InputError(f"{source} cannot serve as the example; give another")
                query_vector = rows.vectors[0]
            result = await collection.nearest(query_vector, **query)
            if sheet_path is not None:
                title = f"Nearest to {source or 'the vector'} in {location}"
                await write_contact_sheet(collection, result, title, sheet_path, image_directory)
    print_result(result, query, "distance", as_json)


def _parse_vector(text: str) -> list[float]:
    try:
        return [float(number) for number in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter("give numbers with commas between them", param_hint="--vector") from None
