"""Implements `topclass verify`, which checks an index directory and salvages a damaged one."""

from pathlib import Path

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import DIRECTORY, json_option, location_argument
from topclass_app.cli.runtime import EXIT_PARTIAL_SUCCESS, set_exit_code
from topclass_app.cli.terminal.output import format_count, print_notice, print_outcome
from topclass_app.cli.terminal.progress import show_progress


@define_command("verify photos", "verify photos --salvage photos-salvaged")
@location_argument
@click.option(
    "--salvage",
    "output_directory",
    type=DIRECTORY,
    metavar="DIR",
    help="Copy all that is readable to this new directory.",
)
@json_option
def run_verify(location: str, output_directory: Path | None, as_json: bool) -> None:
    """Check a directory for damage, or salvage it.

    The directory is never changed. For a Kafka collection, give the directory of a shard, in a worker's
    data directory or in a backup.
    """
    from topclass.recovery import salvage_index, verify_index
    from topclass_app.collection.factory import is_kafka_url

    if is_kafka_url(location):
        raise click.UsageError("verify takes a directory, such as DATA_DIR/shard-0 of a worker or a backup.")
    if output_directory is None:
        with show_progress("Verifying"):
            row_count = verify_index(location)
        print_outcome(
            as_json, {"count": row_count}, f"{location} is intact, with {format_count(row_count, 'row')}."
        )
        return
    with show_progress("Salvaging"):
        report = salvage_index(location, output_directory)
    if report.lost_row_count:
        print_notice(f"Could not read {format_count(report.lost_row_count, 'row')}.")
    if report.lost_write_count:
        print_notice(
            f"Lost the record of {format_count(report.lost_write_count, 'write')}: rows that they added may "
            "be missing, and rows that they replaced or deleted may be back."
        )
    if report.has_lost_settings:
        print_notice("Lost the metric and the describer; `topclass copy` can set them.")
    if report.lost_row_count or report.lost_write_count or report.has_lost_settings:
        set_exit_code(EXIT_PARTIAL_SUCCESS)
    print_outcome(
        as_json, report._asdict(), f"Copied {format_count(report.row_count, 'row')} to {output_directory}."
    )
