"""Implements `topclass add`, which ingests descriptor files and images."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from topclass.errors import InputError
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import json_option, location_argument
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.files import add_file_options, validate_ids_file
from topclass_app.cli.options.settings import apply_describer, settings_options
from topclass_app.cli.runtime import EXIT_FAILURE, EXIT_PARTIAL_SUCCESS, run_in_event_loop, set_exit_code
from topclass_app.cli.terminal.output import format_count, print_notice, print_outcome
from topclass_app.cli.terminal.progress import show_progress
from topclass_app.services.skipped_files import count_by_suffix, format_skipped_files
from topclass_streams import UnavailableError

if TYPE_CHECKING:
    from topclass_app.collection.protocol import Collection
    from topclass_app.services.ingest import IngestStats


@define_command(
    "add photos ~/Pictures --sync",
    "add vectors part1.parquet part2.npy --metric cosine",
    "add kafka://localhost:9092/photos crawl.jsonl",
)
@location_argument
@click.argument(
    "sources",
    metavar="SOURCE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, readable=False, allow_dash=True, path_type=Path),
)
@click.option(
    "--sync", is_flag=True, help="Also delete the ids of files that were deleted from these directories."
)
@click.option(
    "--force", is_flag=True, help="With --sync: even from a directory that looks like an unmounted drive."
)
@settings_options
@click.option("--no-wait", is_flag=True, help="Return once Kafka has the rows, before they are searchable.")
@click.option("--skip-bad-rows", is_flag=True, help="Report each invalid row of a file, and add the others.")
@add_file_options
@json_option
@add_connection_options
@run_in_event_loop
async def add_sources(
    location: str,
    sources: Sequence[Path],
    sync: bool,
    force: bool,
    no_wait: bool,
    skip_bad_rows: bool,
    file_options: dict[str, Any],
    as_json: bool,
    connector: Connector,
    **settings: Any,
) -> None:
    """Add descriptor files, images or directories of images.

    WHERE is created if it is missing. Directories are read recursively, with their WebDataset tar shards.
    An image's id is its absolute path; one that is unchanged, or was only moved, is not described again.
    Descriptor files are .npy, .npz, .fvecs, .bvecs, CSV, TSV, JSON, JSON Lines, Parquet or LIBSVM text; a
    directory of Parquet or clip-retrieval shards; or - for stdin. A row replaces any with the same id.

    An invalid file is reported and the rest are added. The command returns when its rows are searchable.
    """
    import asyncio

    from topclass.describe import get_describer
    from topclass_app.services.ingest import Ingester
    from topclass_app.services.sources import is_descriptor_file

    descriptor_files = list(filter(is_descriptor_file, sources))
    image_sources = [source for source in sources if source not in descriptor_files]
    directories = list(filter(Path.is_dir, image_sources))
    validate_ids_file(file_options, len(descriptor_files))
    if sync and not directories:
        raise click.UsageError("--sync requires a directory among the sources.")
    if force and not sync:
        raise click.UsageError("--force requires --sync.")
    with show_progress(f"Opening {location}") as reporter:
        if image_sources:
            status = await connector.find_status(location)
            if not (sync and status):
                _require_images(image_sources)
            settings = _resolve_image_settings(location, status, settings)
            if not (status and status["describer"]):
                # If the weights are unavailable, the user can still choose another describer.
                await asyncio.to_thread(get_describer(settings["describer"]).load)
        async with connector.open_collection(location, create=True, **settings) as collection:
            ingester = Ingester(collection, reporter)
            if image_sources:
                await ingester.add_images(image_sources, settings["describer"])
            for path in descriptor_files:
                await ingester.add_descriptor_file(path, skip_bad_rows=skip_bad_rows, **file_options)
            if sync:
                await ingester.delete_missing_images(directories, force=force)
            reporter.begin_stage("Indexing")
            if not no_wait:
                await _wait_until_indexed(collection)
    stats = ingester.stats
    if stats.problems:
        has_succeeded = stats.added or stats.unchanged or stats.moved or stats.deleted
        set_exit_code(EXIT_PARTIAL_SUCCESS if has_succeeded else EXIT_FAILURE)
    summary = _format_summary(stats, location, "row" if descriptor_files else "image", sync=sync)
    print_outcome(as_json, asdict(stats), summary)
    if stats.not_indexed and not as_json:
        print_notice(f"Not indexed: {format_skipped_files(stats.not_indexed)}.")


def _format_summary(stats: IngestStats, location: str, noun: str, *, sync: bool) -> str:
    clauses = [f"Added {format_count(stats.added, noun)} to {location}"]
    if stats.unchanged:
        clauses.append(f"{stats.unchanged:,} unchanged")
    if stats.moved:
        clauses.append(f"{stats.moved:,} moved")
    if sync:
        clauses.append(f"{stats.deleted:,} deleted")
    if stats.problems:
        clauses.append(format_count(len(stats.problems), "problem"))
    return "; ".join(clauses) + "."


async def _wait_until_indexed(collection: Collection) -> None:
    try:
        await collection.settle()
    except UnavailableError as error:
        raise UnavailableError(f"the rows are safe in Kafka, but not searchable yet: {error}") from None


def _require_images(sources: Sequence[Path]) -> None:
    """Raise `InputError` if `sources` contain no image, so that no empty collection is created."""
    from topclass.describe import find_images

    skipped_paths: set[Path] = set()
    if not any(next(find_images(source, skipped_paths.add), None) for source in sources):
        others = f", only {format_skipped_files(count_by_suffix(skipped_paths))}" if skipped_paths else ""
        raise InputError(
            f"there are no images in {sources[0]}{others}; convert photos to JPEG, and name descriptor "
            "files and tar shards one by one"
        )


def _resolve_image_settings(
    location: str, status: dict[str, Any] | None, settings: dict[str, Any]
) -> dict[str, Any]:
    """Return `settings` with the describer for new images. `status` is None if the collection is missing."""
    from topclass.describe import DEFAULT

    if status and status["count"] and not status["describer"]:
        raise InputError(
            f"{location} holds vectors that were described elsewhere, and images would not be comparable "
            "with them; add descriptor files, or put the images in a new collection"
        )
    stored_describer = status and status["describer"]
    if stored_describer and settings["describer"] not in (None, stored_describer):
        raise InputError(
            f"{location} is described by {stored_describer!r}, not {settings['describer']!r}; "
            "omit --describer, or use a new collection"
        )
    return apply_describer(
        settings, settings["describer"] or stored_describer or DEFAULT, is_new_collection=status is None
    )
