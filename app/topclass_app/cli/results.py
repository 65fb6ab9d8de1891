"""Presents search results as text, JSON or a contact sheet."""

import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topclass_app.cli.runtime import EXIT_PARTIAL_SUCCESS, set_exit_code
from topclass_app.cli.terminal.output import format_count, print_json, print_notice, print_table, print_tsv

if TYPE_CHECKING:
    from topclass.query.results import Result
    from topclass_app.collection.protocol import Collection


_MAX_LISTED_IDS = 10


def warn_of_unknown_attributes(names: list[str]) -> None:
    """Print a notice for each attribute that a filter names but no row has."""
    for name in names:
        print_notice(f"No row has the attribute {name!r}.")


def warn_of_missing_ids(location: str, names: list[str]) -> None:
    """Print the first of the `names` that match no row of the collection at `location`."""
    if names:
        suffix = f" and {len(names) - _MAX_LISTED_IDS:,} more" if len(names) > _MAX_LISTED_IDS else ""
        print_notice(f"Not in {location}: {', '.join(names[:_MAX_LISTED_IDS])}{suffix}")


def print_result(result: Result, query: dict[str, Any], score_header: str, as_json: bool) -> None:
    """Print `result` as a table on a terminal and as TSV otherwise. A partial result sets the exit code.

    Args:
        result: The search result.
        query: The search options, whose `include` selects the attribute columns.
        score_header: The header of the table's score column.
        as_json: Whether to print one JSON object instead.
    """
    warn_of_unknown_attributes(result.unknown_attributes)
    if result.missing_shards:
        print_notice(f"This result is partial: shards {result.missing_shards} did not respond.")
        set_exit_code(EXIT_PARTIAL_SUCCESS)
    if as_json:
        print_json({"id": uuid.uuid4().hex, **result.to_json()})
        return
    attributes = result.attributes or [{}] * len(result)
    attribute_names = query.get("include", [])
    if attribute_names is True:
        attribute_names = list(dict.fromkeys(name for row in attributes for name in row))
    rows = [
        (id_, score, *map(row.get, attribute_names))
        for (id_, score), row in zip(result, attributes, strict=True)
    ]
    if not sys.stdout.isatty():
        print_tsv(rows)
    elif rows:
        ranked_rows = (
            (rank, f"{score:#.5g}", id_, *values) for rank, (id_, score, *values) in enumerate(rows, 1)
        )
        print_table(["rank", score_header, "id", *attribute_names], ranked_rows, numeric_columns=(0, 1))
    else:
        print_notice("No rows match.")


async def write_contact_sheet(
    collection: Collection, result: Result, title: str, output_path: Path, image_directory: Path | None
) -> None:
    """Draw the images of `result` to `output_path`, and warn about results that it cannot show."""
    from topclass_app.services.contact_sheet import MAX_TILES, draw_contact_sheet
    from topclass_app.services.image_paths import find_image_files

    image_files = await find_image_files(collection, result.ids[:MAX_TILES], image_directory)
    missing_count = draw_contact_sheet(result, image_files, title, output_path)
    if len(result) > MAX_TILES:
        print_notice(f"{output_path} shows only the first {MAX_TILES:,} results.")
    if missing_count:
        print_notice(
            f"{output_path} has no image for {format_count(missing_count, 'result')}; "
            "specify the image directory with --images DIR."
        )
