"""Implements `topclass label`, `suggest`, `estimate` and `concepts`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from topclass_app.cli.help import ExampleCommand, define_command
from topclass_app.cli.options.common import OutputFile, images_option, json_option, location_argument
from topclass_app.cli.options.concept import min_precision_option, where_option
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.files import add_file_options
from topclass_app.cli.results import write_contact_sheet
from topclass_app.cli.runtime import EXIT_PARTIAL_SUCCESS, run_in_event_loop, set_exit_code
from topclass_app.cli.terminal.output import (
    format_count,
    print_json,
    print_notice,
    print_outcome,
    print_table,
    print_tsv,
)
from topclass_app.cli.terminal.progress import show_progress

if TYPE_CHECKING:
    from topclass.concepts.estimation import Estimate

_concept_argument = click.argument("name", metavar="CONCEPT")


@define_command(
    "label photos cow --text 'a cow in a field'",
    "label photos cow --positive daisy.jpg cows/ --negative horse.jpg",
    "label photos cow --from-file labels.csv",
    cls=ExampleCommand,
)
@location_argument
@_concept_argument
@click.option("--text", help="Describe the concept in words; '' removes the text.")
@click.option("--positive", multiple=True, metavar="SOURCE...", help="Rows or examples that match.")
@click.option("--negative", multiple=True, metavar="SOURCE...", help="Rows or examples that do not.")
@click.option("--remove", multiple=True, metavar="SOURCE...", help="Remove these labels.")
@click.option(
    "--from-file",
    "label_file",
    type=click.File("rb"),
    metavar="LABELS.csv",
    help="Import a table with the columns id and label; - is stdin.",
)
@click.option("--to-file", "output_path", type=OutputFile(), metavar="LABELS.csv", help="Export the labels.")
@add_file_options
@json_option
@add_connection_options
@run_in_event_loop
async def label_rows(
    location: str,
    name: str,
    text: str | None,
    positive: Sequence[str],
    negative: Sequence[str],
    remove: Sequence[str],
    label_file: BinaryIO | None,
    output_path: Path | None,
    file_options: dict[str, Any],
    as_json: bool,
    connector: Connector,
) -> None:
    """Store labels in a concept, creating it if needed.

    A SOURCE is an id, an image, a directory of images or a descriptor file. One that is not in the collection
    is kept as an example. A new label replaces a row's earlier one.
    """
    from topclass.atomic import write_atomically
    from topclass_app.services.labelling import LabelUpdate

    has_changes = bool(text or positive or negative or label_file)
    with show_progress("Labelling") as reporter:
        async with connector.open_collection(location) as collection:
            update = LabelUpdate(collection, reporter, file_options)
            if label_file:
                await update.read_label_file(label_file.read())
            await update.read_sources(positive, negative)
            concept = await collection.concepts.open_concept(name, create=has_changes, text=text or None)
            if text == "":
                await concept.set_text(None)
            await update.store_labels(concept, remove)
            summary = await concept.get_summary()
            missing_ids = (await concept.get_labels()).missing
            if output_path:
                write_atomically(output_path, (await concept.export_labels()).encode())
    if update.skipped_count:
        set_exit_code(EXIT_PARTIAL_SUCCESS)
    if missing_ids:
        print_notice(
            f"Kept {format_count(len(missing_ids), 'label')} whose row is not in the collection, "
            f"such as {missing_ids[0]}."
        )
    counts = [
        format_count(summary.positive_count, "positive"),
        format_count(summary.negative_count, "negative"),
    ]
    if summary.example_count:
        counts.append(format_count(summary.example_count, "outside example"))
    if summary.text:
        counts.append(f"the text {summary.text!r}")
    print_outcome(
        as_json,
        asdict(summary) | {"missing": missing_ids},
        f"{summary.name} has {', '.join(counts[:-1])} and {counts[-1]}.",
    )


@define_command(
    "suggest photos cow --sheet next.png",
    "suggest photos cow --audit -o audit.csv",
)
@location_argument
@_concept_argument
@click.option("-k", "count", type=int, help="The number of rows.  [default: 20; 100 for an audit]")
@click.option("--audit", "is_audit", is_flag=True, help="Draw an audit's random sample, or resume it.")
@where_option
@click.option(
    "-o",
    "--output",
    "output_path",
    type=OutputFile(".csv"),
    metavar="LABELS.csv",
    help="Also write a table to fill in, for label --from-file.",
)
@click.option(
    "--sheet",
    "sheet_path",
    type=OutputFile(".png", ".jpg", ".jpeg"),
    metavar="FILE.png",
    help="Draw the images on a contact sheet.",
)
@images_option
@json_option
@add_connection_options
@run_in_event_loop
async def suggest_rows(
    location: str,
    name: str,
    count: int | None,
    is_audit: bool,
    where: dict[str, Any] | None,
    output_path: Path | None,
    sheet_path: Path | None,
    image_directory: Path | None,
    as_json: bool,
    connector: Connector,
) -> None:
    """Print the ids to label next.

    Label every row of an audit. `topclass estimate` then has measured figures, and `topclass export` takes
    --min-precision.
    """
    import numpy as np

    from topclass.atomic import write_atomically
    from topclass.data.csv_cells import format_csv_rows
    from topclass.query.results import Result

    with show_progress("Choosing rows"):
        async with connector.open_collection(location) as collection:
            concept = await collection.open_concept(name, create=False)
            select_ids = concept.sample_audit_ids if is_audit else concept.suggest_ids
            ids = await select_ids(*([] if count is None else [count]), where=where)
            if sheet_path:
                unscored = Result(ids, np.full(len(ids), np.nan))
                title = f"{concept.name}: {format_count(len(ids), 'row')} to label"
                await write_contact_sheet(collection, unscored, title, sheet_path, image_directory)
    if output_path:
        write_atomically(
            output_path, format_csv_rows([("id", "label"), *((id_, "") for id_ in ids)]).encode()
        )
    if as_json:
        print_json({"ids": ids})
    elif ids:
        print_tsv([(id_,) for id_ in ids])
    else:
        print_notice("No unlabelled row is left.")


@define_command("estimate photos cow", "estimate photos cow --min-precision 0.9")
@location_argument
@_concept_argument
@min_precision_option
@where_option
@json_option
@add_connection_options
@run_in_event_loop
async def estimate_matches(
    location: str,
    name: str,
    min_precision: float | None,
    where: dict[str, Any] | None,
    as_json: bool,
    connector: Connector,
) -> None:
    """Estimate a concept's matches, and its export's quality."""
    with show_progress("Estimating"):
        async with connector.open_collection(location) as collection:
            concept = await collection.open_concept(name, create=False)
            estimate = await concept.estimate_matches(min_precision, where=where)
    print_outcome(as_json, asdict(estimate), _format_estimate(estimate))


def _format_estimate(estimate: Estimate) -> str:
    low, high = estimate.count_interval
    interval = f"at least {low:,}" if high is None else f"{low:,} to {high:,}"
    precision = f"{estimate.precision:.2f}"
    if estimate.precision_interval:
        precision += " ({:.2f} to {:.2f})".format(*estimate.precision_interval)
    if estimate.is_audited:
        basis = f"An audit of {estimate.audit_size} rows stands behind these figures, with 90% intervals."
    elif estimate.audit_pending_count:
        basis = (
            f"Not audited: the audit has {format_count(estimate.audit_pending_count, 'row')} left to label."
        )
    else:
        basis = "Not audited: these are the model's own figures. Measure them with topclass suggest --audit."
    return (
        f"Matches: about {estimate.count:,} ({interval}). "
        f"The export has {format_count(estimate.export_count, 'row')}, "
        f"with precision about {precision} and recall about {estimate.recall:.2f}. {basis}"
    )


@define_command("concepts photos", "concepts photos --rename cow cattle", "concepts photos --delete cow")
@location_argument
@click.option("--rename", "names", type=(str, str), metavar="OLD NEW", help="Rename a concept.")
@click.option("--delete", "deleted_name", metavar="CONCEPT", help="Delete a concept and its labels.")
@click.option("--yes", "is_confirmed", is_flag=True, help="Delete without asking.")
@json_option
@add_connection_options
@run_in_event_loop
async def list_concepts(
    location: str,
    names: tuple[str, str] | None,
    deleted_name: str | None,
    is_confirmed: bool,
    as_json: bool,
    connector: Connector,
) -> None:
    """List, rename or delete concepts."""
    async with connector.open_collection(location) as collection:
        if names:
            await collection.rename_concept(*names)
        if deleted_name is not None:
            if not is_confirmed:
                summary = await (await collection.open_concept(deleted_name, create=False)).get_summary()
                labels = format_count(summary.positive_count + summary.negative_count, "label")
                if not sys.stdin.isatty():
                    raise click.UsageError(f"Deleting {summary.name} loses {labels}; confirm with --yes.")
                click.confirm(f"Delete {summary.name} and its {labels}?", abort=True, err=True)
            await collection.delete_concept(deleted_name)
        summaries = await collection.list_concepts()
    rows = [
        (item.name, item.positive_count, item.negative_count, item.example_count, item.text)
        for item in summaries
    ]
    if as_json:
        print_json({"concepts": list(map(asdict, summaries))})
    elif not sys.stdout.isatty():
        print_tsv(rows)
    elif rows:
        print_table(
            ["concept", "positives", "negatives", "examples", "text"], rows, numeric_columns=(1, 2, 3)
        )
    else:
        print_notice("There are no concepts; create one with topclass label.")
