"""Implements `topclass train`, which trains a classifier from examples."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from topclass_app.cli.help import ExampleCommand, define_command
from topclass_app.cli.options.common import OutputFile, drop_unset_options, json_option, make_ids_file_option
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.files import add_file_options
from topclass_app.cli.options.settings import describer_option, metric_option
from topclass_app.cli.runtime import EXIT_PARTIAL_SUCCESS, run_in_event_loop, set_exit_code
from topclass_app.cli.terminal.output import format_count, print_outcome
from topclass_app.cli.terminal.progress import show_progress

if TYPE_CHECKING:
    from topclass.files.id_lists import IdEntry


@define_command(
    "train --from photos --positive cats/ -o cat.json",
    "train --from photos --positive tom*.jpg --negative rex.jpg -o tom.json",
    "train --positive good.npy --negative bad.npy --learner adatron -o good.json",
    cls=ExampleCommand,
)
@click.option("--from", "location", metavar="WHERE", help="The collection that the model is for.")
@click.option("--positive", multiple=True, metavar="SOURCE...", help="Examples of what to find.")
@click.option("--negative", multiple=True, metavar="SOURCE...", help="Examples of what to reject.")
@make_ids_file_option("--positives-from", help="More positive sources, one per line; - is stdin.")
@make_ids_file_option("--negatives-from", help="More negative sources, one per line; - is stdin.")
@click.option(
    "-o",
    "--output",
    "output_path",
    required=True,
    type=OutputFile(),
    metavar="MODEL",
    help="Where to save it.",
)
@click.option(
    "--learner",
    type=click.Choice(["svm", "adatron", "multi-hyperplane"]),
    help="[default: with --from, that of concepts; otherwise svm]",
)
@click.option(
    "--kernel", metavar="NAME", help="Such as rbf, laplacian or linear.  [default: cross-validated]"
)
@click.option("-C", "C", type=float, help="The penalty for errors.  [default: cross-validated]")
@click.option(
    "--hyperplanes", type=int, metavar="N", help="For multi-hyperplane.  [default: cross-validated]"
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="For sampling and folds."
)
@metric_option
@describer_option
@add_file_options
@json_option
@add_connection_options
@run_in_event_loop
async def train_model(
    location: str | None,
    positive: Sequence[str],
    negative: Sequence[str],
    positives_from: list[IdEntry] | None,
    negatives_from: list[IdEntry] | None,
    output_path: Path,
    describer: str | None,
    file_options: dict[str, Any],
    as_json: bool,
    connector: Connector,
    **settings: Any,
) -> None:
    """Learn a classifier from examples.

    A SOURCE is an image, a directory of images, a descriptor file or, with --from, an id. With --from the
    model takes that collection's describer and metric, and random rows of it replace missing negatives.
    """
    import asyncio

    import topclass
    from topclass_app.services.id_matching import resolve_names
    from topclass_app.services.sources import ExampleReader
    from topclass_app.services.training import train_for_collection

    if not (positive or positives_from):
        raise click.UsageError("Give at least one --positive.")
    if not (negative or negatives_from) and location is None:
        raise click.UsageError("Give --negative examples, or --from a collection to sample them from.")
    settings = drop_unset_options(settings)
    with show_progress("Reading the examples") as reporter:
        async with AsyncExitStack() as stack:
            collection = None
            width = None
            vector_columns = None
            if location is not None:
                collection = await stack.enter_async_context(
                    connector.open_collection(location, describer=describer)
                )
                status = await collection.status()
                describer = status["describer"]
                width = status["width"]
                vector_columns = status["vector_columns"]
            reader = ExampleReader(
                collection, describer, reporter, vector_columns=vector_columns, width=width, **file_options
            )
            positive_sources = [*positive, *await resolve_names(collection, positives_from or ())]
            negative_sources = [*negative, *await resolve_names(collection, negatives_from or ())]
            positives = await reader.read_sources(positive_sources)
            negatives = await reader.read_sources(negative_sources)
            reporter.begin_stage("Training")
            negative_vectors = negatives.vectors if negatives else None
            if collection is None:
                model = await asyncio.to_thread(
                    topclass.train,
                    positives.vectors,
                    negative_vectors,
                    describer=reader.describer,
                    **settings,
                )
            else:
                model = await train_for_collection(
                    collection, positives.vectors, negative_vectors, **settings
                )
    model.replace(feature_names=reader.vector_columns).save(output_path)
    if reader.skipped_count:
        set_exit_code(EXIT_PARTIAL_SUCCESS)
    payload = {
        "model": str(output_path),
        "positives": len(positives),
        "negatives": len(negatives),
        "skipped": reader.skipped_count,
        "kernel": model.kernel.to_json(),
        "support_vectors": len(model.support_vectors),
    }
    negatives_text = format_count(len(negatives), "negative") if negatives else f"random rows of {location}"
    print_outcome(
        as_json,
        payload,
        f"Saved {output_path}, learnt from {format_count(len(positives), 'positive')} and {negatives_text}: "
        f"{model.kernel.name} kernel, {format_count(len(model.support_vectors), 'support vector')}.",
    )
