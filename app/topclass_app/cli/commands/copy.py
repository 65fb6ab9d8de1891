"""Implements `topclass copy`, which copies one collection into another."""

from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from topclass.errors import InputError
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import images_option, json_option
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.settings import metric_option, positions_option, topic_options
from topclass_app.cli.runtime import EXIT_FAILURE, EXIT_PARTIAL_SUCCESS, run_in_event_loop, set_exit_code
from topclass_app.cli.terminal.output import format_count, print_notice, print_outcome
from topclass_app.cli.terminal.progress import show_progress


@define_command(
    "copy photos kafka://localhost:9092/photos --shards 8",
    "copy vectors vectors-l1 --metric l1",
    "copy photos photos2 --describer siglip-base",
)
@click.argument("source_location", metavar="FROM")
@click.argument("target_location", metavar="TO")
@click.option("--describer", metavar="NAME", help="Describe the images again, with this describer.")
@images_option
@metric_option
@positions_option
@topic_options
@click.option("--restart", is_flag=True, help="Ignore the checkpoint of an interrupted copy.")
@json_option
@add_connection_options
@run_in_event_loop
async def run_copy(
    source_location: str,
    target_location: str,
    describer: str | None,
    image_directory: Path | None,
    restart: bool,
    as_json: bool,
    connector: Connector,
    **settings: Any,
) -> None:
    """Copy one collection into another.

    This is how to change the describer, the metric, the positions or the shard count, and to move between
    a directory and Kafka. TO is created if it is missing, with the settings of FROM unless you give others.
    Registered models are copied too, unless the describer changes. If it is interrupted, the same command
    resumes.
    """
    from topclass.describe import get_describer
    from topclass_app.collection.factory import resolve_location
    from topclass_app.services.collection_copy import CopyStats, copy_collection, get_checkpoint_path
    from topclass_app.services.redescription import RedescriptionStats, redescribe_collection

    resolved_source = resolve_location(source_location)
    resolved_target = resolve_location(target_location)
    if resolved_source == resolved_target:
        raise InputError(
            f"{source_location} and {target_location} are the same collection; copy to a new one"
        )
    checkpoint_path = get_checkpoint_path(resolved_source, resolved_target)
    if restart:
        checkpoint_path.unlink(missing_ok=True)
    with show_progress(f"Opening {source_location}") as reporter:
        async with connector.open_collection(source_location) as source, AsyncExitStack() as stack:
            status = await source.status()
            new_describer = (
                None if describer in (None, status["describer"]) else get_describer(str(describer))
            )
            if new_describer is not None:
                status |= {
                    "width": new_describer.width,
                    "describer": describer,
                    "metric": new_describer.metric,
                }
            settings |= {"width": status["width"], "describer": status["describer"]}
            try:
                inherited_settings = settings | {
                    name: status[name] for name in ("metric", "positions") if settings[name] is None
                }
                target = await stack.enter_async_context(
                    connector.open_collection(target_location, create=True, **inherited_settings)
                )
            except InputError:
                if await connector.find_status(target_location) is None:
                    raise
                target = await stack.enter_async_context(
                    connector.open_collection(target_location, write=True, **settings)
                )
                print_notice(
                    f"{target_location} keeps its own metric and positions, not those of {source_location}."
                )
            stats: CopyStats | RedescriptionStats
            if new_describer is None:
                stats = await copy_collection(source, target, checkpoint_path, reporter)
            else:
                stats = await redescribe_collection(source, target, new_describer, image_directory, reporter)
            reporter.begin_stage("Indexing")
            if (await target.status()).get("workers") == []:
                print_notice(
                    f"The rows are safe in Kafka, and become searchable once a worker runs on "
                    f"{target_location}."
                )
            else:
                await target.settle()
    summary = f"Copied {format_count(stats.copied, 'row')}"
    if isinstance(stats, CopyStats) and stats.models:
        summary += f" and {format_count(stats.models, 'model')}"
    if stats.concepts:
        summary += f" and {format_count(stats.concepts, 'concept')}"
    summary += f" to {target_location}"
    if stats.copied_earlier:
        summary += f", after {stats.copied_earlier:,} rows in an earlier run"
    if isinstance(stats, RedescriptionStats) and stats.problems:
        summary += f"; {format_count(len(stats.problems), 'row')} had no readable image"
        set_exit_code(EXIT_PARTIAL_SUCCESS if stats.copied or stats.copied_earlier else EXIT_FAILURE)
    print_outcome(as_json, asdict(stats), f"{summary}.")
